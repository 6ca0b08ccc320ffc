#pragma once

#include <cstdint>
#include <cstring>
#include <filesystem>
#include <memory>
#include <span>
#include <vector>

namespace runner {

/// A part of a file, which it keeps mapped. It has no alignment.
struct Bytes {
  std::shared_ptr<const void> owner;
  std::span<const std::byte> view;

  std::int64_t size() const { return std::ssize(view); }
  bool empty() const { return view.empty(); }

  template <typename T>
  std::vector<T> copy_as() const {
    std::vector<T> values(view.size() / sizeof(T));
    if (!values.empty()) std::memcpy(values.data(), view.data(), values.size() * sizeof(T));
    return values;
  }
};

/// Maps a file for reading. Errors give the cause, and leave naming the file to the caller.
Bytes map_file(const std::filesystem::path& path);

}  // namespace runner
