#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace runner {

/// Cuts a stream of joined JPEGs or PNGs, or a Y4M video, into files that `decode_picture` reads. It decodes nothing,
/// so that many threads can, and it gives each frame as soon as its last byte has come.
class FrameSplitter {
 public:
  /// "jpg", "png" or "y4m" for a stream that starts so, and otherwise empty. It looks at `kSignatureBytes`.
  static std::string_view format_of(std::string_view start);
  static constexpr std::size_t kSignatureBytes = 12;

  void add(std::string_view bytes) { pending_ += bytes; }
  /// The next whole frame, if it has come. Once the stream has `ended`, what is left of it counts as one, so that
  /// decoding it says what is missing. Fails on bytes that start no frame.
  std::optional<std::string> next(bool ended);

 private:
  std::optional<std::string> next_picture(bool ended);
  // Each gives the length of the first frame, and goes on from where it had to stop.
  std::optional<std::size_t> jpeg_length();
  std::optional<std::size_t> png_length();
  std::optional<std::size_t> y4m_length();

  std::string pending_;
  std::size_t scanned_ = 0;
  std::size_t index_at_ = 0;  ///< Where the first frame's MPF segment has its content, if it has one.
  /// The sizes of the depth maps and previews that the last frame announced, and that are to come.
  std::vector<std::size_t> appended_;
  std::size_t to_drop_ = 0;  ///< Of those, once the first has come.
  std::string y4m_header_;   ///< Each frame gets a copy.
  std::size_t y4m_frame_bytes_ = 0;
};

}  // namespace runner
