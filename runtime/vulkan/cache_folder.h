#pragma once

#include <atomic>
#include <filesystem>
#include <optional>

#include "core/base/hash.h"

namespace runner {

/// Bytes kept on disk under a key. It never fails: an entry that is damaged, foreign or unwritable is just missing.
/// Any number of threads and processes may share the folder.
class CacheFolder {
 public:
  static constexpr std::uintmax_t kDefaultCapacity = std::uintmax_t{512} << 20;

  /// Entries are seen only by the same `owner`. An empty path keeps nothing.
  CacheFolder(std::filesystem::path folder, Digest owner, std::uintmax_t capacity = kDefaultCapacity);
  /// If it has added entries, it removes the oldest ones past the capacity.
  ~CacheFolder();

  bool enabled() const { return !folder_.empty(); }
  std::optional<std::string> read(Digest key) const;
  /// Returns whether the entry was stored.
  bool write(Digest key, std::string_view bytes) const;

 private:
  std::filesystem::path path_of(Digest key) const;
  std::string header(Digest key, std::string_view bytes) const;

  std::filesystem::path folder_;
  Digest owner_;
  std::uintmax_t capacity_;
  mutable std::atomic<bool> grew_ = false;
};

}  // namespace runner
