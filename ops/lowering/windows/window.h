#pragma once

#include "ops/lowering/lowering.h"

namespace runner {

/// N,C,H,W as kernels see it, and as images lie in memory.
inline const Order kChannelsLast{0, 2, 3, 1};

/// Sets what shaders/windows/window.glsl declares. Both views end in (image, y, x, channel).
void set_window(Launch& launch, const Window& window, bool transposed, const View& x, const View& y);

/// One weight for each tap and channel. `w` is (tap y, tap x, channel), and the rest are channels last.
void add_depthwise(Lowering& lowering, const Convolution& convolution, const View& x, View w, const Result& result);

/// Whether the node is a 1x1 convolution of floats, with one group and no gate.
bool is_pointwise(const Graph& graph, const Node& node);

}  // namespace runner
