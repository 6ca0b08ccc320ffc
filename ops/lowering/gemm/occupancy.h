#pragma once

#include <algorithm>
#include <cmath>

#include "core/base/arithmetic.h"
#include "ops/lowering/gemm/tiling.h"

// What the cost models share: how a product's workgroups fill the multiprocessors. Vulkan doesn't give their sizes.
namespace runner {

inline constexpr Index kSharedVectors = 6400;  ///< Of 16 bytes.

inline double real(Index value) {
  return static_cast<double>(value);
}

/// A kernel that replays shares holds each sum twice.
inline constexpr Index kMostReplayedSums = 32;

/// That each thread of a workgroup can have.
inline Index most_registers(Index threads, const Capabilities& device) {
  constexpr Index kSmallestTiling = 80;  // Some tiling must remain, even if it spills.
  const GpuFamily& family = device.family;
  const Index share = std::max(family.subgroup_registers / std::max(device.subgroup_size, 1), kSmallestTiling);
  return std::min({family.thread_registers, share, family.unit_registers / threads});
}

/// How many of a multiprocessor's `each` workgroups run at once, if it has `room` for that many.
inline Index resident_groups(Index room, Index each) {
  return std::clamp<Index>(room, 1, std::min<Index>(each, 32));
}

inline const TileShape& shape_of(const Tiling& tiling) {
  return *std::visit([](const TileShape& shape) { return &shape; }, tiling);
}

/// The workgroups that the busiest multiprocessor runs.
inline Index tiles_for_a_unit(const TileShape& tile, const ProductSize& size, const Capabilities& device) {
  return divide_up(size.company * size.groups * divide_up(size.rows, tile.m) * divide_up(size.columns, tile.n),
                   device.compute_units);
}

/// A product takes about the largest of three times: its work, its waiting, and its traffic to memory.
inline double estimate_cycles(const Tiling& tiling, const ProductSize& size, const Capabilities& device) {
  const Index each = tiles_for_a_unit(shape_of(tiling), size, device);
  const GroupCost cost = std::visit([&](const auto& own) { return own.cost(size, device, each); }, tiling);
  const double powers = std::pow(real(each) * cost.working, cost.overlap) +
                        std::pow(real(divide_up(each, cost.resident)) * cost.waiting, cost.overlap) +
                        std::pow(real(size.rows) * cost.traffic, cost.overlap);
  return cost.crowding * std::pow(powers, 1 / cost.overlap) + cost.fetching;
}

}  // namespace runner
