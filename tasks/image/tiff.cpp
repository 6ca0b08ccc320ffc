#include <tiffio.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <memory>

#include "core/base/error.h"
#include "tasks/image/formats.h"
#include "tasks/limits.h"

// These stand in for libtiff's own, so that neither codec's library is linked. JBIG's is under the GPL.
extern "C" int TIFFInitJBIG(TIFF*, int) {
  return 1;
}
extern "C" int TIFFInitLERC(TIFF*, int) {
  return 1;
}

namespace runner {
namespace {

/// A file in memory as libtiff sees it, with its messages kept and not printed.
class TiffFile {
 public:
  explicit TiffFile(std::string_view file) : file_(file) {
    const std::unique_ptr<TIFFOpenOptions, void (*)(TIFFOpenOptions*)> options(TIFFOpenOptionsAlloc(),
                                                                               TIFFOpenOptionsFree);
    if (!options) throw std::bad_alloc();
    TIFFOpenOptionsSetMaxSingleMemAlloc(options.get(), kMaxPictureFileBytes);
    TIFFOpenOptionsSetErrorHandlerExtR(options.get(), note_problem, this);
    TIFFOpenOptionsSetWarningHandlerExtR(options.get(), note_warning, this);
    const auto no_writing = [](thandle_t, void*, tmsize_t) -> tmsize_t { return -1; };
    const auto size = [](thandle_t self) -> toff_t { return of(self).file_.size(); };
    tiff_.reset(TIFFClientOpenExt(
        "TIFF", "r", this, read, no_writing, seek, [](thandle_t) { return 0; }, size, map,
        [](thandle_t, void*, toff_t) {}, options.get()));
    require(tiff_ != nullptr, "not a complete TIFF, or a damaged one: {}", problem_.data());
    problem_ = {};  // What it found wrong with tags that it could do without.
  }

  TIFF* get() const { return tiff_.get(); }
  template <typename Value>
  Value field(std::uint32_t tag) const {
    Value value{};
    TIFFGetFieldDefaulted(get(), tag, &value);
    return value;
  }

  /// As stored, whatever the orientation. Each pixel is red, green, blue and alpha, from the lowest byte up.
  std::vector<std::uint32_t> pixels(std::uint32_t width, std::uint32_t height) {
    std::vector<std::uint32_t> raster(std::size_t{width} * height);
    const int read =
        TIFFReadRGBAImageOriented(get(), width, height, raster.data(), field<std::uint16_t>(TIFFTAG_ORIENTATION), 1);
    require(read != 0 && problem_.front() == 0, "not a complete TIFF, or a damaged one: {}", problem_.data());
    return raster;
  }

 private:
  static TiffFile& of(void* self) { return *static_cast<TiffFile*>(self); }

  static int note_problem(TIFF*, void* self, const char*, const char* pattern, va_list arguments) {
    auto& problem = of(self).problem_;
    if (problem.front() == 0) std::vsnprintf(problem.data(), problem.size(), pattern, arguments);
    return 1;
  }
  /// These decoders paint over missing data, and only warn.
  static int note_warning(TIFF* tiff, void* self, const char* module, const char* pattern, va_list arguments) {
    const std::string_view source = module != nullptr ? module : "";
    const bool is_loss = source == "JPEGLib" || source.starts_with("Fax");
    return is_loss ? note_problem(tiff, self, module, pattern, arguments) : 1;
  }
  static tmsize_t read(thandle_t self, void* target, tmsize_t size) {
    TiffFile& source = of(self);
    if (source.position_ >= source.file_.size()) return 0;
    const std::size_t count = source.file_.copy(static_cast<char*>(target), size, source.position_);
    source.position_ += count;
    return static_cast<tmsize_t>(count);
  }
  static toff_t seek(thandle_t self, toff_t offset, int from) {
    TiffFile& source = of(self);
    return source.position_ = offset + (from == SEEK_CUR   ? source.position_
                                        : from == SEEK_END ? source.file_.size()
                                                           : 0);
  }
  static int map(thandle_t self, void** start, toff_t* size) {
    *start = const_cast<char*>(of(self).file_.data());  // It is only read.
    *size = of(self).file_.size();
    return 1;
  }

