#pragma once

#include "core/builder/idioms.h"
#include "formats/common/windows.h"
#include "formats/mnn/layer.h"

// Where the windows of convolutions and pools lie. Float and 8-bit ops share this.
namespace runner::from_mnn {

/// `image` is N,C,H,W. The number of groups follows from `weight_count`, since files misstate it.
ConvolutionPlan plan_convolution(const mnn::ConvolutionGeometry& geometry, const Shape& image, Index weight_count);
/// The same, for weights whose shape overrides the geometry's kernel and output channels.
ConvolutionPlan plan_convolution(const mnn::ConvolutionGeometry& geometry, const Window& window, const Shape& image,
                                 Index outputs, Index weight_count);

/// With the explicit padding, whatever the geometry's rule.
Window window_of(const mnn::ConvolutionGeometry& geometry);
/// The explicit padding on both sides of the vertical (0) or horizontal (1) axis.
Index total_padding(const mnn::ConvolutionGeometry& geometry, int axis);
/// Applies a rule to the window's padding on one axis, and gives the output's extent. `padding` is for both sides.
Index place_axis(mnn::PadRule rule, Index extent, Index padding, Window& window, int axis);
/// The same for both axes of an image.
Pair place_window(const mnn::ConvolutionGeometry& geometry, const Shape& image, Window& window);

struct PoolGeometry {
  Pool::Kind kind = Pool::Kind::Max;
  Pair size{1, 1}, stride{1, 1}, before{0, 0}, after{0, 0};
  mnn::PadRule rule = mnn::PadRule::Explicit;
  bool round_up = false;
  bool counts_padding = false;
};

struct PoolPlan {
  Pool pool;
  Pair output_size{};
};

/// `image` is N,C,H,W.
PoolGeometry pool_geometry(const mnn::Pool& parameters, const Shape& image);
PoolPlan plan_pool(const PoolGeometry& geometry, const Shape& image);
/// A max pool's window that holds no pixel reads the nearest one, as MNN's does.
ValueId apply_pool(GraphBuilder& graph, ValueId image, const PoolPlan& plan);

}  // namespace runner::from_mnn
