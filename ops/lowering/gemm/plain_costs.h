#pragma once

#include "ops/lowering/gemm/tiling.h"

// What a tiling of shaders/gemm/product_plain.glsl costs.
namespace runner::plain {

/// How a kernel multiplies two vectors of 16 bytes.
struct Arithmetic {
  Index vector = 4;     ///< Elements in each.
  Index products = 4;   ///< Instructions for the two,
  Index widenings = 0;  ///< and to prepare each.
};

/// The vectors that one thread loads from memory in a step.
Index loads(const Tiling& tiling, const Arithmetic& arithmetic);
/// Of one thread.
Index registers(const Tiling& tiling, const Arithmetic& arithmetic);
double estimate_plain_cycles(const Tiling& tiling, const Arithmetic& arithmetic, const ProductSize& size,
                             const Capabilities& device);

}  // namespace runner::plain
