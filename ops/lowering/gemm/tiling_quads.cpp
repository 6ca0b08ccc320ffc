#include <algorithm>

#include "core/base/arithmetic.h"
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
constexpr Extent kStagedParts[] = {{1, 2}, {2, 2}, {1, 4}, {2, 3}, {3, 2}, {2, 4},
                                   {4, 1}, {4, 2}, {3, 4}, {4, 3}, {4, 4}, {6, 2}};
constexpr Extent kStagedSplits[] = {{2, 1}, {1, 2}, {2, 2}, {4, 1}, {1, 4}, {4, 2}, {2, 4}, {8, 1}, {1, 8}};

/// Fills in what follows from the tiling's shape. False if it doesn't fit the device.
bool complete(Tiling& tiling, const ProductSize& size, const Capabilities& device) {
  tiling.threads = tiling.split_m * tiling.split_n * tiling.split_k * kLanes;
  const Index limit = device.max_shared_bytes / 16;
  const Index slab = (tiling.m + (tiling.direct_weights ? 0 : tiling.n)) * tiling.k * size.element_bytes / 16;
  const Index items = tiling.m * tiling.n * tiling.split_k / 4 / tiling.threads;
  tiling.pass_size = divide_up(items, divide_up(items, std::max<Index>(1, limit / tiling.threads)));
  const Index meeting = tiling.split_k > 1 ? tiling.pass_size * tiling.threads : 1;
  tiling.shared_vectors = tiling.slabs > 0 ? tiling.slabs * slab + kFragment : meeting;  // Each staged line is padded.
  // Workgroups of 12 subgroups measured as if they had the registers of 16.
  if (tiling.threads > std::min<Index>(device.max_threads, 18 * kLanes) || tiling.shared_vectors > limit ||
      registers(tiling, size) > most_registers(round_up(tiling.threads, 8 * kLanes))) {
    return false;
  }
  tiling.cycles = estimate_cycles(tiling, size, device);
  return true;
}

Tiling shaped(const Extent& part, const Extent& split) {
  return {.m = part.m * split.m * kFragment, .n = part.n * split.n * kFragment, .split_m = split.m, .split_n = split.n};
}

bool is_oversized(const Tiling& tiling, const ProductSize& size) {
  return tiling.m >= 2 * round_up(size.rows, kFragment) || tiling.n >= 2 * round_up(size.columns, kFragment);
}

void add_direct(std::vector<Tiling>& tilings, Tiling tiling, const ProductSize& size, const Capabilities& device) {
  const Index slice = kSliceBytes / size.element_bytes;
  tiling.slabs = 0;
  for (const Index split_k : {1, 2, 3, 4, 6, 8, 9, 12, 16, 18}) {
    tiling.split_k = split_k;
    tiling.k = slice * split_k;
    const Index steps = divide_up(size.depth, tiling.k);
    if (split_k > 1 && (split_k - 1) * steps * slice >= size.depth) continue;  // Fewer subgroups take as many steps.
    for (tiling.prefetch = 1; tiling.prefetch <= std::min(steps, kDeepestPrefetch); ++tiling.prefetch) {
      if (!complete(tiling, size, device)) break;
      tilings.push_back(tiling);
    }
  }
}

void add_staged(std::vector<Tiling>& tilings, Tiling tiling, const ProductSize& size, const Capabilities& device) {
  const Index slice = kSliceBytes / size.element_bytes;
  for (Index slices = 1; slices <= kDeepestPrefetch && slices <= divide_up(size.depth, slice); ++slices) {
    tiling.k = slices * slice;
    tiling.slabs = std::min<Index>(divide_up(size.depth, tiling.k), 2);
    const auto add = [&](bool direct_weights, Index prefetch) {
      tiling.direct_weights = direct_weights;
      tiling.prefetch = prefetch;
      if (complete(tiling, size, device)) tilings.push_back(tiling);
    };
    // Where weights can be direct, staging them pays only if several subgroups would each load them.
    if (!size.w_fragments || tiling.split_m > 1) add(false, 1);
    if (size.w_fragments) add(true, 1);
    if (size.w_fragments) add(true, 2 * slices);
  }
}

/// The shares of the depth must meet in one pass, beside the tensor between the two layers.
bool suits_a_pair(const Tiling& tiling, const ProductSize& size, const Capabilities& device) {
  const Index sum_vectors = tiling.m * tiling.n * tiling.split_k / 4, middle_vectors = tiling.m * (tiling.n / 8 | 4);
  const bool fits = tiling.split_k > 1 && (sum_vectors + middle_vectors) * 16 <= device.max_shared_bytes;
  // The second layer takes registers that the cost model doesn't see. So prefetching is free, and a large workgroup
  // would need a multiprocessor to itself.
  return fits && (tiling.prefetch > 1 || size.depth <= tiling.k) && tiling.threads <= 8 * kLanes;
}

}  // namespace

std::vector<Tiling> quad_tilings(const ProductSize& size, const Capabilities& device) {
  std::vector<Tiling> tilings;
  for (const Extent& part : kDirectParts) {
    for (const Extent& split : kDirectSplits) {
      if (!is_oversized(shaped(part, split), size)) add_direct(tilings, shaped(part, split), size, device);
    }
  }
  for (const Extent& part : kStagedParts) {
    for (const Extent& split : kStagedSplits) {
      if (!is_oversized(shaped(part, split), size)) add_staged(tilings, shaped(part, split), size, device);
    }
  }
  return tilings;
}

std::vector<Tiling> pair_tilings(const ProductSize& size, const Capabilities& device) {
  std::vector<Tiling> tilings;
  const Index blocks = size.columns / kFragment;
  for (const Extent& part : kPairParts) {
    if (blocks % part.n == 0) add_direct(tilings, shaped(part, {1, blocks / part.n}), size, device);
  }
  std::erase_if(tilings, [&](const Tiling& tiling) { return !suits_a_pair(tiling, size, device); });
  return tilings;
}

}  // namespace runner
