#include <algorithm>
#include <cmath>

#include "ops/lowering/tiling.h"
#include "runtime/base/arithmetic.h"

namespace runner {
namespace {

constexpr Index kLanes = 32;
constexpr Index kFragment = 16;
constexpr Index kSliceBytes = 64;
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

Index loads_per_step(const Tiling& tiling) {
  if (tiling.slabs == 0) return (tiling.m / tiling.split_m + tiling.n / tiling.split_n) / 8;
  const Index lines = tiling.threads / kLanes * kFragment;
  return 2 * (divide_up(tiling.m, lines) + divide_up(tiling.n, lines));
}

Index registers(const Tiling& tiling, const ProductSize& size) {
  const Index part_m = tiling.m / tiling.split_m;
  const Index part_n = tiling.n / tiling.split_n;
  const Index fragments = tiling.slabs == 0 ? 0 : (part_m + part_n) / 2;
  const Index per_load = 4 * tiling.prefetch + (size.taps > 1 ? 2 : 1) + (size.gathers ? 4 : 0);
  return 22 + part_m * part_n / kLanes + fragments + loads_per_step(tiling) * per_load;
}

double estimate_cycles(const Tiling& tiling, const ProductSize& size, const Capabilities& device) {
  const auto real = [](Index value) { return static_cast<double>(value); };
  const Index tiles = size.groups * divide_up(size.rows, tiling.m) * divide_up(size.columns, tiling.n);
  const Index each = divide_up(tiles, device.compute_units);
  const Index resident = std::clamp<Index>(std::min(kRegisterFile / (tiling.threads * registers(tiling, size)), 10000 / tiling.shared_vectors), 1, std::min<Index>(each, 32));
  const double steps = real(divide_up(size.depth, tiling.k));
  const double step_bytes = real(tiling.k * size.element_bytes);
  const double unique = real(tiling.m + tiling.n) * step_bytes;
  const double read = real(tiling.m * tiling.split_n + tiling.n * tiling.split_m) * step_bytes;
  const double products = real(tiling.m * tiling.n) * step_bytes / 2700 * 4 / real(std::min<Index>(4, resident * tiling.threads / kLanes));
  const double near = tiling.slabs == 0 ? read / 52 : unique / 56 + read / 128;
  const double gathering = size.gathers ? real(tiling.m * tiling.k * (tiling.slabs == 0 ? tiling.split_n : 1)) / 10 : 0;
  const double step = std::max({products, near, unique / 36}) + gathering;
  const double finish = real(tiling.m * tiling.n) * (real(size.result_bytes) / 32 + real(tiling.split_k - 1) / 16) + real(tiling.threads) / 4;
  const double busy = real(each) * (steps * step + finish);
  const double waiting = real(divide_up(each, resident)) * (900 + finish + steps * (step / 2 + 700 / real(tiling.prefetch) + 100));
  return std::hypot(busy, waiting);
}

/// Fills in what follows from the tiling's shape. False if it doesn't fit the device.
bool complete(Tiling& tiling, const ProductSize& size, const Capabilities& device) {
  tiling.threads = tiling.split_m * tiling.split_n * tiling.split_k * kLanes;
  const Index limit = device.max_shared_bytes / 16;
  const Index slab = (tiling.m + tiling.n) * tiling.k * size.element_bytes / 16;
  const Index items = tiling.m * tiling.n * tiling.split_k / 4 / tiling.threads;
  tiling.pass_size = divide_up(items, divide_up(items, std::max<Index>(1, limit / tiling.threads)));
  tiling.shared_vectors = std::max(tiling.slabs * slab, tiling.split_k > 1 ? tiling.pass_size * tiling.threads : 1);
  if (tiling.threads > std::min<Index>(device.max_threads, 18 * kLanes) || tiling.shared_vectors > limit ||
      registers(tiling, size) > std::min<Index>(255, kRegisterFile / round_up(tiling.threads, 4 * kLanes))) {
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
    tiling.prefetch = std::min<Index>(steps, 4);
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
