#pragma once

#include <functional>
#include <optional>
#include <string>

#include "tasks/image/frames.h"

namespace runner {

/// Stdin or a file, read as it comes: as lines, as frames, or whole. A wait ends early once `stopped` says so.
class InputStream {
 public:
  using Stopped = std::function<bool()>;

  /// "-" is stdin.
  explicit InputStream(const std::string& path);
  ~InputStream();
  InputStream(const InputStream&) = delete;
  InputStream& operator=(const InputStream&) = delete;

  /// Waits for enough bytes to tell the format, and for a Y4M's whole header. They are left unread.
  std::string_view peek();
  std::string read_all(std::int64_t max_bytes);
  std::optional<std::string> next_line(const Stopped& stopped);
  std::optional<std::string> next_frame(const Stopped& stopped);

 private:
  void wait_for_more();

  int descriptor_;
  std::string unread_;
  bool ended_ = false;
  FrameSplitter frames_;
};

}  // namespace runner
