#include "tasks/image/picture.h"

#include <algorithm>

#include "core/base/error.h"
#include "tasks/image/formats.h"
#include "tasks/image/y4m.h"
#include "tasks/limits.h"

namespace runner {
namespace {

using namespace std::string_view_literals;

bool is_tiff(std::string_view file) {
  return file.starts_with("II*\0"sv) || file.starts_with("MM\0*"sv) || file.starts_with("II+\0"sv) ||
         file.starts_with("MM\0+"sv);
}

/// The name of a format that people have, and that no decoder here reads. Otherwise empty.
std::string_view unreadable_format(std::string_view file) {
  if (file.starts_with("\xff\x0a") || file.starts_with("\0\0\0\x0cJXL "sv)) return "JPEG XL";
  if (file.starts_with("\0\0\0\x0cjP  "sv) || file.starts_with("\xff\x4f\xff\x51")) return "JPEG 2000";
  if (file.starts_with('P') && file.find_first_of(" \t\r\n#") == 2) {
    switch (file[1]) {
      case '1':
      case '4': return "PBM";
      case '2': return "a plain (ASCII) PGM";
      case '3': return "a plain (ASCII) PPM";
      case '7': return "PAM";
      case 'f':
      case 'F': return "PFM";
      default: break;
    }
  }
  if (file.starts_with("v/1\x01")) return "OpenEXR";
  if (file.starts_with("qoif")) return "QOI";
  if (file.starts_with("%PDF")) return "PDF";
  constexpr std::size_t kHeaderSize = 14, kCompression = 30, kOldestHeader = 12;
  if (file.starts_with("BM") && file.size() > kCompression && file[kHeaderSize] != kOldestHeader &&
      (file[kCompression] == 1 || file[kCompression] == 2))
    return "a BMP with run lengths";
  return "";
}

void refuse_other_media(std::string_view file) {
  const std::string_view name = unreadable_format(file);
  require(name.empty(), "{} can't be read: convert it to PNG", name);
  const bool is_video = file.starts_with("\x1a\x45\xdf\xa3") || file.substr(0, 12).ends_with("AVI ");
  require(!is_video && file.substr(0, 8).find("ftyp") != 4,
          "HEIC, AVIF or video can't be read: convert a picture to PNG, JPEG or WebP, and pipe a video's frames in, as "
          "from ffmpeg -i FILE -f yuv4mpegpipe -");
  require(!file.starts_with("fLaC") && !file.starts_with("OggS") && !file.starts_with("ID3"),
          "FLAC, Ogg or MP3 can't be read: convert it to WAV");
}

bool is_webp(std::string_view file) {
  return file.starts_with("RIFF") && file.size() >= 12 && file.substr(8, 4) == "WEBP";
}

std::vector<std::uint8_t> upright_plane(const Picture& picture, const std::vector<std::uint8_t>& stored, int channels) {
  if (stored.empty()) return {};
  const int orientation = picture.orientation;
  const bool mirror_x = orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
  const bool mirror_y = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  std::vector<std::uint8_t> result(stored.size());
  for (std::int64_t y = 0; y < picture.height; ++y) {
    for (std::int64_t x = 0; x < picture.width; ++x) {
      const std::int64_t u = mirror_x ? picture.width - 1 - x : x, v = mirror_y ? picture.height - 1 - y : y;
      const std::int64_t target = orientation >= 5 ? u * picture.height + v : v * picture.width + u;
      std::copy_n(&stored[(y * picture.width + x) * channels], channels, &result[target * channels]);
    }
  }
  return result;
}

}  // namespace

bool is_jpeg(std::string_view file) {
  return file.starts_with("\xff\xd8\xff");
}

bool is_png(std::string_view file) {
  return file.starts_with("\x89PNG");
}

void check_picture_size(std::int64_t width, std::int64_t height) {
  require(width > 0 && height > 0, "a picture of {}x{} is empty", width, height);
  require(width <= kMaxPicturePixels / height, "a picture of {}x{} is past the limit of {} pixels", width, height,
          kMaxPicturePixels);
}

Picture Picture::blank(std::int64_t width, std::int64_t height, int channels) {
  check_picture_size(width, height);
  return {.width = static_cast<int>(width),
          .height = static_cast<int>(height),
          .channels = channels,
          .pixels = std::vector<std::uint8_t>(width * height * channels)};
}

Picture from_interleaved(const std::uint8_t* pixels, int width, int height, int channels) {
  Picture picture = Picture::blank(width, height, channels < 3 ? 1 : 3);
  if (channels == picture.channels) {
    std::copy_n(pixels, picture.pixels.size(), picture.pixels.data());
    return picture;
  }
  picture.alpha.resize(static_cast<std::size_t>(width) * height);
  for (std::size_t i = 0; i < picture.alpha.size(); ++i, pixels += channels) {
    for (int c = 0; c < picture.channels; ++c) picture.pixels[i * picture.channels + c] = pixels[c];
    picture.alpha[i] = pixels[channels - 1];
  }
  return picture;
}

std::uint32_t read_unsigned(std::string_view bytes, bool big_endian) {
  std::uint32_t value = 0;
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    value = value << 8 | static_cast<std::uint8_t>(bytes[big_endian ? i : bytes.size() - 1 - i]);
  }
  return value;
}

