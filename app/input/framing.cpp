#include "app/input/framing.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "runtime/base/arithmetic.h"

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

ValueId add_preprocessing(GraphBuilder& builder, const Preprocessing& preprocessing, Pair input_size, Index count,
                          Index capacity) {
  builder.set_layer("preprocessing");
  const auto [height, width] = input_size;
  const Index channels = preprocessing.channels();
  const ValueId pixels = builder.input({DType::Int32, {capacity / 4}});
  const ValueId frames = builder.input({DType::Int32, {count, sizeof(PictureFrame) / 4}});
  const Index sampled_channels = preprocessing.resample.color == Resample::Color::Gray ? 1 : 3;
  ValueId x =
      builder.add(preprocessing.resample, {pixels, frames}, {DType::Float32, {count, sampled_channels, height, width}});
  x = builder.broadcast(x, {count, channels, height, width});

  const auto apply = [&](ScalarOp op, const std::vector<float>& values, float identity) {
    if (std::ranges::count(values, identity) == channels) return;
    x = builder.apply(op, {x, builder.constant(Tensor::of_floats({channels, 1, 1}, values))});
  };
  apply(ScalarOp::Subtract, preprocessing.mean, 0);
  apply(ScalarOp::Multiply, preprocessing.scale, 1);
  if (is_integer(preprocessing.dtype)) x = builder.cast(builder.apply(ScalarOp::Round, {x}), preprocessing.dtype);
  return preprocessing.channels_last ? builder.permute(x, {0, 2, 3, 1}) : x;
}

Index picture_capacity(Index bytes) {
  constexpr Index kSmallestStep = Index{1} << 20;
  return round_up(bytes, std::max(kSmallestStep, static_cast<Index>(std::bit_floor<std::uint64_t>(bytes) / 4)));
}

}  // namespace runner
