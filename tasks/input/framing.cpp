#include "tasks/input/framing.h"

#include <algorithm>
#include <cmath>

#include "core/base/error.h"

namespace runner {
namespace {

using Fit = Preprocessing::Fit;
using Size = std::array<double, 2>;  ///< Height and width.

/// Halves go to the even side, as in Python.
Size scaled(Size size, double factor) {
  return {std::max(1.0, std::nearbyint(size[0] * factor)), std::max(1.0, std::nearbyint(size[1] * factor))};
}

Size resized_size(Size picture, Size input, const Preprocessing& preprocessing) {
  const Size frame{std::floor(input[0] / preprocessing.crop_fraction),
                   std::floor(input[1] / preprocessing.crop_fraction)};
  const auto [least, most] = std::minmax({frame[0] / picture[0], frame[1] / picture[1]});
  if (preprocessing.fit == Fit::Letterbox) return scaled(picture, least);
  if (preprocessing.fit != Fit::Crop) return frame;
  if (frame[0] != frame[1]) return scaled(picture, most);
  const double shorter = std::min(picture[0], picture[1]);
  return {std::floor(frame[0] * picture[0] / shorter), std::floor(frame[1] * picture[1] / shorter)};
}

}  // namespace

Framing frame_picture(const Picture& picture, const Preprocessing& preprocessing) {
  Framing framing{.frame = {.width = picture.width,
                            .height = picture.height,
                            .channels = picture.channels,
                            .orientation = picture.orientation}};
  const Size original{static_cast<double>(framing.height()), static_cast<double>(framing.width())};
  Size input{static_cast<double>(preprocessing.size[0]), static_cast<double>(preprocessing.size[1])};
  if (input[0] < 0 || input[1] < 0) {
    // An open side keeps the picture's proportions.
    input = scaled(original, input[0] > 0 ? input[0] / original[0] : input[1] > 0 ? input[1] / original[1] : 1);
  }
  require(preprocessing.fit != Fit::None || input == original,
          "the picture is {}x{}, the input is {}x{}, and the fit is none", original[1], original[0], input[1],
          input[0]);
  const Size resized = resized_size(original, input, preprocessing);
  require(std::max({original[0], original[1], resized[0], resized[1]}) <= PictureFrame::kMaxSide,
          "a picture of {}x{}, resized to {}x{}, is past the limit of {} pixels on a side", original[1], original[0],
          resized[1], resized[0], PictureFrame::kMaxSide);

  const auto corner = [&](std::size_t axis) {
    const double excess = (resized[axis] - input[axis]) / 2;
    return static_cast<std::int32_t>(excess < 0 ? std::ceil(excess) : std::nearbyint(excess));
  };
  framing.frame.resized_height = static_cast<std::int32_t>(resized[0]);
  framing.frame.resized_width = static_cast<std::int32_t>(resized[1]);
  framing.frame.top = corner(0);
  framing.frame.left = corner(1);
  framing.input_size = {static_cast<Index>(input[0]), static_cast<Index>(input[1])};
  return framing;
}

}  // namespace runner
