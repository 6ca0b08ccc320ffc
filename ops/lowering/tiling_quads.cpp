#include <algorithm>
#include <cmath>

#include "ops/lowering/tiling.h"
#include "ops/lowering/weights.h"
#include "runtime/base/arithmetic.h"

namespace runner {
namespace {

constexpr Index kLanes = 32;
constexpr Index kFragment = 16;
constexpr Index kDeepestPrefetch = 4;
constexpr Index kRegisterFile = 65536;

/// Fragments of a subgroup's part of the tile, or subgroups of a workgroup.
struct Extent {
  Index m, n;
};

constexpr Extent kDirectParts[] = {{1, 1}, {1, 2}, {2, 1}, {2, 2}, {1, 3}, {1, 4}, {4, 1}, {3, 2},
                                   {2, 3}, {2, 4}, {4, 2}, {3, 3}, {4, 3}, {5, 2}, {3, 4}};
constexpr Extent kDirectSplits[] = {{1, 1}, {2, 1}, {4, 1}, {2, 2}, {1, 4}};
constexpr Extent kStagedParts[] = {{1, 2}, {2, 2}, {1, 4}, {2, 3}, {3, 2}, {2, 4},
                                   {4, 1}, {4, 2}, {3, 4}, {4, 3}, {4, 4}, {6, 2}};
constexpr Extent kStagedSplits[] = {{2, 1}, {1, 2}, {2, 2}, {4, 1}, {1, 4}, {4, 2}, {2, 4}, {8, 1}, {1, 8}};

bool stages_weights(const Tiling& tiling) {
  return tiling.slabs > 0 && !tiling.direct_weights;
}

// What one lane loads of a slice.
Index x_loads(const Tiling& tiling) {
  return 2 * divide_up(tiling.m / kFragment, tiling.slabs > 0 ? tiling.threads / kLanes : tiling.split_m);
}

Index w_loads(const Tiling& tiling) {
  return 2 * divide_up(tiling.n / kFragment, stages_weights(tiling) ? tiling.threads / kLanes : tiling.split_n);
}

Index slices(const Tiling& tiling, const ProductSize& size) {
  return tiling.k / tiling.split_k * size.element_bytes / kSliceBytes;
}

Index registers(const Tiling& tiling, const ProductSize& size) {
  const Index part_m = tiling.m / tiling.split_m;
  const Index part_n = tiling.n / tiling.split_n;
  const Index fragments = (tiling.slabs > 0 ? part_m / 2 : 0) + (stages_weights(tiling) ? part_n / 2 : 0);
  const Index slots = tiling.slabs > 0 ? slices(tiling, size) : tiling.prefetch;
  const Index per_line = (size.taps > 1 ? 2 : 1) + (size.gathers ? 4 : 0);
  // Compilers start a step's loads of direct weights at once, beside those that were prefetched.
  const Index per_w_line = tiling.direct_weights ? 2 * (tiling.prefetch + slots) : 4 * slots + per_line;
  return 22 + part_m * part_n / kLanes + fragments + x_loads(tiling) * (4 * slots + per_line) +
         w_loads(tiling) * per_w_line;
}

/// A multiprocessor's rates, in bytes a cycle, and its delays, in cycles. They are a least-squares fit to measured
/// tilings on Hopper, so they rank well without each being a true figure. `--tune` measures instead.
namespace fitted {
constexpr double kProductRate = 10700, kDirectRate = 121, kStagingRate = 47.8, kSharedRate = 309, kCacheRate = 114,
                 kMemoryRate = 55.5, kResultRate = 38.9, kMeetingRate = 3.51;
constexpr double kGatherCycles = 11.2, kThreadCycles = 0.0578, kGroupCycles = 7.89;
constexpr double kStartDelay = 44.8, kLoadDelay = 852, kIssueDelay = 17.1, kProductDelay = 0.128, kBarrierDelay = 373,
                 kItemDelay = 102, kPassDelay = 268, kStarvedDelay = 24.2;
constexpr double kTapsFactor = 1.32, kTapsReuse = 2.67, kNarrowFactor = 0.789, kSpillFactor = 0.139, kOverlap = 1.21;
constexpr double kLockstepFactor = 0.496, kWeightRate = 243, kStagedTapsFactor = 1.07, kFillCycles = 3.55,
                 kFillDelay = 4.71, kByteResultRate = 12.1, kWeightDelay = 322;
}  // namespace fitted

/// A product takes about the largest of three times: its work, its waiting, and its traffic to memory.
double estimate_cycles(const Tiling& tiling, const ProductSize& size, const Capabilities& device) {
  using namespace fitted;
  const auto real = [](Index value) { return static_cast<double>(value); };
  const bool direct = tiling.slabs == 0, split = tiling.split_k > 1, bytes = size.element_bytes == 1;
  const Index tiles = size.groups * divide_up(size.rows, tiling.m) * divide_up(size.columns, tiling.n);
  const Index each = divide_up(tiles, device.compute_units);
  const Index used_registers = registers(tiling, size);
  const Index room =
      std::min(kRegisterFile / (tiling.threads * used_registers), device.max_shared_bytes / 16 / tiling.shared_vectors);
  const Index resident = std::clamp<Index>(room, 1, std::min<Index>(each, 32));

  const Index part_m = tiling.m / tiling.split_m;
  const Index part_n = tiling.n / tiling.split_n;
  const double subgroups = real(tiling.threads) / kLanes;
  const double steps = real(divide_up(size.depth, tiling.k));
  const double depth = real(slices(tiling, size));
  const double loads = real(x_loads(tiling) + w_loads(tiling)) * depth;
  const double gathers = size.gathers ? real(x_loads(tiling)) * depth : 0;
  // What one lane loads in a step and multiplies as it is, and the fragments that it reads from shared memory.
  const double direct_loads = direct ? loads : tiling.direct_weights ? real(w_loads(tiling)) * depth : 0;
  const double shared_reads = real(part_m + part_n) / 8 * depth - direct_loads;
  const double byte_fills = bytes ? direct_loads : 0;
  const double results = real(tiling.m * tiling.n);
  const double step_bytes = real(tiling.k * size.element_bytes);

  const double products = results * step_bytes / kProductRate / std::min(1.0, real(resident) * subgroups / 4);
  const double near = (direct_loads / (direct ? kDirectRate : kWeightRate) + (loads - direct_loads) / kStagingRate +
                       shared_reads / kSharedRate) *
                      subgroups * 512 * (size.taps > 1 ? (direct ? kTapsFactor : kStagedTapsFactor) : 1);
  const double far = (real(tiling.m) * (size.taps > 1 ? kTapsReuse : 1) + real(tiling.n)) * step_bytes / kCacheRate;
  const double step =
      std::hypot(products, near, far) + (gathers * kGatherCycles + byte_fills * kFillCycles) * subgroups;
  const bool narrow = split || part_n % 32 != 0;
  const double finish = results * (real(std::max<Index>(size.result_bytes, 1)) /
                                       (bytes ? kByteResultRate : kResultRate) * (narrow ? kNarrowFactor : 1) +
                                   (split ? real(tiling.split_k) / kMeetingRate : 0)) +
                        real(tiling.threads) * kThreadCycles + kGroupCycles;
  // A workgroup's subgroups all wait at its barriers, so only other workgroups can fill those gaps.
  const double lockstep = direct ? 1 : 1 + kLockstepFactor / real(resident);
  const double working = real(each) * (steps * step + finish) * lockstep;

  const Index items = part_m * part_n / 4 / kLanes;
  const double starved = split ? 1 / real(tiling.prefetch) - 1 / std::min(steps, real(kDeepestPrefetch)) : 0;
  const double step_delay = (direct                  ? kLoadDelay
                             : tiling.direct_weights ? kWeightDelay
                                                     : 0) /
                                real(tiling.prefetch) +
                            starved * kStarvedDelay + (loads + 3 * gathers) * kIssueDelay + byte_fills * kFillDelay +
                            real(part_m * part_n) / 64 * depth * kProductDelay + (direct ? 0 : kBarrierDelay);
  const double finish_delay = real(items) / real(tiling.split_k) * kItemDelay +
                              (split ? real(divide_up(items, tiling.pass_size) - 1) * kPassDelay : 0);
  const double waiting = real(divide_up(each, resident)) * (kStartDelay + steps * step_delay + finish_delay);
  const double traffic =
      real(size.groups * size.rows) *
      (real(size.depth * size.element_bytes) / real(size.taps) + real(size.columns * size.result_bytes)) / kMemoryRate /
      real(device.compute_units);

  const double crowding = 1 + kSpillFactor * real(std::max<Index>(used_registers - 200, 0)) / 55;
  return crowding * std::pow(std::pow(working, kOverlap) + std::pow(waiting, kOverlap) + std::pow(traffic, kOverlap),
                             1 / kOverlap);
}

/// Fills in what follows from the tiling's shape. False if it doesn't fit the device.
bool complete(Tiling& tiling, const ProductSize& size, const Capabilities& device) {
  tiling.threads = tiling.split_m * tiling.split_n * tiling.split_k * kLanes;
  const Index limit = device.max_shared_bytes / 16;
  const Index slab = (tiling.m + (tiling.direct_weights ? 0 : tiling.n)) * tiling.k * size.element_bytes / 16;
  const Index items = tiling.m * tiling.n * tiling.split_k / 4 / tiling.threads;
  tiling.pass_size = divide_up(items, divide_up(items, std::max<Index>(1, limit / tiling.threads)));
  tiling.shared_vectors = tiling.slabs > 0     ? tiling.slabs * slab + kFragment
                          : tiling.split_k > 1 ? tiling.pass_size * tiling.threads
                                               : 1;
  // Workgroups of 12 subgroups measured as if they had the registers of 16.
  if (tiling.threads > std::min<Index>(device.max_threads, 18 * kLanes) || tiling.shared_vectors > limit ||
      registers(tiling, size) > std::min<Index>(255, kRegisterFile / round_up(tiling.threads, 8 * kLanes))) {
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
    tiling.prefetch = std::min(steps, kDeepestPrefetch);
    while (tiling.prefetch > 0 && !complete(tiling, size, device)) --tiling.prefetch;
    if (tiling.prefetch > 0) tilings.push_back(tiling);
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

}  // namespace runner
