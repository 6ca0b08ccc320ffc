#pragma once

#include "ops/lowering/lowering.h"

namespace runner {

/// Adds shaders/windows/depthwise_patches.comp if it suits the layer, and says whether it did.
/// The views are those of `add_depthwise`.
bool add_depthwise_patches(Lowering& lowering, const Convolution& convolution, const View& x, const View& w,
                           const Result& result);

}  // namespace runner
