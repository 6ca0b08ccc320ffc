#pragma once

#include "tasks/image/picture.h"

// YUV4MPEG2: a line of header, then frames of raw planes, each after a line that starts with FRAME. The format names no
// colour matrix. This takes BT.601, as ffmpeg does.
namespace runner {

inline constexpr std::string_view kY4mSignature = "YUV4MPEG2 ";

struct Y4mHeader {
  std::int64_t width = 0, height = 0;
  int shift_x = 1, shift_y = 1;  ///< How far the colour planes are subsampled, as powers of two.
  bool is_grey = false, is_full_range = false;
  std::string timing;  ///< The frame rate and the pixels' aspect, as the header has them.

  std::int64_t colour_width() const { return ((width - 1) >> shift_x) + 1; }
  std::int64_t colour_bytes() const { return is_grey ? 0 : colour_width() * (((height - 1) >> shift_y) + 1); }
  std::int64_t frame_bytes() const { return width * height + 2 * colour_bytes(); }
};

/// `line` is a file's first, without its line feed.
Y4mHeader parse_y4m_header(std::string_view line);

/// The first frame.
Picture decode_y4m(std::string_view file);
/// A video of one frame, in 4:2:0.
std::string encode_y4m(const Picture& picture);

/// Makes one video of many that `encode_y4m` gave.
class Y4mJoiner {
 public:
  /// `timing` is as `Y4mHeader` has it. Empty is 25 frames a second.
  explicit Y4mJoiner(std::string timing) : timing_(std::move(timing)) {}

  /// The bytes that this frame adds. Fails if its size differs from the first one's.
  std::string add(std::string_view video);

 private:
  std::string timing_, header_;
};

}  // namespace runner
