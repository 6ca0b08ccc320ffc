#include <algorithm>
#include <array>
#include <csetjmp>
#include <cstdio>  // jpeglib.h needs it first.
#include <cstdlib>
#include <memory>

// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include "core/base/error.h"
#include "tasks/image/formats.h"
#include "tasks/limits.h"

namespace runner {
namespace {

constexpr int kExifMarker = JPEG_APP0 + 1;

/// libjpeg's state, with its errors turned into exceptions.
class JpegDecoder {
 public:
  explicit JpegDecoder(std::string_view file) : file_(file) {
    state_.err = jpeg_std_error(&errors_);
    state_.client_data = this;
    errors_.error_exit = give_up;
    // The library paints over missing data, and only warns.
    errors_.emit_message = [](j_common_ptr state, int level) {
      const int code = state->err->msg_code;
      of(state).lacks_its_end_ |= code == JWRN_JPEG_EOF;  // A further warning follows if that cost any pixel.
      const bool harmless = code == JWRN_JPEG_EOF || code == JWRN_EXTRANEOUS_DATA || code == JWRN_JFIF_MAJOR ||
                            code == JWRN_ADOBE_XFORM || code == JWRN_NOT_SEQUENTIAL;
      if (level < 0 && !harmless) give_up(state);
    };
    progress_.progress_monitor = [](j_common_ptr state) {
      if (of(state).state_.input_scan_number > kMaxJpegScans) give_up(state);
    };
  }
  ~JpegDecoder() { jpeg_destroy_decompress(&state_); }
  JpegDecoder(const JpegDecoder&) = delete;
  JpegDecoder& operator=(const JpegDecoder&) = delete;

  Picture decode() {
    call([&] {
      jpeg_create_decompress(&state_);
      state_.progress = &progress_;
      jpeg_mem_src(&state_, reinterpret_cast<const unsigned char*>(file_.data()), file_.size());
      jpeg_save_markers(&state_, kExifMarker, 0xffff);
      jpeg_read_header(&state_, TRUE);
    });
    Picture picture = Picture::blank(state_.image_width, state_.image_height, state_.num_components);
    picture.orientation = orientation();
    std::vector<JSAMPROW> rows(picture.height);
    for (std::size_t y = 0; y < rows.size(); ++y) rows[y] = &picture.pixels[y * picture.width * picture.channels];
    require(state_.jpeg_color_space != JCS_UNKNOWN, "a JPEG of {} channels can't be read", picture.channels);
    call([&] {
      jpeg_start_decompress(&state_);
      while (state_.output_scanline < state_.output_height) {
        jpeg_read_scanlines(&state_, &rows[state_.output_scanline], state_.output_height - state_.output_scanline);
      }
    });
    if (lacks_its_end_ && !has_every_scan()) fail_as_short();
    picture.has_more_frames = is_followed_by_a_frame();
    return picture;
  }

 private:
  static JpegDecoder& of(j_common_ptr state) { return *static_cast<JpegDecoder*>(state->client_data); }
  [[noreturn]] static void give_up(j_common_ptr state) { std::longjmp(of(state).escape_, 1); }

  /// `calls` may be left by a jump, so it must hold nothing that has a destructor.
  template <typename Calls>
  void call(Calls calls) {
    if (setjmp(escape_) == 0) return calls();
    require(state_.input_scan_number <= kMaxJpegScans, "the JPEG is past the limit of {} scans", kMaxJpegScans);
    if (lacks_its_end_) fail_as_short();
    std::array<char, JMSG_LENGTH_MAX> message{};
    errors_.format_message(reinterpret_cast<j_common_ptr>(&state_), message.data());
    fail(Fault::BadInput, "not a valid JPEG: {}", message.data());
  }

  [[noreturn]] void fail_as_short() const {
    fail(Fault::BadInput, "not a complete JPEG: ends after {} bytes", file_.size());
  }

  /// The library doesn't warn of a file that ends between two scans, or in an arithmetic code.
  bool has_every_scan() {
    if (state_.arith_code != 0) return false;
    if (state_.progressive_mode == 0) return jpeg_has_multiple_scans(&state_) == 0;
    return std::all_of(state_.coef_bits, state_.coef_bits + state_.num_components,
                       [](const auto& bits_to_come) { return std::ranges::count(bits_to_come, 0) == DCTSIZE2; });
  }

