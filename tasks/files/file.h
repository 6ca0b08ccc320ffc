#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "core/base/error.h"

namespace runner {

/// All of a file, or of a pipe. Errors don't name it, since callers do: see `naming_errors`.
std::string read_file(const std::filesystem::path& path, std::int64_t max_bytes);

/// As `read_file`, but a large file is mapped, so that refusing it for its header costs no more than the header.
struct FileContent {
  FileContent() = default;
  FileContent(const std::filesystem::path& path, std::int64_t max_bytes);

  std::string_view bytes;
  std::shared_ptr<const void> owner;
};

/// The extension in lower case, without its dot.
std::string extension_of(const std::filesystem::path& path);

/// Makes a folder and its parents.
void make_folders(const std::filesystem::path& folder);

/// A file that appears whole, by a rename, or not at all. Missing folders are made. Errors name it.
class AtomicFile {
 public:
  explicit AtomicFile(std::filesystem::path path);
  ~AtomicFile();
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;

  void append(std::string_view bytes);
  void overwrite_start(std::string_view bytes);
  /// An extended attribute, which not every file system keeps.
  void try_to_set_attribute(const char* name, std::string_view value);
  void commit();

 private:
  std::filesystem::path path_;
  std::filesystem::path partial_;  ///< Empty for a pipe or a device, which is written directly.
  int descriptor_ = -1;
};

void write_file(const std::filesystem::path& path, std::string_view bytes);

}  // namespace runner
