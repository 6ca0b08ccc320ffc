#include "tasks/heads/planes.h"

#include <algorithm>

namespace runner {

std::optional<Planes> Planes::of(const Tensor& tensor, AxisOrder order, Pair covered) {
  Shape shape = tensor.shape();
  if (shape.size() == 4 && shape[0] == 1) shape.erase(shape.begin());
  if (shape.size() == 2) shape.insert(shape.begin(), 1);
  if (shape.size() != 3 || tensor.size() == 0) return std::nullopt;

  const auto in_proportion = [&](Index height, Index width) { return height * covered[1] == width * covered[0]; };
  const bool first = in_proportion(shape[1], shape[2]), last = in_proportion(shape[0], shape[1]);
  const bool channels_last = first == last ? order == AxisOrder::Nhwc && tensor.shape().size() == 4 : last;
  Planes planes;
  planes.tensor_ = tensor;
  planes.channels_ = shape[channels_last ? 2 : 0];
  planes.height_ = shape[channels_last ? 0 : 1];
  planes.width_ = shape[channels_last ? 1 : 2];
  planes.channel_stride_ = channels_last ? 1 : planes.height_ * planes.width_;
  planes.pixel_stride_ = channels_last ? planes.channels_ : 1;
  return planes;
}

Between::Between(double position, Index cells) {
  const double centred = std::clamp(position - 0.5, 0.0, static_cast<double>(cells - 1));
  low = static_cast<Index>(centred);
  high = std::min(low + 1, cells - 1);
  weight = static_cast<float>(centred - low);
}

}  // namespace runner
