#include "tasks/input/framing.h"

#include <algorithm>
#include <cmath>

#include "core/base/arithmetic.h"
#include "core/base/error.h"

namespace runner {
namespace {

using Fit = Preprocessing::Fit;
using Size = std::array<double, 2>;  ///< Height and width.

/// Halves go to the even side, as in Python.
Size scaled(Size size, double factor) {
  return {std::max(1.0, std::nearbyint(size[0] * factor)), std::max(1.0, std::nearbyint(size[1] * factor))};
}

/// An open side keeps the picture's proportions, as nearly as the bounds and the multiple allow.
Size input_size_for(Size picture, const Preprocessing& preprocessing) {
  const Size given{static_cast<double>(preprocessing.size[0]), static_cast<double>(preprocessing.size[1])};
  const auto least = static_cast<double>(preprocessing.min_side), most = static_cast<double>(preprocessing.max_side);
  double factor = given[0] > 0 ? given[0] / picture[0] : given[1] > 0 ? given[1] / picture[1] : 1;
  const bool is_free = given[0] < 0 && given[1] < 0;
  if (is_free && preprocessing.fit != Fit::None) {
    factor = std::max(factor, least / std::min(picture[0], picture[1]));
    if (most > 0) factor = std::min(factor, most / std::max(picture[0], picture[1]));
  }
  Size input = scaled(picture, factor);
  const auto multiple = static_cast<double>(std::max<Index>(preprocessing.multiple, 1));
  const bool resizes = preprocessing.fit == Fit::Stretch || preprocessing.fit == Fit::Crop;
  for (const int axis : {0, 1}) {
    const double side = is_free ? input[axis] : std::max(least, std::min(input[axis], most > 0 ? most : INFINITY));
    const double count = resizes ? std::nearbyint(side / multiple) : std::ceil(side / multiple);
    input[axis] = given[axis] > 0 ? given[axis] : std::max(count, 1.0) * multiple;
  }
  return input;
}

Size resized_size(Size picture, Size input, const Preprocessing& preprocessing) {
  if (preprocessing.fit == Fit::None) return picture;
  const Size frame{std::floor(input[0] / preprocessing.crop_fraction),
                   std::floor(input[1] / preprocessing.crop_fraction)};
  const auto [least, most] = std::minmax({frame[0] / picture[0], frame[1] / picture[1]});
  if (preprocessing.fit == Fit::Letterbox) return scaled(picture, least);
  if (preprocessing.fit == Fit::Pad) {
    // The slack keeps the side that fits exactly from losing a pixel.
    return {std::max(1.0, std::floor(picture[0] * least + 1e-6)), std::max(1.0, std::floor(picture[1] * least + 1e-6))};
  }
  if (preprocessing.fit != Fit::Crop) return frame;
  if (frame[0] != frame[1]) return scaled(picture, most);
  const double shorter = std::min(picture[0], picture[1]);
  return {std::floor(frame[0] * picture[0] / shorter), std::floor(frame[1] * picture[1] / shorter)};
}

}  // namespace

std::optional<Zoom> Zoom::between(Pair input, Pair output) {
  const Index factor = divide_up(output[1], input[1]), trim = factor * input[1] - output[1];
  const bool holds = factor * input[0] - output[0] == trim && 3 * trim < std::min(output[0], output[1]);
  return holds ? std::optional(Zoom{factor, trim}) : std::nullopt;
}

Framing frame_picture(const Picture& picture, const Preprocessing& preprocessing) {
  Framing framing{.frame = {.width = picture.width,
                            .height = picture.height,
                            .channels = picture.channels,
                            .orientation = picture.orientation}};
  const Size original{static_cast<double>(framing.height()), static_cast<double>(framing.width())};
  const Size input = input_size_for(original, preprocessing);
  const bool is_padded = preprocessing.size == Pair{-1, -1};
  require(preprocessing.fit != Fit::None || input == original || is_padded,
          "the picture is {}x{}, the input is {}x{}, and the fit is none", original[1], original[0], input[1],
          input[0]);
  const Size resized = resized_size(original, input, preprocessing);
  require(std::max({original[0], original[1], resized[0], resized[1]}) <= PictureFrame::kMaxSide,
          "a picture of {}x{}, resized to {}x{}, is past the limit of {} pixels on a side", original[1], original[0],
          resized[1], resized[0], PictureFrame::kMaxSide);

  const auto corner = [&](std::size_t axis) {
    const bool is_centred = preprocessing.fit != Fit::Pad && preprocessing.fit != Fit::None;
    const double excess = is_centred ? (resized[axis] - input[axis]) / 2 : 0;
    return static_cast<std::int32_t>(excess < 0 ? std::ceil(excess) : std::nearbyint(excess));
  };
  framing.frame.resized_height = static_cast<std::int32_t>(resized[0]);
  framing.frame.resized_width = static_cast<std::int32_t>(resized[1]);
  framing.frame.top = corner(0);
  framing.frame.left = corner(1);
  framing.input_size = {static_cast<Index>(input[0]), static_cast<Index>(input[1])};
  return framing;
}

Picture cut_out(const Picture& picture, Pair corner, Pair size) {
  Picture part = Picture::blank(size[1], size[0], picture.channels);
  const Index channels = picture.channels, inside = std::min(size[1], picture.width - corner[1]);
  for (Index y = 0; y < size[0]; ++y) {
    const Index row = std::min<Index>(corner[0] + y, picture.height - 1);
    std::uint8_t* target = &part.pixels[y * size[1] * channels];
    std::copy_n(&picture.pixels[(row * picture.width + corner[1]) * channels], inside * channels, target);
    for (Index i = inside * channels; i < size[1] * channels; ++i) target[i] = target[i - channels];
  }
  return part;
}

PictureFeed feed_as_it_is(Picture picture, const PictureConversion& conversion) {
  const Framing framing = frame_picture(picture, {});
  return {std::make_shared<const std::vector<std::uint8_t>>(std::move(picture.pixels)), framing.frame,
          framing.input_size, &conversion};
}

}  // namespace runner
