#include <algorithm>
#include <cmath>

#include "ops/lowering/tiling.h"
#include "runtime/base/arithmetic.h"

namespace runner {
namespace {

constexpr Index kLanes = 32;
constexpr Index kFragment = 16;
constexpr Index kSliceBytes = 64;
constexpr Index kDeepestPrefetch = 4;
constexpr Index kRegisterFile = 65536;

/// Fragments of a subgroup's part of the tile, or subgroups of a workgroup.
struct Extent {
  Index m, n;
};

constexpr Extent kDirectParts[] = {{1, 1}, {1, 2}, {2, 1}, {2, 2}, {1, 3}, {1, 4}, {4, 1}, {3, 2},
                                   {2, 3}, {2, 4}, {4, 2}, {3, 3}, {4, 3}, {5, 2}, {3, 4}};
constexpr Extent kDirectSplits[] = {{1, 1}, {2, 1}, {4, 1}, {2, 2}, {1, 4}};
constexpr Extent kStagedParts[] = {{1, 2}, {2, 2}, {1, 4}, {2, 3}, {2, 4}, {4, 2}, {3, 4}, {4, 3}, {4, 4}};
constexpr Extent kStagedSplits[] = {{2, 1}, {1, 2}, {2, 2}, {4, 1}, {1, 4}, {4, 2}, {2, 4}, {8, 1}};

/// What one lane loads in a step, from the tile's `lines` rows or columns.
Index lane_loads(const Tiling& tiling, Index lines, Index split) {
  return 2 * divide_up(lines / kFragment, tiling.slabs == 0 ? split : tiling.threads / kLanes);
}

Index lane_loads(const Tiling& tiling) {
  return lane_loads(tiling, tiling.m, tiling.split_m) + lane_loads(tiling, tiling.n, tiling.split_n);
}

Index registers(const Tiling& tiling, const ProductSize& size) {
  const Index part_m = tiling.m / tiling.split_m;
  const Index part_n = tiling.n / tiling.split_n;
  const Index fragments = tiling.slabs == 0 ? 0 : (part_m + part_n) / 2;
  const Index per_load = 4 * tiling.prefetch + (size.taps > 1 ? 2 : 1) + (size.gathers ? 4 : 0);
  return 22 + part_m * part_n / kLanes + fragments + lane_loads(tiling) * per_load;
}

/// A multiprocessor's rates, in bytes a cycle, and its delays, in cycles. They are a least-squares fit to measured
/// tilings on Hopper, so they rank well without each being a true figure. `--tune` measures instead.
namespace fitted {
constexpr double kProductRate = 2700, kDirectRate = 97.8, kStagingRate = 64, kSharedRate = 130, kCacheRate = 96.6,
                 kMemoryRate = 35.7, kResultRate = 37.3, kMeetingRate = 10.4;
constexpr double kGatherCycles = 10.3, kThreadCycles = 0.268, kGroupCycles = 15.6;
constexpr double kStartDelay = 234, kLoadDelay = 179, kIssueDelay = 21.3, kProductDelay = 1.98, kBarrierDelay = 22.4,
                 kItemDelay = 133, kPassDelay = 705, kStarvedDelay = 148;
constexpr double kTapsFactor = 1.33, kTapsReuse = 0.792, kNarrowFactor = 1.31, kSpillFactor = 0.102, kOverlap = 1.44;
}  // namespace fitted

/// A product takes about the largest of three times: its work, its waiting, and its traffic to memory.
double estimate_cycles(const Tiling& tiling, const ProductSize& size, const Capabilities& device) {
  using namespace fitted;
  const auto real = [](Index value) { return static_cast<double>(value); };
  const bool direct = tiling.slabs == 0;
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
  const double loads = real(lane_loads(tiling));
  const double gathers = size.gathers ? real(lane_loads(tiling, tiling.m, tiling.split_m)) : 0;
  const double results = real(tiling.m * tiling.n);
  const double step_bytes = real(tiling.k * size.element_bytes);

  const double products = results * step_bytes / kProductRate / std::min(1.0, real(resident) * subgroups / 4);
  const double read = real((part_m + part_n) * kSliceBytes) * subgroups;
  const double near = (direct ? read / kDirectRate : loads * subgroups * 512 / kStagingRate + read / kSharedRate) *
                      (size.taps > 1 ? kTapsFactor : 1);
  const double far = (real(tiling.m) * (size.taps > 1 ? kTapsReuse : 1) + real(tiling.n)) * step_bytes / kCacheRate;
  const double step = std::hypot(products, near, far) + gathers * subgroups * kGatherCycles;
  const bool narrow = tiling.split_k > 1 || part_n % 32 != 0;
  const double finish =
      results * (real(std::max<Index>(size.result_bytes, 1)) / kResultRate * (narrow ? kNarrowFactor : 1) +
                 (tiling.split_k > 1 ? real(tiling.split_k) / kMeetingRate : 0)) +
      real(tiling.threads) * kThreadCycles + kGroupCycles;
  const double working = real(each) * (steps * step + finish);

  const bool split = tiling.split_k > 1;
  const Index items = part_m * part_n / 4 / kLanes;
  const double starved = split ? 1 / real(tiling.prefetch) - 1 / std::min(steps, real(kDeepestPrefetch)) : 0;
  const double step_delay = kLoadDelay / real(tiling.prefetch) + starved * kStarvedDelay +
                            (loads + 3 * gathers) * kIssueDelay + real(part_m * part_n) / 64 * kProductDelay +
                            (direct ? 0 : kBarrierDelay);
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
  const Index slab = (tiling.m + tiling.n) * tiling.k * size.element_bytes / 16;
  const Index items = tiling.m * tiling.n * tiling.split_k / 4 / tiling.threads;
  tiling.pass_size = divide_up(items, divide_up(items, std::max<Index>(1, limit / tiling.threads)));
  tiling.shared_vectors = std::max(tiling.slabs * slab, tiling.split_k > 1 ? tiling.pass_size * tiling.threads : 1);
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
  tiling.k = kSliceBytes / size.element_bytes;
  tiling.slabs = std::min<Index>(divide_up(size.depth, tiling.k), 2);
  for (tiling.prefetch = 1; tiling.prefetch <= tiling.slabs; ++tiling.prefetch) {
    if (complete(tiling, size, device)) tilings.push_back(tiling);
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
