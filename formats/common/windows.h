#pragma once

#include "core/builder/builder.h"

namespace runner {

struct ConvolutionPlan {
  Convolution convolution;
  Pair output_size{};
  Shape weight_shape;
};

/// The pixels from a window's first tap to its last.
Index span_of(const Window& window, int axis);
/// One past the last pixel that any window reads.
Index window_end(const Window& window, Pair output_size, int axis);

/// Every window of an image, as [N, C, kh, kw, oh, ow].
ValueId unfold(GraphBuilder& graph, ValueId image, const Window& window, Pair output_size, double padding);
/// The reverse: adds up columns [N, C * kh * kw, windows] into an image of this size.
ValueId fold_columns(GraphBuilder& graph, ValueId columns, const Window& window, Pair windows, Pair size);
/// Where in its plane each window's maximum lies.
ValueId maximum_positions(GraphBuilder& graph, ValueId image, const Window& window, Pair output_size);

}  // namespace runner