std::uint32_t tagged_number(std::string_view block, std::uint32_t tag) {
  constexpr std::uint32_t kShort = 3, kEntrySize = 12;
  const auto field = [&](std::size_t offset, std::size_t size) {
    return offset + size <= block.size() ? read_unsigned(block.substr(offset, size), block.starts_with("MM")) : 0;
  };
  const std::size_t directory = field(4, 4);
  for (std::size_t i = 0; i < field(directory, 2); ++i) {
    const std::size_t entry = directory + 2 + i * kEntrySize;
    if (field(entry, 2) == tag) return field(entry + 8, field(entry + 2, 2) == kShort ? 2 : 4);
  }
  return 0;
}

int exif_orientation(std::string_view exif) {
  constexpr std::uint32_t kOrientationTag = 0x112;
  if (exif.starts_with("Exif\0\0"sv)) exif.remove_prefix(6);
  const std::uint32_t value = tagged_number(exif, kOrientationTag);
  return value >= 1 && value <= 8 ? static_cast<int>(value) : 1;
}

bool looks_like_picture(std::string_view file) {
  const bool is_bmp = file.starts_with("BM") && file.size() >= 10 && file.substr(6, 4) == "\0\0\0\0"sv;
  return is_jpeg(file) || is_webp(file) || is_bmp || is_png(file) || is_tiff(file) || file.starts_with("GIF8");
}

Picture decode_picture(std::string_view file) {
  require(!file.empty(), "the file is empty");
  if (is_jpeg(file)) return decode_jpeg(file);
  if (is_webp(file)) return decode_webp(file);
  if (is_tiff(file)) return decode_tiff(file);
  if (file.starts_with(kY4mSignature)) return decode_y4m(file);
  refuse_other_media(file);
  return decode_with_stb(file);
}

std::vector<std::uint8_t> opaque_pixels(const Picture& picture) {
  std::vector<std::uint8_t> pixels = picture.pixels;
  for (std::size_t i = 0; !picture.alpha.empty() && i < pixels.size(); ++i)
    pixels[i] = 255 - ((255 - pixels[i]) * picture.alpha[i / picture.channels] + 127) / 255;
  return pixels;
}

std::string encode_picture(const Picture& picture, std::string_view format) {
  if (format == "png") return encode_png(picture);
  if (format == "jpg" || format == "jpeg") return encode_jpeg(picture);
  if (format == "y4m") return encode_y4m(picture);
  fail(Fault::Usage, "pictures can be written as .png or .jpg, not as .{}", format);
}

Picture upright(const Picture& picture) {
  if (picture.orientation == 1) return picture;
  const bool transposed = picture.orientation >= 5;
  return {.width = transposed ? picture.height : picture.width,
          .height = transposed ? picture.width : picture.height,
          .channels = picture.channels,
          .pixels = upright_plane(picture, picture.pixels, picture.channels),
          .alpha = upright_plane(picture, picture.alpha, 1)};
}

Picture to_rgb(Picture picture) {
  if (picture.channels == 3) return picture;
  std::vector<std::uint8_t> pixels(picture.pixels.size() * 3);
  for (std::size_t i = 0; i < pixels.size(); ++i) pixels[i] = picture.pixels[i / 3];
  picture.pixels = std::move(pixels);
  picture.channels = 3;
  return picture;
}

}  // namespace runner
