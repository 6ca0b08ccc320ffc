#pragma once

#include "tasks/heads/heads.h"

namespace runner {

/// A tensor seen as channels of height x width, whichever way its axes run.
class Planes {
 public:
  /// Takes HxW, 1xHxW, CxHxW, 1xCxHxW, or the same with channels last. `covered` is the size of the model's input,
  /// which settles the axis order where the tag may be wrong.
  static std::optional<Planes> of(const Tensor& tensor, AxisOrder order, Pair covered);

  /// Of one of an inference's outputs, which must have a framing. They hold no values if it stayed on the device.
  static std::optional<Planes> of(const Inference& inference, std::size_t output = 0);
  /// Of the first output, with no values.
  static std::optional<Planes> of(const Signature& signature);

  /// A batch of such tensors in a graph, as items x channels x pixels.
  ValueId view(GraphBuilder& builder, ValueId batch) const;

  Index channels() const { return channels_; }
  Index height() const { return height_; }
  Index width() const { return width_; }
  float at(Index channel, Index y, Index x) const {
    const Index index = channel * channel_stride_ + (y * width_ + x) * pixel_stride_;
    return holds_integers() ? static_cast<float>(tensor_.ints()[index]) : tensor_.floats()[index];
  }
  bool holds_integers() const { return is_integer(dtype_); }

 private:
  static std::optional<Planes> of(const TensorType& type, AxisOrder order, Pair covered);

  Tensor tensor_;
  DType dtype_ = DType::Float32;
  Index channels_ = 0, height_ = 0, width_ = 0;
  Index channel_stride_ = 0, pixel_stride_ = 0;
};

/// How a map says how much of a pixel is foreground: from 0 to 1, from 0 to 255, or before a sigmoid.
enum class Coverage : std::uint8_t { Shares, Levels, Logits };
/// Goes by the bulk of the values, since a head that doesn't clamp them overshoots at edges.
Coverage coverage_of(const Planes& planes);

/// The two cells on either side of a position along one axis.
struct Between {
  /// Cell p covers p to p + 1. Positions beyond the outer centres take the edge.
  Between(double position, Index cells);
  Index low = 0, high = 0;
  float weight = 0;  ///< Of `high`.
};

/// Bilinear interpolation of `value(y, x)`.
template <typename Value>
float interpolate(const Between& y, const Between& x, Value value) {
  const auto row = [&](Index at) { return value(at, x.low) * (1 - x.weight) + value(at, x.high) * x.weight; };
  return row(y.low) * (1 - y.weight) + row(y.high) * y.weight;
}

inline float sample(const Planes& planes, Index channel, const Between& y, const Between& x) {
  return interpolate(y, x, [&](Index row, Index column) { return planes.at(channel, row, column); });
}

/// Where the centres of the picture's pixels lie in planes that cover the model's input. None where it was cropped.
struct Projection {
  Projection(const Framing& framing, Index height, Index width);

  std::vector<std::optional<Between>> rows, columns;
};

}  // namespace runner
