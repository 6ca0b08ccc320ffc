#pragma once

#include <algorithm>

#include "core/base/arithmetic.h"
#include "ops/lowering/gemm/tiling.h"

// What the cost models share: how a product's workgroups fill the multiprocessors. Vulkan doesn't give their sizes.
namespace runner {

inline constexpr Index kRegisterFile = 65536;
inline constexpr Index kSharedVectors = 6400;  ///< Of 16 bytes.

inline double real(Index value) {
  return static_cast<double>(value);
}

/// That each thread of a workgroup can have.
inline Index most_registers(Index threads) {
  return std::min<Index>(255, kRegisterFile / threads);
}

/// The workgroups that the busiest multiprocessor runs.
inline Index tiles_for_a_unit(const Tiling& tiling, const ProductSize& size, const Capabilities& device) {
  return divide_up(size.groups * divide_up(size.rows, tiling.m) * divide_up(size.columns, tiling.n),
                   device.compute_units);
}

}  // namespace runner
