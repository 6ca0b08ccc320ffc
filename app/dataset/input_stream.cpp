#include "app/dataset/input_stream.h"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <utility>

#include "core/base/byte_size.h"
#include "core/base/error.h"
#include "tasks/image/y4m.h"

namespace runner {
namespace {

constexpr std::size_t kLongestLine = 65536;

}  // namespace

InputStream::InputStream(const std::string& path)
    : descriptor_(path == "-" ? dup(STDIN_FILENO) : open(path.c_str(), O_RDONLY | O_CLOEXEC)) {
  if (descriptor_ < 0) fail(Fault::BadInput, "can't read {}: {}", path == "-" ? "stdin" : path, std::strerror(errno));
}

InputStream::~InputStream() {
  close(descriptor_);
}

void InputStream::wait_for_more() {
  constexpr int kPollMilliseconds = 50;
  if (pollfd input{descriptor_, POLLIN}; poll(&input, 1, kPollMilliseconds) <= 0) return;
  std::array<char, 65536> piece;  // What a pipe holds.
  const ssize_t count = read(descriptor_, piece.data(), piece.size());
  if (count < 0) fail(Fault::BadInput, "can't read it: {}", std::strerror(errno));
  ended_ = count == 0;
  unread_.append(piece.data(), count);
}

std::string_view InputStream::peek() {
  const auto lacks_its_header = [&] {
    return unread_.starts_with(kY4mSignature) && unread_.find('\n') == std::string::npos &&
           unread_.size() < kLongestLine;
  };
  while (!ended_ && (unread_.size() < FrameSplitter::kSignatureBytes || lacks_its_header())) wait_for_more();
  return unread_;
}

std::string InputStream::read_all(std::int64_t max_bytes) {
  while (!ended_) {
    wait_for_more();
    if (std::ssize(unread_) > max_bytes) fail(Fault::BadInput, "it is past the limit of {}", byte_size(max_bytes));
  }
  return std::exchange(unread_, {});
}

std::optional<std::string> InputStream::next_line(const Stopped& stopped) {
  while (!stopped() && !(ended_ && unread_.empty())) {
    const std::size_t end = std::min(unread_.find_first_of("\r\n"), unread_.size());
    if (end < unread_.size() || ended_) {
      std::string line = unread_.substr(0, end);
      unread_.erase(0, end + 1);
      return line;
    }
    require(end < kLongestLine, "it has a line that is too long to be a path");
    wait_for_more();
  }
  return std::nullopt;
}

std::optional<std::string> InputStream::next_frame(const Stopped& stopped) {
  while (!stopped()) {
    frames_.add(unread_);
    unread_.clear();
    if (std::optional<std::string> frame = frames_.next(ended_); frame || ended_) return frame;
    wait_for_more();
  }
  return std::nullopt;
}

}  // namespace runner
