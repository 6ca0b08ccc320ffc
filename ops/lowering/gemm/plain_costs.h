#pragma once

#include "ops/lowering/gemm/tiling.h"

// What a tiling of shaders/gemm/plain.glsl asks of a thread.
namespace runner::plain {

/// The vectors that it loads from memory in a step.
Index loads(const PlainTiling& tiling);
Index registers(const PlainTiling& tiling);

}  // namespace runner::plain
