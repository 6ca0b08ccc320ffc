#include <algorithm>

#include "core/base/arithmetic.h"
#include "core/base/format.h"
#include "ops/lowering/gemm/occupancy.h"
#include "ops/lowering/gemm/quad_costs.h"
#include "ops/lowering/weights.h"

namespace runner {
namespace {

using namespace quads;

/// Fragments of a subgroup's part of the tile, or subgroups of a workgroup.
struct Extent {
  Index m, n;
};

constexpr Extent kDirectParts[] = {{1, 1}, {1, 2}, {2, 1}, {2, 2}, {1, 3}, {1, 4}, {4, 1}, {3, 2},
                                   {2, 3}, {2, 4}, {4, 2}, {3, 3}, {4, 3}, {5, 2}, {3, 4}};
constexpr Extent kDirectSplits[] = {{1, 1}, {2, 1}, {4, 1}, {2, 2}, {1, 4}};
constexpr Extent kPairParts[] = {{1, 1}, {1, 2}, {2, 1}, {2, 2}};
constexpr Extent kStagedParts[] = {{1, 2}, {2, 2}, {1, 4}, {2, 3}, {3, 1}, {3, 2}, {2, 4}, {4, 1},
                                   {4, 2}, {3, 4}, {4, 3}, {4, 4}, {5, 2}, {6, 2}, {7, 2}};
constexpr Extent kStagedSplits[] = {{2, 1}, {1, 2}, {2, 2}, {4, 1}, {1, 4}, {1, 6},
                                    {4, 2}, {2, 4}, {8, 1}, {1, 8}, {1, 12}};

/// Fills in what follows from the tiling's shape. False if it doesn't fit the device.
bool complete(QuadTiling& tiling, const ProductSize& size, const Capabilities& device) {
  tiling.threads = tiling.subgroups_m * tiling.subgroups_n * tiling.split_k * kLanes;
  tiling.slice = kSliceBytes / size.element_bytes;
  const Index moment_vectors = size.normalises ? tiling.split_k * tiling.m / 2 : 0;
  const Index limit = free_shared_bytes(device, tiling.threads) / 16 - moment_vectors;
  const Index items = tiling.m * tiling.n * tiling.split_k / 4 / tiling.threads;
  tiling.pass_items = divide_up(items, divide_up(items, std::max<Index>(1, limit / tiling.threads)));
  tiling.shared_vectors = tiling.split_k > 1 ? tiling.pass_items * tiling.threads : 1;
  if (tiling.x_staged) {
    const Index step_vectors = tiling.k * size.element_bytes / 16;
    const Index slab = (tiling.m + (tiling.w_staged ? tiling.n : 0)) / kFragment * step_vectors;
    tiling.pitch = (size.depth > tiling.k ? 2 : 1) * slab + 1;
    tiling.row_lanes = step_vectors % 8 == 0 ? 8 : 4;
    tiling.shared_vectors = std::max(tiling.shared_vectors, kFragment * tiling.pitch);
  }
  // A deep prefetch that nearly fills the registers often spills.
  const Index needed = registers(tiling, size, device) * (tiling.steps_ahead > 1 ? 9 : 8) / 8;
  // Workgroups of 12 subgroups measured as if they had the registers of 16.
  return tiling.threads <= std::min<Index>(device.max_threads, 18 * kLanes) && tiling.shared_vectors <= limit &&
         needed <= most_registers(round_up(tiling.threads, 8 * kLanes), device);
}

QuadTiling shaped(const Extent& part, const Extent& split) {
  return {{.m = part.m * split.m * kFragment, .n = part.n * split.n * kFragment}, split.m, split.n};
}

/// None if half of it would be empty.
std::optional<QuadTiling> shaped_within(const Extent& part, const Extent& split, const ProductSize& size) {
  QuadTiling tiling = shaped(part, split);
  tiling.fewest_rows = tiling.m / (2 * kFragment) * kFragment + 1;
  if (size.rows < tiling.fewest_rows || tiling.n >= 2 * round_up(size.columns, kFragment)) return std::nullopt;
  return tiling;
}

void add_direct(std::vector<Tiling>& tilings, QuadTiling tiling, const ProductSize& size, const Capabilities& device) {
  const Index slice = kSliceBytes / size.element_bytes;
  for (const Index split_k : {1, 2, 3, 4, 6, 8, 9, 12, 16, 18}) {
    tiling.split_k = split_k;
    tiling.k = slice * split_k;
    const Index steps = divide_up(size.depth, tiling.k);
    if (split_k > 1 && (split_k - 1) * steps * slice >= size.depth) continue;  // Fewer subgroups take as many steps.
    for (tiling.steps_ahead = 1; tiling.steps_ahead <= std::min(steps, kDeepestPrefetch); ++tiling.steps_ahead) {
      if (!complete(tiling, size, device)) break;
      tilings.emplace_back(tiling);
    }
  }
}

void add_staged(std::vector<Tiling>& tilings, QuadTiling tiling, const ProductSize& size, const Capabilities& device) {
  const Index slice = kSliceBytes / size.element_bytes;
  tiling.x_staged = true;
  for (Index slices = 1; slices <= kDeepestPrefetch && slices <= divide_up(size.depth, slice); ++slices) {
    const auto add = [&](bool w_staged, Index w_halves_ahead, Index split_k = 1) {
      tiling.split_k = split_k;
      tiling.k = split_k * slices * slice;
      tiling.w_staged = w_staged;
      tiling.w_halves_ahead = w_halves_ahead;
      if (complete(tiling, size, device)) tilings.emplace_back(tiling);
    };
    // Where weights can be direct, staging them pays only if several subgroups would each load them.
    if (!size.w_fragments || tiling.subgroups_m > 1) add(true, 1);
    if (!size.w_fragments) continue;
    add(false, 1);
    if (slices > 1) add(false, 2);
    add(false, 2 * slices);
    if (slices != 2 || size.depth < 8 * slice) continue;
    add(false, 4, 2);
    // A row's moments are gathered in two parts at most.
    if (!size.normalises && size.depth >= 16 * slice) add(false, 4, 4);
  }
}

/// The shares of the depth must meet in one pass, beside the tensor between the two layers.
bool suits_a_pair(const QuadTiling& tiling, const ProductSize& size, const Capabilities& device) {
  constexpr Index kHalfTheBanks = 4;  // As in shaders/blocks/product_pair.comp.
  const Index sum_vectors = tiling.m * tiling.n * tiling.split_k / 4;
  const Index middle_vectors = tiling.m * (tiling.n / 8 | kHalfTheBanks);
  const bool fits =
      tiling.split_k > 1 && (sum_vectors + middle_vectors) * 16 <= free_shared_bytes(device, tiling.threads);
  // The second layer takes registers that the cost model doesn't see. So prefetching is free, and a large workgroup
  // would need a multiprocessor to itself.
  return fits && (tiling.steps_ahead > 1 || size.depth <= tiling.k) && tiling.threads <= 8 * kLanes;
}

}  // namespace

std::string QuadTiling::name() const {
  const std::string loads = stages_only_x() ? format("{}w", w_halves_ahead)
                            : x_staged      ? "1"
                                            : format("{}d", steps_ahead);
  return format("{}x{}x{}/{}x{}x{}/{}", m, n, k, subgroups_m, subgroups_n, split_k, loads);
}

bool QuadTiling::can_replay(const ProductSize& size, const Capabilities& device) const {
  const Index sums = m * n / threads;
  const bool is_short = size.gathers ? steps_ahead == 1 && sums <= kMostReplayedSums / 2 : sums <= kMostReplayedSums;
  return !x_staged && split_k == 1 && is_short &&
         registers(*this, size, device) + sums <= std::min<Index>(200, most_registers(threads, device));
}

void QuadTiling::set(Launch& launch) const {
  launch.set("SUBGROUPS_M", subgroups_m).set("SUBGROUPS_N", subgroups_n).set("PASS_ITEMS", pass_items);
  launch.set("STAGED", x_staged).set("W_STAGED", w_staged).set("PITCH", pitch);
  launch.set("STEPS_AHEAD", steps_ahead).set("W_HALVES_AHEAD", w_halves_ahead);
}

std::vector<Tiling> quad_tilings(const ProductSize& size, const Capabilities& device) {
  std::vector<Tiling> tilings;
  for (const Extent& part : kDirectParts) {
    for (const Extent& split : kDirectSplits) {
      if (const auto tiling = shaped_within(part, split, size)) add_direct(tilings, *tiling, size, device);
    }
  }
  for (const Extent& part : kStagedParts) {
    for (const Extent& split : kStagedSplits) {
      if (const auto tiling = shaped_within(part, split, size)) add_staged(tilings, *tiling, size, device);
    }
  }
  return tilings;
}

Tiling replaying_pair_tiling(const ProductSize& size, const Capabilities& device) {
  QuadTiling tiling = shaped({1, 2}, {1, size.columns / (2 * kFragment)});
  tiling.k = kSliceBytes / size.element_bytes;
  tiling.steps_ahead = size.gathers ? 1 : 2;
  complete(tiling, size, device);
  tiling.shared_vectors = tiling.pass_items * tiling.threads;  // A pair's sums meet there even with one share.
  return tiling;
}

std::vector<Tiling> pair_tilings(const ProductSize& size, const Capabilities& device) {
  std::vector<Tiling> tilings;
  const Index blocks = size.columns / kFragment;
  for (const Extent& part : kPairParts) {
    if (blocks % part.n == 0) add_direct(tilings, shaped(part, {1, blocks / part.n}), size, device);
  }
  std::erase_if(tilings,
                [&](const Tiling& tiling) { return !suits_a_pair(std::get<QuadTiling>(tiling), size, device); });
  // The cost model doesn't see the second layer, whose columns the threads take in turns.
  const auto wastes_a_turn = [&](const Tiling& tiling) {
    const Index threads = shape_of(tiling).threads;
    return size.next_columns > threads && size.next_columns % threads != 0;
  };
  if (!std::ranges::all_of(tilings, wastes_a_turn)) std::erase_if(tilings, wastes_a_turn);
  return tilings;
}

}  // namespace runner
