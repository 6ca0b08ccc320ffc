#pragma once

#include "ops/lowering/gemm/tiling.h"
#include "ops/lowering/quads.h"

// What a tiling of shaders/gemm/quads_loop.glsl asks of a thread.
namespace runner::quads {

inline constexpr Index kDeepestPrefetch = 4;

Index registers(const QuadTiling& tiling, const ProductSize& size, const Capabilities& device);

}  // namespace runner::quads
