#include "tasks/heads/planes.h"

#include <algorithm>

#include "core/builder/builder.h"

namespace runner {

std::optional<Planes> Planes::of(const TensorType& type, AxisOrder order, Pair covered) {
  Shape shape = type.shape;
  if (shape.size() == 4 && shape[0] == 1) shape.erase(shape.begin());
  if (shape.size() == 2) shape.insert(shape.begin(), 1);
  if (shape.size() != 3 || element_count(shape) == 0) return std::nullopt;

  const auto in_proportion = [&](Index height, Index width) { return height * covered[1] == width * covered[0]; };
  const bool first = in_proportion(shape[1], shape[2]), last = in_proportion(shape[0], shape[1]);
  const bool channels_last = first == last ? order == AxisOrder::Nhwc && type.shape.size() == 4 : last;
  Planes planes;
  planes.dtype_ = type.dtype;
  planes.channels_ = shape[channels_last ? 2 : 0];
  planes.height_ = shape[channels_last ? 0 : 1];
  planes.width_ = shape[channels_last ? 1 : 2];
  planes.channel_stride_ = channels_last ? 1 : planes.height_ * planes.width_;
  planes.pixel_stride_ = channels_last ? planes.channels_ : 1;
  return planes;
}

std::optional<Planes> Planes::of(const Tensor& tensor, AxisOrder order, Pair covered) {
  std::optional<Planes> planes = of(tensor.type(), order, covered);
  if (planes) planes->tensor_ = tensor;
  return planes;
}

std::optional<Planes> Planes::of(const Inference& inference, std::size_t output) {
  const OutputType& type = inference.signature.outputs[output];
  if (inference.outputs.empty()) return of(type.type, type.order, inference.framing->input_size);
  return of(inference.outputs[output].tensor, type.order, inference.framing->input_size);
}

std::optional<Planes> Planes::of(const Signature& signature) {
  const std::optional<Pair> covered = signature.input_size();
  return covered ? of(signature.outputs.front().type, signature.outputs.front().order, *covered) : std::nullopt;
}

ValueId Planes::view(GraphBuilder& builder, ValueId batch) const {
  const Index pixels = height_ * width_, size = channels_ * pixels;
  return builder.strided(batch, {0, {size, channel_stride_, pixel_stride_}},
                         {element_count(builder.shape(batch)) / size, channels_, pixels});
}

Projection::Projection(const Framing& framing, Index height, Index width) {
  const auto locate = [](double position, Index extent, Index cells) -> std::optional<Between> {
    if (position < 0 || position > extent) return std::nullopt;
    return Between(position * cells / extent, cells);
  };
  for (int y = 0; y < framing.height(); ++y)
    rows.push_back(locate(framing.input_y(y + 0.5), framing.input_size[0], height));
  for (int x = 0; x < framing.width(); ++x)
    columns.push_back(locate(framing.input_x(x + 0.5), framing.input_size[1], width));
}

Coverage coverage_of(const Planes& planes) {
  const Index cells = planes.height() * planes.width(), count = planes.channels() * cells;
  Index negative = 0, far_below = 0, large = 0;
  float least = 0, most = 0;
  for (Index i = 0; i < count; ++i) {
    const float value = planes.at(i / cells, 0, i % cells);
    negative += value < -0.5F ? 1 : 0;
    far_below += value < -4 ? 1 : 0;
    large += value > 1.5F ? 1 : 0;
    least = std::min(least, value);
    most = std::max(most, value);
  }
  if (planes.holds_integers()) return most > 1 ? Coverage::Levels : Coverage::Shares;
  if (most > 64 && least > -most / 8 && far_below * 50 <= count) return Coverage::Levels;
  return negative * 50 > count || large * 2 > count ? Coverage::Logits : Coverage::Shares;
}

Between::Between(double position, Index cells) {
  const double centred = std::clamp(position - 0.5, 0.0, static_cast<double>(cells - 1));
  low = static_cast<Index>(centred);
  high = std::min(low + 1, cells - 1);
  weight = static_cast<float>(centred - low);
}

}  // namespace runner
