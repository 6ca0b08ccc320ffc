#pragma once

#include "ops/lowering/lowering.h"

namespace runner {

/// N,C,H,W as kernels see it, and as images lie in memory.
inline const Order kChannelsLast{0, 2, 3, 1};

/// Sets what shaders/include/window.glsl declares. Both views end in (image, y, x, channel).
void set_window(Launch& launch, const Window& window, bool transposed, const View& x, const View& y);

/// One weight for each tap and channel. `w` is (tap y, tap x, channel), and the rest are channels last.
void add_depthwise(Lowering& lowering, const Convolution& convolution, const View& x, View w, const Result& result);

}  // namespace runner
