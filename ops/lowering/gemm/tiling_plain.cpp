#include <algorithm>

#include "core/base/arithmetic.h"
#include "core/base/format.h"
#include "ops/lowering/gemm/occupancy.h"
#include "ops/lowering/gemm/plain_costs.h"

namespace runner {
namespace {

using Arithmetic = PlainTiling::Arithmetic;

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
bool compiles_quickly(const PlainTiling& tiling) {
  const Index products = tiling.thread_rows * tiling.thread_columns * tiling.arithmetic.products;
  return products <= 128 && plain::loads(tiling) <= 8 && tiling.split_k <= 8;
}

/// Fills in what follows from the tiling's shape. False if it doesn't fit the device.
bool complete(PlainTiling& tiling, const Capabilities& device) {
  const Index width = tiling.k / tiling.arithmetic.vector, limit = device.max_shared_bytes / 16;
  if (tiling.threads % width != 0 || (tiling.staged && plain::loads(tiling) > kMostStagingLoads) ||
      (device.software && !compiles_quickly(tiling)) ||
      plain::registers(tiling) > most_registers(tiling.threads, device)) {
    return false;
  }
  const Index odd_pitch = tiling.split_k | 1;
  const Index meeting = tiling.split_k > 1 ? tiling.threads_m() * tiling.n / 4 * odd_pitch : 0;
  const auto suits_a_pass = [&](Index rows) {
    return tiling.thread_rows % rows == 0 && rows * meeting <= limit &&
           rows * tiling.thread_columns / 4 <= 8 * tiling.split_k;
  };
  tiling.pass_rows = tiling.thread_rows;
  while (tiling.pass_rows > 1 && !suits_a_pass(tiling.pass_rows)) --tiling.pass_rows;
  tiling.shared_vectors =
      std::max({Index{1}, tiling.pass_rows * meeting, tiling.staged ? (tiling.m + tiling.n) * (width + 1) : 0});
  return tiling.shared_vectors <= limit;
}

PlainTiling arranged(ProductKernel kernel, const ThreadExtent& part, const ThreadExtent& split) {
  return {{.m = part.m * split.m, .n = part.n * split.n, .threads = split.m * split.n},
          arithmetic_of(kernel),
          part.m,
          part.n};
}

void set_rounds(PlainTiling& tiling, Index rounds, const Capabilities& device) {
  tiling.k = tiling.arithmetic.vector * tiling.split_k * rounds;
  tiling.unrolled_rounds = std::min(rounds, device.software ? 1 : 16 / tiling.arithmetic.products);
}

/// The ways to step through the depth, for one arrangement of threads.
void add_steps(std::vector<Tiling>& tilings, PlainTiling tiling, const ProductSize& size, const Capabilities& device) {
  const Index vector = tiling.arithmetic.vector;
  const auto add = [&](bool staged, Index rounds) {
    tiling.staged = staged;
    set_rounds(tiling, rounds, device);
    const bool too_deep = tiling.k > vector && tiling.k >= 2 * round_up(size.depth, vector);
    if (!too_deep && complete(tiling, device)) tilings.emplace_back(tiling);
  };
  add(false, 1);
  for (const Index rounds : {1, 2, 4, 8}) add(true, rounds);
}

}  // namespace

std::string PlainTiling::name() const {
  return format("{}x{}x{}/{}x{}x{}/{}{}", m, n, k, threads_m(), threads_n(), split_k, unrolled_rounds,
                staged ? "" : "d");
}

bool PlainTiling::can_replay(const ProductSize& size, const Capabilities& /*device*/) const {
  return staged && split_k == 1 && thread_rows * thread_columns <= kMostReplayedSums / (size.gathers ? 2 : 1);
}

void PlainTiling::set(Launch& launch) const {
  launch.set("THREAD_ROWS", thread_rows).set("ROW_ITEMS", thread_columns / 4).set("PASS_ROWS", pass_rows);
  launch.set("STAGED", staged).set("UNROLLED_ROUNDS", unrolled_rounds);
}

std::vector<Tiling> plain_tilings(ProductKernel kernel, const ProductSize& size, const Capabilities& device) {
  std::vector<Tiling> tilings;
  for (const ThreadExtent& part : kParts) {
    for (const ThreadExtent& split : kSplits) {
      PlainTiling tiling = arranged(kernel, part, split);
      tiling.fewest_rows = tiling.m > 16 ? divide_up(tiling.m, 2) : 1;
      if (size.rows < tiling.fewest_rows || tiling.n > std::max<Index>(2 * size.columns, 16)) continue;
      for (Index threads = std::max(kFewestThreads, split.m * split.n);
           threads <= std::min<Index>(kMostThreads, device.max_threads); threads *= 2) {
        tiling.threads = threads;
        tiling.split_k = threads / (split.m * split.n);
        if (tiling.split_k <= 64) add_steps(tilings, tiling, size, device);
      }
    }
  }
  return tilings;
}

}  // namespace runner
