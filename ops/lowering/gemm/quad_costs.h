#pragma once

#include "ops/lowering/gemm/tiling.h"
#include "ops/lowering/quads.h"

// What a tiling of shaders/gemm/product_quads.glsl costs.
namespace runner::quads {

inline constexpr Index kDeepestPrefetch = 4;

/// Of one thread.
Index registers(const Tiling& tiling, const ProductSize& size);
double estimate_cycles(const Tiling& tiling, const ProductSize& size, const Capabilities& device);

}  // namespace runner::quads
