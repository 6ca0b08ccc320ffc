#include <webp/decode.h>
#include <webp/demux.h>

#include <memory>

#include "core/base/error.h"
#include "tasks/image/formats.h"

namespace runner {

Picture decode_webp(std::string_view file) {
  const WebPData data{reinterpret_cast<const std::uint8_t*>(file.data()), file.size()};
  const std::unique_ptr<WebPDemuxer, void (*)(WebPDemuxer*)> container(WebPDemux(&data), WebPDemuxDelete);
  require(container != nullptr, "not a complete WebP: damaged, or ends early after {} bytes", file.size());
  const auto feature = [&](WebPFormatFeature which) { return WebPDemuxGetI(container.get(), which); };
  check_picture_size(feature(WEBP_FF_CANVAS_WIDTH), feature(WEBP_FF_CANVAS_HEIGHT));
  require((feature(WEBP_FF_FORMAT_FLAGS) & ANIMATION_FLAG) == 0, "an animated WebP can't be read");

  const int channels = (feature(WEBP_FF_FORMAT_FLAGS) & ALPHA_FLAG) != 0 ? 4 : 3;
  int width = 0, height = 0;
  const std::unique_ptr<std::uint8_t, void (*)(void*)> pixels(
      (channels == 4 ? WebPDecodeRGBA : WebPDecodeRGB)(data.bytes, data.size, &width, &height), WebPFree);
  require(pixels != nullptr, "not a valid WebP: its picture data is damaged");
  Picture picture = from_interleaved(pixels.get(), width, height, channels);

  WebPChunkIterator exif{};
  if (WebPDemuxGetChunk(container.get(), "EXIF", 1, &exif) != 0) {
    picture.orientation = exif_orientation({reinterpret_cast<const char*>(exif.chunk.bytes), exif.chunk.size});
    WebPDemuxReleaseChunkIterator(&exif);
  }
  return picture;
}

}  // namespace runner
