#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace runner {

/// Pixels as a file stores them: 8 bits a channel, interleaved, in rows without padding.
struct Picture {
  int width = 0, height = 0;
  int channels = 3;     ///< 1 is grey, 3 is RGB.
  int orientation = 1;  ///< EXIF's 1 to 8.
  std::vector<std::uint8_t> pixels;
  std::vector<std::uint8_t> alpha;  ///< One value a pixel, or none.
  bool has_more_frames = false;     ///< The file goes on, as an animation, a video or a document does.

  /// Black. Fails if it is empty, or past the limit on pixels.
  static Picture blank(std::int64_t width, std::int64_t height, int channels);
};

void check_picture_size(std::int64_t width, std::int64_t height);

/// Whether a file starts as one of the common picture formats does. It looks at 12 bytes.
bool looks_like_picture(std::string_view file);
/// Tells the format by the content. A file that is cut short or damaged is an error.
Picture decode_picture(std::string_view file);
/// `format` is "png", "jpg" or "y4m". The last two have no transparency, and show white through it.
std::string encode_picture(const Picture& picture, std::string_view format);
std::string encode_png(const Picture& picture);

/// The picture as a viewer shows it, with orientation 1.
Picture upright(const Picture& picture);
Picture to_rgb(Picture picture);

}  // namespace runner
