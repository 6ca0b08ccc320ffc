#include <algorithm>
#include <cmath>

#include "core/base/arithmetic.h"
#include "ops/lowering/gemm/occupancy.h"
#include "ops/lowering/gemm/tiling.h"

namespace runner {
namespace {

/// What one workgroup asks of a multiprocessor.
struct Load {
  double step_cycles = 0;  ///< Of its busiest unit.
  double step_delay = 0;   ///< What a step takes even with the multiprocessor to itself.
  Index registers = 0;     ///< For each thread.
};

constexpr double kMemoryLatency = 800;
constexpr double kSharedBytesPerCycle = 128;
constexpr double kCacheBytesPerCycle = 48;

double estimate_matrix_cycles(const ProductSize& size, const Capabilities& device, const Tiling& tiling,
                              const Load& load) {
  const Index each = tiles_for_a_unit(tiling, size, device);
  const Index resident = std::clamp<Index>(
      std::min(kRegisterFile / (tiling.threads * load.registers), kSharedVectors / tiling.shared_vectors), 1, each);
  const auto steps = static_cast<double>(divide_up(size.depth, tiling.k));
  const auto finish = static_cast<double>(tiling.m * tiling.n * (tiling.split_k + 1)) / 16;
  const double busy = static_cast<double>(each) * (steps * load.step_cycles + finish);
  const double waiting =
      static_cast<double>(divide_up(each, resident)) * (2 * kMemoryLatency + finish + (steps - 1) * load.step_delay);
  return std::hypot(busy, waiting);
}

double slab_bytes(const Tiling& tiling, Index element_bytes) {
  return static_cast<double>((tiling.m + tiling.n) * tiling.k * element_bytes);
}

bool fits(const Tiling& tiling, const Capabilities& device) {
  return tiling.threads <= device.max_threads && tiling.shared_vectors * 16 <= device.max_shared_bytes;
}

/// Fills in what follows from a matrix tiling's shape. False if the kernel can't run it well.
bool complete(Tiling& tiling, const ProductSize& size, const Capabilities& device, const FragmentSize& fragment) {
  const Index width = tiling.k * size.element_bytes / 16;
  tiling.threads = tiling.split_m * tiling.split_n * tiling.split_k * device.subgroup_size;
  if (tiling.k % (tiling.split_k * fragment.k) != 0 || width == 0 || tiling.threads % width != 0) return false;

  const Index steps = divide_up(size.depth, tiling.k);
  const Index slab = (tiling.m + tiling.n) * (width + 1);
  const Index limit = device.max_shared_bytes / 16;
  tiling.slabs = steps > 1 && 2 * slab <= limit ? 2 : 1;
  const Index fragment_rows = tiling.m / tiling.split_m / fragment.m;
  const Index staged = tiling.split_k * tiling.split_m * fragment.m * (tiling.n / 4 + 2);
  const Index items = tiling.split_m * fragment.m * tiling.n / 4 / tiling.threads;
  tiling.pass_size = fragment_rows * staged <= limit && fragment_rows * items <= 4 ? fragment_rows : 1;
  tiling.shared_vectors = std::max(tiling.slabs * slab, tiling.pass_size * staged);

  const Index part_m = tiling.m / tiling.split_m;
  const Index part_n = tiling.n / tiling.split_n;
  const Index loads = divide_up(tiling.m * width, tiling.threads) + divide_up(tiling.n * width, tiling.threads);
  // A CPU driver emulates each product in straight code, and its compiler takes the square of that code's length.
  const Index step_products = part_m / fragment.m * (part_n / fragment.n) * (tiling.k / tiling.split_k / fragment.k);
  if (device.software && (step_products > 2 || loads > (size.gathers ? 2 : 4))) return false;
  Load load{.registers = 40 + part_m * part_n / device.subgroup_size + part_n / 4 + loads * 6};
  if ((!device.software && tiling.k < 32 && size.depth > 16) || load.registers > most_registers(tiling.threads))
    return false;

  const double bytes = slab_bytes(tiling, size.element_bytes);
  const auto fragment_bytes =
      static_cast<double>((part_m + part_n) * tiling.split_m * tiling.split_n * tiling.k * size.element_bytes);
  const double products = static_cast<double>(tiling.m * tiling.n * tiling.k * size.element_bytes) / 2700;
  const double gathering = size.gathers ? static_cast<double>(tiling.m * tiling.k) / 6 : 0;
  load.step_cycles =
      std::max({products, (2 * bytes + fragment_bytes) / kSharedBytesPerCycle, bytes / kCacheBytesPerCycle}) +
      gathering;
  load.step_delay = std::max(kMemoryLatency, 150 + load.step_cycles);
  tiling.cycles = estimate_matrix_cycles(size, device, tiling, load);
  return fits(tiling, device);
}

/// A workgroup's shape: fragments for each subgroup, and how many subgroups, along the rows and the columns.
struct Arrangement {
  Index part_m, part_n, split_m, split_n;
};

constexpr Arrangement kMatrixArrangements[] = {
    {1, 1, 1, 1}, {2, 1, 1, 1}, {1, 2, 1, 1}, {2, 2, 1, 1}, {1, 1, 2, 2}, {1, 1, 4, 1}, {2, 1, 2, 1},
    {1, 2, 4, 1}, {2, 2, 2, 1}, {2, 2, 1, 2}, {1, 2, 2, 2}, {2, 2, 2, 2}, {2, 1, 4, 1}, {2, 2, 4, 1},
    {2, 3, 4, 1}, {2, 3, 2, 2}, {2, 2, 4, 2}, {2, 2, 2, 4}, {2, 4, 4, 1}, {2, 4, 2, 2}, {2, 3, 4, 2},
    {2, 4, 4, 2}, {4, 4, 2, 2}, {4, 4, 4, 1}, {4, 4, 2, 4}, {4, 4, 4, 2}};

}  // namespace

std::vector<Tiling> matrix_tilings(const ProductSize& size, const Capabilities& device, const FragmentSize& fragment) {
  std::vector<Tiling> tilings;
  const Index shortest = std::max<Index>(fragment.k, 16 / size.element_bytes);
  for (const auto& [part_m, part_n, split_m, split_n] : kMatrixArrangements) {
    for (Index k = shortest; k <= (device.software ? 4 : 32) * shortest && (k == shortest || k < 2 * size.depth);
         k *= 2) {
      for (Index split_k = 1; split_k * split_m * split_n <= 16; split_k *= 2) {
        Tiling tiling{part_m * split_m * fragment.m, part_n * split_n * fragment.n, k, split_m, split_n, split_k};
        if (complete(tiling, size, device, fragment)) tilings.push_back(tiling);
      }
    }
  }
  return tilings;
}

}  // namespace runner
