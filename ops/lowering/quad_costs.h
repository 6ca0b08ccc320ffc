#pragma once

#include "ops/lowering/tiling.h"

// What a tiling of shaders/include/product_quads.glsl costs.
namespace runner::quads {

inline constexpr Index kLanes = 32;
inline constexpr Index kFragment = 16;
inline constexpr Index kDeepestPrefetch = 4;
inline constexpr Index kRegisterFile = 65536;  ///< Of a multiprocessor.

/// Of one thread.
Index registers(const Tiling& tiling, const ProductSize& size);
double estimate_cycles(const Tiling& tiling, const ProductSize& size, const Capabilities& device);

}  // namespace runner::quads
