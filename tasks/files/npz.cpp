#include <minizip/unzip.h>
#include <minizip/zip.h>

#include <algorithm>
#include <cstring>

#include "core/base/byte_size.h"
#include "core/base/error.h"
#include "core/base/text.h"
#include "tasks/files/npy.h"
#include "tasks/limits.h"

namespace runner {
namespace {

constexpr std::string_view kSuffix = ".npy";
constexpr std::size_t kPiece = std::size_t{1} << 24;  ///< minizip counts bytes in 32 bits.

/// Stands in for a file, so that minizip reads or writes memory.
struct MemoryFile {
  std::string_view content;
  std::string written;
  std::size_t position = 0;

  static MemoryFile& of(void* stream) { return *static_cast<MemoryFile*>(stream); }

  zlib_filefunc64_def functions() {
    zlib_filefunc64_def table{};
    table.opaque = this;
    table.zopen64_file = [](void* self, const void*, int) { return self; };
    table.zread_file = [](void*, void* stream, void* target, uLong size) -> uLong {
      MemoryFile& file = of(stream);
      const std::size_t count = file.content.copy(static_cast<char*>(target), size, file.position);
      file.position += count;
      return count;
    };
    table.zwrite_file = [](void*, void* stream, const void* source, uLong size) {
      MemoryFile& file = of(stream);
      file.content = file.written.replace(file.position, size, static_cast<const char*>(source), size);
      file.position += size;
      return size;
    };
    table.ztell64_file = [](void*, void* stream) -> ZPOS64_T { return of(stream).position; };
    table.zseek64_file = [](void*, void* stream, ZPOS64_T offset, int origin) -> long {
      MemoryFile& file = of(stream);
      if (origin == ZLIB_FILEFUNC_SEEK_CUR) offset += file.position;
      if (origin == ZLIB_FILEFUNC_SEEK_END) offset += file.content.size();
      if (offset > file.content.size()) return -1;
      file.position = offset;
      return 0;
    };
    table.zclose_file = table.zerror_file = [](void*, void*) { return 0; };
    return table;
  }
};

struct Entry {
  std::string name;
  ZPOS64_T size = 0;
};

Entry current_entry(unzFile archive) {
  unz_file_info64 info{};
  const auto describe = [&](std::string name) {
    const int status = unzGetCurrentFileInfo64(archive, &info, name.data(), name.size(), nullptr, 0, nullptr, 0);
    require(status == UNZ_OK, "the .npz file's directory is damaged");
    return name;
  };
  describe({});
  return {describe(std::string(info.size_filename, '\0')), info.uncompressed_size};
}

/// Grows with what really unpacks, and not with what the directory claims.
std::string unpack_current(unzFile archive, ZPOS64_T size) {
  require(unzOpenCurrentFile(archive) == UNZ_OK, "damaged, or packed by a method other than deflate");
  std::string content;
  while (content.size() < size) {
    const std::size_t start = content.size(), count = std::min<std::size_t>({size - start, start + 4096, kPiece});
    content.resize(start + count);
    require(unzReadCurrentFile(archive, &content[start], count) == static_cast<int>(count), "damaged or cut short");
  }
  require(unzCloseCurrentFile(archive) == UNZ_OK, "damaged: its checksum is wrong");
  return content;
}

template <typename Action>
void for_each_entry(unzFile archive, Action action) {
  unz_global_info64 info{};
  unzGetGlobalInfo64(archive, &info);
  require(info.number_entry <= kMaxNpzArrays, "it is past the limit of {} arrays", kMaxNpzArrays);
  for (ZPOS64_T i = 0; i < info.number_entry; ++i) {
    const int status = i == 0 ? unzGoToFirstFile(archive) : unzGoToNextFile(archive);
    require(status == UNZ_OK, "the .npz file's directory is damaged");
    action(current_entry(archive));
  }
}

}  // namespace

std::vector<NamedTensor> parse_npz(std::span<const std::byte> file) {
  MemoryFile memory{.content = as_text(file)};
  zlib_filefunc64_def functions = memory.functions();
  const std::unique_ptr<void, int (*)(unzFile)> archive(unzOpen2_64("", &functions), unzClose);
  require(archive != nullptr, "not a complete .npz file");

  ZPOS64_T room = kMaxTensorFileBytes;
  for_each_entry(archive.get(), [&](const Entry& entry) {
    require(entry.size <= room, "unpacked, it is past the limit of {}", byte_size(kMaxTensorFileBytes));
    room -= entry.size;
  });
  std::vector<NamedTensor> arrays;
  for_each_entry(archive.get(), [&](const Entry& entry) {
    std::string name = entry.name;
    if (name.ends_with(kSuffix)) name.resize(name.size() - kSuffix.size());
    const auto parse = [&] { return parse_npy(as_bytes(unpack_current(archive.get(), entry.size))); };
    arrays.push_back({name, naming_errors(format("array '{}'", name), parse)});
  });
  return arrays;
}

std::string to_npz(std::span<const NamedTensor> arrays) {
  MemoryFile memory;
  zlib_filefunc64_def functions = memory.functions();
  const auto close = [](zipFile archive) { zipClose(archive, nullptr); };
  std::unique_ptr<void, decltype(close)> archive(zipOpen2_64("", APPEND_STATUS_CREATE, nullptr, &functions));
  zip_fileinfo info{};
  info.tmz_date = {.tm_mday = 1, .tm_year = 1980};  // So that equal results are equal files.
  for (const auto& [name, tensor] : arrays) {
    require(name.size() <= 0xffff - kSuffix.size(), "a tensor's name is too long for an .npz file");
    const std::string content = to_npy(tensor);
    constexpr uLong kUtf8Name = 1U << 11;
    const int large = content.size() >= 0xffffffff ? 1 : 0;
    int status = zipOpenNewFileInZip4_64(archive.get(), (name + std::string(kSuffix)).c_str(), &info, nullptr, 0,
                                         nullptr, 0, nullptr, 0, 0, 0, 0, 0, 0, nullptr, 0, 0, kUtf8Name, large);
    for (std::size_t start = 0; start < content.size() && status == ZIP_OK; start += kPiece) {
      status = zipWriteInFileInZip(archive.get(), &content[start], std::min(content.size() - start, kPiece));
    }
    require(status == ZIP_OK && zipCloseFileInZip(archive.get()) == ZIP_OK, "can't pack '{}' into an .npz file", name);
  }
  archive.reset();
  return std::move(memory.written);
}

}  // namespace runner