  std::string_view file_;
  toff_t position_ = 0;
  std::array<char, 200> problem_{};
  std::unique_ptr<TIFF, void (*)(TIFF*)> tiff_{nullptr, TIFFClose};
};

void require_readable(const TiffFile& tiff) {
  const auto compression = tiff.field<std::uint16_t>(TIFFTAG_COMPRESSION);
  require(compression != COMPRESSION_JBIG && compression != COMPRESSION_LERC,
          "a TIFF with JBIG or LERC compression can't be read: convert it to PNG");
  require((tiff.field<std::uint32_t>(TIFFTAG_SUBFILETYPE) & FILETYPE_REDUCEDIMAGE) == 0,
          "this TIFF starts with a thumbnail, as a camera's raw file does: export the picture itself");
  const auto samples = tiff.field<std::uint16_t>(TIFFTAG_SAMPLEFORMAT);
  require(samples == SAMPLEFORMAT_UINT || samples == SAMPLEFORMAT_VOID,
          "a TIFF of floats or signed numbers has no grey levels: give its values as an .npy");
  const auto bands = tiff.field<std::uint16_t>(TIFFTAG_SAMPLESPERPIXEL);
  const auto meaning = tiff.field<std::uint16_t>(TIFFTAG_PHOTOMETRIC);
  require(bands <= 2 || (meaning != PHOTOMETRIC_MINISBLACK && meaning != PHOTOMETRIC_MINISWHITE),
          "a TIFF of {} bands that aren't colours is no picture: give its values as an .npy", bands);
  std::array<char, 1024> reason{};
  const bool supported = TIFFRGBAImageOK(tiff.get(), reason.data()) != 0;
  require(supported, "this kind of TIFF can't be read: {}", reason.data());
}

}  // namespace

Picture decode_tiff(std::string_view file) {
  TiffFile tiff(file);
  const auto width = tiff.field<std::uint32_t>(TIFFTAG_IMAGEWIDTH),
             height = tiff.field<std::uint32_t>(TIFFTAG_IMAGELENGTH);
  check_picture_size(width, height);
  require_readable(tiff);

  std::uint16_t extra_count = 0;
  std::uint16_t* extras = nullptr;
  TIFFGetFieldDefaulted(tiff.get(), TIFFTAG_EXTRASAMPLES, &extra_count, &extras);
  const int alpha = extra_count > 0 ? extras[0] : EXTRASAMPLE_UNSPECIFIED;
  if (alpha == EXTRASAMPLE_UNASSALPHA) {
    // The library would multiply the colours by it, unless it takes that to have been done.
    std::vector<std::uint16_t> claimed(extra_count, EXTRASAMPLE_ASSOCALPHA);
    TIFFSetField(tiff.get(), TIFFTAG_EXTRASAMPLES, extra_count, claimed.data());
  }
  const std::vector<std::uint32_t> raster = tiff.pixels(width, height);

  const bool is_grey = tiff.field<std::uint16_t>(TIFFTAG_PHOTOMETRIC) <= PHOTOMETRIC_MINISBLACK;
  Picture picture = Picture::blank(width, height, is_grey ? 1 : 3);
  if (alpha != EXTRASAMPLE_UNSPECIFIED) picture.alpha.resize(raster.size());
  for (std::size_t i = 0; i < raster.size(); ++i) {
    const std::uint32_t opacity = TIFFGetA(raster[i]);
    if (!picture.alpha.empty()) picture.alpha[i] = opacity;
    for (int c = 0; c < picture.channels; ++c) {
      std::uint32_t level = raster[i] >> (8 * c) & 0xff;
      if (alpha == EXTRASAMPLE_ASSOCALPHA && opacity > 0) level = std::min(level * 255 / opacity, 255U);
      picture.pixels[i * picture.channels + c] = level;
    }
  }
  picture.orientation = std::clamp<int>(tiff.field<std::uint16_t>(TIFFTAG_ORIENTATION), 1, 8);
  picture.has_more_frames = TIFFLastDirectory(tiff.get()) == 0;
  return picture;
}

}  // namespace runner
