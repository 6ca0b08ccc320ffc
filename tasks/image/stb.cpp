#include <stb_image.h>
#include <stb_image_write.h>
#include <zlib.h>

#include <algorithm>
#include <memory>

#include "core/base/error.h"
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

/// Verifies the checksums of a PNG's picture data, which stb skips, and returns its orientation.
int inspect_png(std::string_view file) {
  constexpr std::size_t kSignature = 8, kFraming = 12;
  int orientation = 1;
  for (std::size_t start = kSignature;;) {
    const std::string_view rest = file.substr(std::min(start, file.size()));
    const std::size_t size = read_unsigned(rest.substr(0, 4), true);
    require(kFraming + size <= rest.size(), "not a complete PNG: ends after {} bytes", file.size());
    const std::string_view type = rest.substr(4, 4);
    if (type == "IEND") return orientation;
    if (type == "eXIf") orientation = exif_orientation(rest.substr(8, size));
    if (type == "IHDR" && size >= 8) {
      check_picture_size(read_unsigned(rest.substr(8, 4), true), read_unsigned(rest.substr(12, 4), true));
    }
    if (type == "IHDR" || type == "PLTE" || type == "IDAT") {
      const uLong checksum = crc32(0, reinterpret_cast<const Bytef*>(&rest[4]), size + 4);
      require(checksum == read_unsigned(rest.substr(size + 8, 4), true), "not a valid PNG: a checksum is wrong");
    }
    start += kFraming + size;
  }
}

}  // namespace

Picture decode_with_stb(std::string_view file) {
  const int orientation = file.starts_with("\x89PNG") ? inspect_png(file) : 1;
  const auto* bytes = reinterpret_cast<const stbi_uc*>(file.data());
  const auto size = static_cast<int>(file.size());
  int width = 0, height = 0, channels = 0;
  require(stbi_info_from_memory(bytes, size, &width, &height, &channels) != 0,
          "not a picture (JPEG, PNG, WebP, BMP, GIF, TGA, PSD, HDR, PNM), an .npy or an .npz");
  check_picture_size(width, std::abs(std::int64_t{height}));  // A BMP's is negative if its rows run downwards.
  // stb takes these in the wrong byte order.
  require(!file.starts_with('P') || stbi_is_16_bit_from_memory(bytes, size) == 0,
          "a 16-bit PNM can't be read: convert it to PNG");

  WatchedSource source{.rest = file};
  const stbi_io_callbacks callbacks{WatchedSource::read, WatchedSource::skip, WatchedSource::at_end};
  const std::unique_ptr<stbi_uc, void (*)(void*)> pixels(
      stbi_load_from_callbacks(&callbacks, &source, &width, &height, &channels, 0), stbi_image_free);
  require(!source.overrun, "not a complete picture: ends after {} bytes", file.size());
  if (!pixels)
    fail(Fault::BadInput, "not a valid picture: {}", stbi_failure_reason() ? stbi_failure_reason() : "damaged");
  Picture picture = from_interleaved(pixels.get(), width, height, channels);
  picture.orientation = orientation;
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
