#include <algorithm>

#include "core/base/arithmetic.h"
#include "ops/lowering/gemm/occupancy.h"
#include "ops/lowering/gemm/plain_costs.h"

namespace runner {
namespace {

using namespace plain;

/// Rows and columns of a thread's part of the tile, or threads of a workgroup.
struct ThreadExtent {
  Index m, n;
};

constexpr ThreadExtent kParts[] = {{2, 4}, {4, 4}, {4, 8}, {8, 4}, {7, 8}, {8, 8}};
constexpr ThreadExtent kSplits[] = {{1, 1},  {1, 2},  {2, 1},  {2, 2},  {1, 4},   {4, 1}, {2, 4}, {4, 2},
                                    {1, 8},  {4, 4},  {2, 8},  {8, 2},  {8, 4},   {4, 8}, {8, 8}, {4, 16},
                                    {16, 4}, {16, 8}, {8, 16}, {32, 4}, {16, 16}, {32, 8}};
constexpr Index kFewestThreads = 32, kMostThreads = 512, kMostStagingLoads = 8;

Arithmetic arithmetic_of(ProductKernel kernel) {
  if (kernel == ProductKernel::Halves) return {.vector = 8, .products = 8, .widenings = 8};
  return {.vector = kernel == ProductKernel::Dot ? 16 : 4};
}

/// A CPU driver's compiler takes the square of a loop body's length.
bool compiles_quickly(const Tiling& tiling, const Arithmetic& arithmetic) {
  const Index sums = tiling.m * tiling.n / (tiling.split_m * tiling.split_n);
  return sums * arithmetic.products <= 128 && loads(tiling, arithmetic) <= 8 && tiling.split_k <= 8;
}

/// Fills in what follows from the tiling's shape. False if it doesn't fit the device.
bool complete(Tiling& tiling, const Arithmetic& arithmetic, const ProductSize& size, const Capabilities& device) {
  const Index width = tiling.k / arithmetic.vector, limit = device.max_shared_bytes / 16;
  const bool staged = tiling.slabs > 0;
  if (tiling.threads % width != 0 || (width > 1 && tiling.k >= 2 * round_up(size.depth, arithmetic.vector)) ||
      (staged && loads(tiling, arithmetic) > kMostStagingLoads) ||
      (device.software && !compiles_quickly(tiling, arithmetic)) ||
      registers(tiling, arithmetic) > most_registers(tiling.threads)) {
    return false;
  }
  const Index rows = tiling.m / tiling.split_m, row_items = tiling.n / tiling.split_n / 4;
  const Index meeting = tiling.split_k > 1 ? tiling.split_m * tiling.n / 4 * (tiling.split_k | 1) : 0;
  const auto suits_a_pass = [&](Index count) {
    return rows % count == 0 && count * meeting <= limit && count * row_items <= 8 * tiling.split_k;
  };
  tiling.pass_size = rows;
  while (tiling.pass_size > 1 && !suits_a_pass(tiling.pass_size)) --tiling.pass_size;
  tiling.shared_vectors =
      std::max({Index{1}, tiling.pass_size * meeting, staged ? (tiling.m + tiling.n) * (width + 1) : 0});
  if (tiling.shared_vectors > limit) return false;
  tiling.cycles = estimate_plain_cycles(tiling, arithmetic, size, device);
  return true;
}

/// The ways to step through the depth, for one arrangement of threads.
void add_steps(std::vector<Tiling>& tilings, Tiling tiling, const Arithmetic& arithmetic, const ProductSize& size,
               const Capabilities& device) {
  const Index most_unrolled = device.software ? 1 : 16 / arithmetic.products;
  const auto add = [&](Index slabs, Index rounds) {
    tiling.slabs = slabs;
    tiling.k = arithmetic.vector * tiling.split_k * rounds;
    tiling.prefetch = std::min(rounds, most_unrolled);
    if (complete(tiling, arithmetic, size, device)) tilings.push_back(tiling);
  };
  add(0, 1);
  for (const Index rounds : {1, 2, 4, 8}) add(1, rounds);
}

}  // namespace

std::vector<Tiling> plain_tilings(ProductKernel kernel, const ProductSize& size, const Capabilities& device) {
  std::vector<Tiling> tilings;
  for (const ThreadExtent& part : kParts) {
    for (const ThreadExtent& split : kSplits) {
      Tiling tiling{.m = part.m * split.m, .n = part.n * split.n, .split_m = split.m, .split_n = split.n};
      if (tiling.m > std::max<Index>(2 * size.rows, 16) || tiling.n > std::max<Index>(2 * size.columns, 16)) continue;
      for (Index threads = std::max(kFewestThreads, split.m * split.n);
           threads <= std::min<Index>(kMostThreads, device.max_threads); threads *= 2) {
        tiling.threads = threads;
        tiling.split_k = threads / (split.m * split.n);
        if (tiling.split_k <= 64) add_steps(tilings, tiling, arithmetic_of(kernel), size, device);
      }
    }
  }
  return tilings;
}

}  // namespace runner
