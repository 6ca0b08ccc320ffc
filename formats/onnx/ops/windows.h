#pragma once

#include "formats/common/windows.h"
#include "formats/onnx/layer.h"

namespace runner::from_onnx {

/// A window along one spatial axis.
struct WindowAxis {
  Index size = 1, stride = 1, dilation = 1, before = 0, after = 0;
  Index input = 1, output = 1;

  Index span() const { return dilation * (size - 1) + 1; }
};
using Geometry = std::vector<WindowAxis>;

/// From the layer's attributes, for an input [N, C, ...] and a window with these extents.
Geometry geometry_of(const Layer& layer, const Shape& input, const Shape& size);
/// For weights [O, C / groups, ...] over one or two axes. One axis becomes an image's rows.
ConvolutionPlan plan_of(const Layer& layer, const Geometry& geometry, const Shape& weights);
/// [N, C, ...] over one or two axes, with the rank of an image.
Shape as_image(Shape shape);
/// [batch, channels, the geometry's outputs...]
Shape result_shape(Index batch, Index channels, const Geometry& geometry);

}  // namespace runner::from_onnx
