#include <algorithm>

#include "core/base/arithmetic.h"
#include "core/base/format.h"
#include "ops/lowering/gemm/occupancy.h"
#include "ops/lowering/gemm/tiling.h"

namespace runner {
namespace {

/// The vectors that a thread loads in a step.
Index staging_loads(const MatrixTiling& tiling, const ProductSize& size) {
  const Index width = tiling.k * size.element_bytes / 16;
  return divide_up(tiling.m * width, tiling.threads) + divide_up(tiling.n * width, tiling.threads);
}

Index thread_registers(const MatrixTiling& tiling, const ProductSize& size, const Capabilities& device) {
  const Index part_m = tiling.m / tiling.subgroups_m, part_n = tiling.n / tiling.subgroups_n;
  const Index operands = part_n * tiling.fragment.k * size.element_bytes / 4 * device.family.fragment_copies;
  return 40 + (part_m * part_n + operands) / device.subgroup_size + staging_loads(tiling, size) * 6;
}

/// Of a multiprocessor's busiest unit.
double step_cycles(const MatrixTiling& tiling, const ProductSize& size, const CostProfile& costs) {
  const double line_bytes = real(tiling.k * size.element_bytes), slab_bytes = real(tiling.m + tiling.n) * line_bytes;
  const double fragment_bytes = real(tiling.m * tiling.subgroups_n + tiling.n * tiling.subgroups_m) * line_bytes;
  const double products = real(tiling.m * tiling.n) * line_bytes / costs.matrix_product_rate;
  const double gathering = size.gathers ? real(tiling.m * tiling.k) / costs.matrix_gather_rate : 0;
  return gathering + std::max({products, (2 * slab_bytes + fragment_bytes) / costs.matrix_shared_bytes_per_cycle,
                               slab_bytes / costs.matrix_cache_bytes_per_cycle});
}

/// Fills in what follows from a matrix tiling's shape. False if the kernel can't run it well.
bool complete(MatrixTiling& tiling, const ProductSize& size, const Capabilities& device) {
  const FragmentSize& fragment = tiling.fragment;
  const Index width = tiling.k * size.element_bytes / 16;
  tiling.threads = tiling.subgroups_m * tiling.subgroups_n * tiling.split_k * device.subgroup_size;
  if (tiling.k % (tiling.split_k * fragment.k) != 0 || width == 0 || tiling.threads % width != 0) return false;

  const Index slab = (tiling.m + tiling.n) * (width + 1);
  const Index limit = device.max_shared_bytes / 16;
  tiling.slabs = size.depth > tiling.k && 2 * slab <= limit ? 2 : 1;
  const Index fragment_rows = tiling.m / tiling.subgroups_m / fragment.m;
  const Index staged = tiling.split_k * tiling.subgroups_m * fragment.m * (tiling.n / 4 + 2);
  const Index items = tiling.subgroups_m * fragment.m * tiling.n / 4 / tiling.threads;
  tiling.pass_fragments = fragment_rows * staged <= limit && fragment_rows * items <= 4 ? fragment_rows : 1;
  tiling.shared_vectors = std::max(tiling.slabs * slab, tiling.pass_fragments * staged);

  // A CPU driver emulates each product in straight code, and its compiler takes the square of that code's length.
  const Index step_products =
      fragment_rows * (tiling.n / tiling.subgroups_n / fragment.n) * (tiling.k / tiling.split_k / fragment.k);
  const bool suits = device.software ? step_products <= 2 && staging_loads(tiling, size) <= (size.gathers ? 2 : 4)
                                     : tiling.k >= 32 || size.depth <= 16;
  return suits && thread_registers(tiling, size, device) <= most_registers(tiling.threads, device) &&
         tiling.threads <= device.max_threads && tiling.shared_vectors <= limit;
}

/// A workgroup's shape: fragments for each subgroup, and how many subgroups, along the rows and the columns.
struct Arrangement {
  Index part_m, part_n, subgroups_m, subgroups_n;
};

constexpr Arrangement kMatrixArrangements[] = {
    {1, 1, 1, 1}, {2, 1, 1, 1}, {1, 2, 1, 1}, {2, 2, 1, 1}, {1, 1, 2, 2}, {1, 1, 4, 1}, {2, 1, 2, 1},
    {1, 2, 4, 1}, {2, 2, 2, 1}, {2, 2, 1, 2}, {1, 2, 2, 2}, {2, 2, 2, 2}, {2, 1, 4, 1}, {2, 2, 4, 1},
    {2, 3, 4, 1}, {2, 3, 2, 2}, {2, 2, 4, 2}, {2, 2, 2, 4}, {2, 4, 4, 1}, {2, 4, 2, 2}, {2, 3, 4, 2},
    {2, 4, 4, 2}, {4, 4, 2, 2}, {4, 4, 4, 1}, {4, 4, 2, 4}, {4, 4, 4, 2}};

MatrixTiling arranged(const Arrangement& way, const FragmentSize& fragment, Index k, Index split_k) {
  return {{way.part_m * way.subgroups_m * fragment.m, way.part_n * way.subgroups_n * fragment.n, k, split_k},
          fragment,
          way.subgroups_m,
          way.subgroups_n};
}

}  // namespace

std::string MatrixTiling::name() const {
  return format("{}x{}x{}/{}x{}x{}/1", m, n, k, subgroups_m, subgroups_n, split_k);
}

GroupCost MatrixTiling::cost(const ProductSize& size, const Capabilities& device, Index each) const {
  const Index room = std::min(device.family.unit_registers / (threads * thread_registers(*this, size, device)),
                              kSharedVectors / shared_vectors);
  const CostProfile& costs = *device.costs;
  const double steps = real(divide_up(size.depth, k)), step = step_cycles(*this, size, costs);
  const double finish = real(m * n * (split_k + 1)) / costs.matrix_result_rate;
  return {.resident = std::clamp<Index>(room, 1, each),
          .working = steps * step + finish,
          .waiting = 2 * costs.matrix_memory_latency + finish +
                     (steps - 1) * std::max(costs.matrix_memory_latency, costs.matrix_step_delay + step)};
}

bool MatrixTiling::can_replay(const ProductSize& /*size*/, const Capabilities& /*device*/) const {
  return split_k == 1 && m * n <= kMostReplayedSums * threads;
}

void MatrixTiling::set(Launch& launch) const {
  launch.set("FRAGMENT_M", fragment.m).set("FRAGMENT_N", fragment.n).set("FRAGMENT_K", fragment.k);
  launch.set("SUBGROUPS_M", subgroups_m).set("SUBGROUPS_N", subgroups_n);
  launch.set("SLABS", slabs).set("PASS_FRAGMENTS", pass_fragments);
}

std::vector<Tiling> matrix_tilings(const ProductSize& size, const Capabilities& device, const FragmentSize& fragment) {
  std::vector<Tiling> tilings;
  const Index shortest = std::max<Index>(fragment.k, 16 / size.element_bytes);
  for (const Arrangement& way : kMatrixArrangements) {
    for (Index k = shortest; k <= (device.software ? 4 : 32) * shortest && (k == shortest || k < 2 * size.depth);
         k *= 2) {
      for (Index split_k = 1; split_k * way.subgroups_m * way.subgroups_n <= 16; split_k *= 2) {
        MatrixTiling tiling = arranged(way, fragment, k, split_k);
        if (complete(tiling, size, device)) tilings.emplace_back(tiling);
      }
    }
  }
  return tilings;
}

}  // namespace runner
