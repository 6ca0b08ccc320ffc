#pragma once

#include "ops/lowering/quads.h"
#include "ops/lowering/tiling.h"

// What a tiling of shaders/include/product_quads.glsl costs.
namespace runner::quads {

inline constexpr Index kDeepestPrefetch = 4;

/// Of one thread.
Index registers(const Tiling& tiling, const ProductSize& size);
double estimate_cycles(const Tiling& tiling, const ProductSize& size, const Capabilities& device);

}  // namespace runner::quads
