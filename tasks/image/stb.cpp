#include <stb_image.h>
#include <stb_image_write.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <memory>
#include <utility>

#include "core/base/error.h"
#include "core/base/text.h"
#include "tasks/image/formats.h"

namespace runner {
namespace {

/// stb reads zeros past the end of a file, and says nothing. Feeding it through callbacks shows when it does.
struct WatchedSource {
  std::string_view rest;
  const char* read_ahead_buffer = nullptr;  ///< stb fills it first. Only there is a short read normal.
  bool overrun = false;

  static WatchedSource& of(void* self) { return *static_cast<WatchedSource*>(self); }

  static int read(void* self, char* target, int size) {
    WatchedSource& source = of(self);
    if (source.read_ahead_buffer == nullptr) source.read_ahead_buffer = target;
    const auto count = static_cast<int>(source.rest.copy(target, size));
    source.rest.remove_prefix(count);
    source.overrun |= count < (target == source.read_ahead_buffer ? 1 : size);
    return count;
  }
  static void skip(void* self, int count) {
    of(self).rest.remove_prefix(std::min<std::size_t>(count, of(self).rest.size()));
  }
  static int at_end(void* self) { return of(self).rest.empty() ? 1 : 0; }
};

/// What a file says that stb doesn't pass on.
struct Remarks {
  int orientation = 1;
  bool has_more_frames = false;
  std::int64_t white = 255;           ///< The value that stands for it.
  std::size_t transparency_flag = 0;  ///< Where a GIF says that its first frame has a transparent colour, if it does.
};

/// Also verifies the checksums of the picture data, which stb skips.
Remarks inspect_png(std::string_view file) {
  Remarks remarks;
  for (std::size_t start = kPngSignatureBytes;;) {
    const std::string_view rest = file.substr(std::min(start, file.size()));
    const std::size_t size = read_unsigned(rest.substr(0, 4), true);
    require(kPngChunkFraming + size <= rest.size(), "not a complete PNG: ends after {} bytes", file.size());
    const std::string_view type = rest.substr(4, 4);
    remarks.has_more_frames |= type == "fdAT" || (type == "IEND" && is_png(rest.substr(kPngChunkFraming)));
    if (type == "IEND") return remarks;
    if (type == "eXIf") remarks.orientation = exif_orientation(rest.substr(8, size));
    if (type == "IHDR" && size >= 8) {
      check_picture_size(read_unsigned(rest.substr(8, 4), true), read_unsigned(rest.substr(12, 4), true));
    }
    if (type == "IHDR" || type == "PLTE" || type == "IDAT") {
      const uLong checksum = crc32(0, reinterpret_cast<const Bytef*>(&rest[4]), size + 4);
      require(checksum == read_unsigned(rest.substr(size + 8, 4), true), "not a valid PNG: a checksum is wrong");
    }
    start += kPngChunkFraming + size;
  }
}

Remarks inspect_gif(std::string_view file) {
  constexpr std::size_t kScreenFlags = 10, kFirstPalette = 13, kFrameFlags = 9, kGraphicControl = 0xf9;
  const auto byte = [&](std::size_t at) -> std::size_t {
    return at < file.size() ? static_cast<std::uint8_t>(file[at]) : 0;
  };
  const auto palette_bytes = [&](std::size_t flags) { return (byte(flags) & 0x80) != 0 ? 6U << (byte(flags) & 7) : 0; };
  Remarks remarks;
  bool seen_a_frame = false;
  for (std::size_t at = kFirstPalette + palette_bytes(kScreenFlags); byte(at) == '!' || byte(at) == ','; ++at) {
    if (byte(at) == ',') {
      remarks.has_more_frames = std::exchange(seen_a_frame, true);
      if (remarks.has_more_frames) break;
      at += kFrameFlags + palette_bytes(at + kFrameFlags);
    } else if (!seen_a_frame && byte(at + 1) == kGraphicControl && (byte(at + 3) & 1) != 0) {
      remarks.transparency_flag = at + 3;
    }
    for (at += 2; byte(at) != 0;) at += 1 + byte(at);  // Blocks, each after its length.
  }
  return remarks;
}

Remarks inspect_pnm(std::string_view file) {
  std::array<std::int64_t, 3> fields{};  // The width, the height and the largest value.
  std::string_view rest = file.substr(2);
  for (std::int64_t& field : fields) {
    for (bool in_comment = false; !rest.empty(); rest.remove_prefix(1)) {
      in_comment = rest.front() == '#' || (in_comment && rest.front() != '\n' && rest.front() != '\r');
      if (!in_comment && std::isspace(static_cast<unsigned char>(rest.front())) == 0) break;
    }
    const std::string_view digits = rest.substr(0, rest.find_first_not_of("0123456789"));
    field = parse_integer(digits).value_or(0);
    rest.remove_prefix(digits.size());
  }
  const auto [width, height, white] = fields;
  check_picture_size(width, height);
  require(white > 0, "not a valid PGM or PPM: its largest value is 0");
  require(white <= 255, "a 16-bit PGM or PPM can't be read: convert it to PNG");  // stb swaps its bytes.
  const std::size_t end = std::min<std::size_t>(1 + width * height * (file[1] == '6' ? 3 : 1), rest.size());
  return {.has_more_frames = trim(rest.substr(end)).starts_with('P'), .white = white};
}

Remarks inspect(std::string_view file) {
  if (is_png(file)) return inspect_png(file);
  if (file.starts_with("GIF8")) return inspect_gif(file);
  return file.starts_with("P5") || file.starts_with("P6") ? inspect_pnm(file) : Remarks{};
}

Picture load_with_stb(std::string_view file) {
  const auto* bytes = reinterpret_cast<const stbi_uc*>(file.data());
  const auto size = static_cast<int>(file.size());
  int width = 0, height = 0, channels = 0;
  require(
      stbi_info_from_memory(bytes, size, &width, &height, &channels) != 0,
      "not a picture (JPEG, PNG, WebP, TIFF, BMP, GIF, TGA, PSD, HDR, binary PGM or PPM), a WAV, an .npy or an .npz");
  check_picture_size(width, std::abs(std::int64_t{height}));  // A BMP's is negative if its rows run downwards.

  WatchedSource source{.rest = file};
  const stbi_io_callbacks callbacks{WatchedSource::read, WatchedSource::skip, WatchedSource::at_end};
  const std::unique_ptr<stbi_uc, void (*)(void*)> pixels(
      stbi_load_from_callbacks(&callbacks, &source, &width, &height, &channels, 0), stbi_image_free);
  require(!source.overrun, "not a complete picture: ends after {} bytes", file.size());
  if (!pixels)
    fail(Fault::BadInput, "not a valid picture: {}", stbi_failure_reason() ? stbi_failure_reason() : "damaged");
  return from_interleaved(pixels.get(), width, height, channels);
}

}  // namespace

Picture decode_with_stb(std::string_view file) {
  const Remarks remarks = inspect(file);
  Picture picture = load_with_stb(file);
  if (remarks.transparency_flag != 0) {
    // stb leaves transparent pixels black. Read as opaque, they have their own colour, as in every other format.
    std::string opaque(file);
    opaque[remarks.transparency_flag] &= ~1;
    picture.pixels = load_with_stb(opaque).pixels;
  }
  if (remarks.white != 255) {
    for (std::uint8_t& level : picture.pixels)
      level = std::min<std::int64_t>(std::lrint(level * 255.0 / remarks.white), 255);
  }
  picture.orientation = remarks.orientation;
  picture.has_more_frames = remarks.has_more_frames;
  return picture;
}

std::string encode_png(const Picture& picture) {
  std::vector<std::uint8_t> with_alpha;
  for (std::size_t i = 0; i < picture.alpha.size(); ++i) {
    std::copy_n(&picture.pixels[i * picture.channels], picture.channels, std::back_inserter(with_alpha));
    with_alpha.push_back(picture.alpha[i]);
  }
  std::string file;
  const auto append = [](void* target, void* bytes, int count) {
    static_cast<std::string*>(target)->append(static_cast<const char*>(bytes), count);
  };
  const bool opaque = with_alpha.empty();
  const int written =
      stbi_write_png_to_func(append, &file, picture.width, picture.height, picture.channels + (opaque ? 0 : 1),
                             (opaque ? picture.pixels : with_alpha).data(), 0);
  require(written != 0, "can't encode a PNG of {}x{}", picture.width, picture.height);
  return file;
}

}  // namespace runner
