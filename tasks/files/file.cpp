#include "tasks/files/file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>
#include <memory>
#include <utility>

#include "core/base/byte_size.h"
#include "core/base/bytes.h"
#include "core/base/hash.h"
#include "core/base/system.h"
#include "core/base/text.h"

namespace runner {
namespace {

[[noreturn]] void fail_to_write(const std::filesystem::path& path, int code) {
  const std::string message = format("can't write {}: {}", path.string(), std::strerror(code));
  const bool only_this_name = code == ENAMETOOLONG || code == EISDIR || code == ENOTDIR || code == EEXIST;
  if (only_this_name) throw Error(Fault::BadInput, message);
  throw LastingError(message);
}

/// Opens and locks a partial file. Its name is fixed, so that the next attempt replaces what a killed process left.
int claim(const std::filesystem::path& partial) {
  while (true) {
    const int descriptor = open(partial.c_str(), O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666);
    if (descriptor < 0) return -1;
    flock(descriptor, LOCK_EX);
    // Another writer may have renamed it while we waited for the lock.
    struct stat opened{};
    struct stat named{};
    if (fstat(descriptor, &opened) == 0 && stat(partial.c_str(), &named) == 0 && opened.st_ino == named.st_ino) {
      if (opened.st_size == 0 || ftruncate(descriptor, 0) == 0) return descriptor;
      close(descriptor);
      return -1;
    }
    close(descriptor);
  }
}

}  // namespace

std::string read_file(const std::filesystem::path& path, std::int64_t max_bytes) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) fail(Fault::BadInput, "can't read it: {}", std::strerror(errno));
  const std::unique_ptr<const int, void (*)(const int*)> closer(&descriptor, [](const int* open) { close(*open); });
  const auto check_size = [&](std::int64_t bytes) {
    if (bytes > max_bytes) fail(Fault::BadInput, "the file is past the limit of {}", byte_size(max_bytes));
  };
  struct stat status{};
  fstat(descriptor, &status);
  check_size(status.st_size);

  std::string content(status.st_size + 1, '\0');
  std::int64_t filled = 0;
  while (const ssize_t count = read(descriptor, content.data() + filled, content.size() - filled)) {
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail(Fault::BadInput, "can't read it: {}", std::strerror(errno));
    filled += count;
    check_size(filled);
    if (filled == status.st_size && S_ISREG(status.st_mode)) break;
    if (filled == std::ssize(content)) content.resize(2 * filled + 4096);
  }
  content.resize(filled);
  return content;
}

FileContent::FileContent(const std::filesystem::path& path, std::int64_t max_bytes) {
  constexpr std::int64_t kWorthMapping = std::int64_t{32} << 20;
  struct stat status{};
  if (stat(path.c_str(), &status) == 0 && status.st_size >= kWorthMapping && status.st_size <= max_bytes) {
    const Bytes mapped = map_file(path);
    bytes = as_text(mapped.view);
    owner = mapped.owner;
  } else {
    const auto content = std::make_shared<const std::string>(read_file(path, max_bytes));
    bytes = *content;
    owner = content;
  }
}

std::string extension_of(const std::filesystem::path& path) {
  const std::string extension = path.extension().string();
  return extension.empty() ? "" : lower_case(extension.substr(1));
}

void make_folders(const std::filesystem::path& folder) {
  std::error_code error;
  if (!folder.empty()) std::filesystem::create_directories(folder, error);
  if (error) fail_to_write(folder, error.value());
}

AtomicFile::AtomicFile(std::filesystem::path path) : path_(std::move(path)) {
  std::error_code ignored;
  if (std::filesystem::is_other(path_, ignored)) {
    descriptor_ = open(path_.c_str(), O_WRONLY | O_CLOEXEC);
  } else {
    const Digest name = digest_of(as_bytes(path_.filename().native()));
    partial_ = path_.parent_path() / format(".{:016x}.partial", name.low);
    descriptor_ = claim(partial_);
    if (descriptor_ < 0 && errno == ENOENT) {
      make_folders(path_.parent_path());
      descriptor_ = claim(partial_);
    }
  }
  if (descriptor_ < 0) fail_to_write(path_, errno);
}

AtomicFile::~AtomicFile() {
  if (!partial_.empty()) unlink(partial_.c_str());
  close(descriptor_);
}

void AtomicFile::append(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = write(descriptor_, bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) fail_to_write(path_, errno);
    if (count > 0) bytes.remove_prefix(count);
  }
}

void AtomicFile::overwrite_start(std::string_view bytes) {
  if (pwrite(descriptor_, bytes.data(), bytes.size(), 0) != std::ssize(bytes)) fail_to_write(path_, errno);
}

void AtomicFile::try_to_set_attribute(const char* name, std::string_view value) {
  set_file_attribute(descriptor_, name, value);
}

void AtomicFile::commit() {
  // Network file systems report a full disk on close. Closing a duplicate asks them, and keeps the lock.
  if (close(dup(descriptor_)) != 0) fail_to_write(path_, errno);
  if (!partial_.empty() && rename(partial_.c_str(), path_.c_str()) != 0) fail_to_write(path_, errno);
  partial_.clear();
}

void write_file(const std::filesystem::path& path, std::string_view bytes) {
  AtomicFile file(path);
  file.append(bytes);
  file.commit();
}

}  // namespace runner