  /// Phones append a depth map or a preview, and say so in a segment named MPF. Those are no frames.
  bool is_followed_by_a_frame() const {
    if (lacks_its_end_) return false;
    constexpr std::size_t kReadAhead = 2;  // It may have read the end marker.
    const std::size_t used = file_.size() - state_.src->bytes_in_buffer - kReadAhead;
    return file_.find("\xff\xd9\xff\xd8\xff", used) != std::string_view::npos &&
           file_.substr(0, used).find(std::string_view("MPF\0", 4)) == std::string_view::npos;
  }

  int orientation() const {
    for (jpeg_saved_marker_ptr marker = state_.marker_list; marker != nullptr; marker = marker->next) {
      const std::string_view content(reinterpret_cast<const char*>(marker->data), marker->data_length);
      if (content.starts_with("Exif")) return exif_orientation(content);
    }
    return 1;
  }

  std::string_view file_;
  bool lacks_its_end_ = false;
  jpeg_decompress_struct state_{};
  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{};
  std::jmp_buf escape_{};
};

/// As `JpegDecoder`, the other way.
class JpegEncoder {
 public:
  JpegEncoder() {
    state_.err = jpeg_std_error(&errors_);
    state_.client_data = &escape_;
    errors_.error_exit = [](j_common_ptr state) { std::longjmp(*static_cast<std::jmp_buf*>(state->client_data), 1); };
  }
  ~JpegEncoder() { jpeg_destroy_compress(&state_); }
  JpegEncoder(const JpegEncoder&) = delete;
  JpegEncoder& operator=(const JpegEncoder&) = delete;

  std::string encode(const Picture& picture) {
    constexpr int kQuality = 95;
    pixels_ = opaque_pixels(picture);
    if (setjmp(escape_) != 0) fail(Fault::BadInput, "can't encode a JPEG of {}x{}", picture.width, picture.height);
    jpeg_create_compress(&state_);
    jpeg_mem_dest(&state_, &file_, &size_);
    state_.image_width = picture.width;
    state_.image_height = picture.height;
    state_.input_components = picture.channels;
    state_.in_color_space = picture.channels == 1 ? JCS_GRAYSCALE : JCS_RGB;
    jpeg_set_defaults(&state_);
    jpeg_set_quality(&state_, kQuality, TRUE);
    jpeg_start_compress(&state_, TRUE);
    while (state_.next_scanline < state_.image_height) {
      JSAMPROW row = &pixels_[std::size_t{state_.next_scanline} * picture.width * picture.channels];
      jpeg_write_scanlines(&state_, &row, 1);
    }
    jpeg_finish_compress(&state_);
    const std::unique_ptr<unsigned char, void (*)(void*)> owner(file_, std::free);
    return {reinterpret_cast<const char*>(file_), size_};
  }

 private:
  std::vector<std::uint8_t> pixels_;
  unsigned char* file_ = nullptr;
  unsigned long size_ = 0;
  jpeg_compress_struct state_{};
  jpeg_error_mgr errors_{};
  std::jmp_buf escape_{};
};

/// Files store inks inverted, as Photoshop began to: 255 is no ink.
void cmyk_to_rgb(Picture& picture) {
  std::vector<std::uint8_t>& pixels = picture.pixels;
  const std::size_t count = pixels.size() / 4;
  for (std::size_t i = 0; i < count; ++i) {
    const int white = pixels[4 * i + 3];
    for (std::size_t c = 0; c < 3; ++c) pixels[3 * i + c] = (pixels[4 * i + c] * white + 127) / 255;
  }
  pixels.resize(3 * count);
  picture.channels = 3;
}

}  // namespace

std::string encode_jpeg(const Picture& picture) {
  require(std::max(picture.width, picture.height) <= JPEG_MAX_DIMENSION, "a JPEG can't be {}x{}: write a PNG",
          picture.width, picture.height);
  return JpegEncoder().encode(picture);
}

Picture decode_jpeg(std::string_view file) {
  Picture picture = JpegDecoder(file).decode();
  if (picture.channels == 4) cmyk_to_rgb(picture);
  return picture;
}

}  // namespace runner
