#include "ops/lowering/windows/patch_tiling.h"

#include <algorithm>

#include "core/base/format.h"
#include "ops/lowering/gemm/occupancy.h"
#include "ops/lowering/quads.h"

namespace runner {
namespace {

using quads::kFragment;

/// The input pixels that a tile reads, as rows and columns.
Pair patch_size(const PatchTiling& tiling, const Window& window) {
  return {
      (tiling.rows() - 1) * window.stride[0] + window.size[0],
      round_up((kFragment - 1) * window.stride[1] + (window.size[1] - 1) * window.dilation[1] + 1, window.stride[1])};
}

Index patch_bytes(const PatchTiling& tiling, const Window& window) {
  const auto [rows, columns] = patch_size(tiling, window);
  return rows * columns * (2 * tiling.slab_chunks + 1) * 16;
}

/// The vectors that one thread loads of a slab.
Index slab_loads(const PatchTiling& tiling, const Window& window) {
  const auto [rows, columns] = patch_size(tiling, window);
  return divide_up(rows * columns * 2 * tiling.slab_chunks, tiling.threads());
}

Index rows_read(const PatchTiling& tiling, const Window& window) {
  return (tiling.part_m - 1) * window.stride[0] + window.size[0];
}

Index patch_registers(const PatchTiling& tiling, const Window& window, const Capabilities& device) {
  const Index loading = 2 * slab_loads(tiling, window);
  const Index multiplying = 4 * device.family.fragment_copies * rows_read(tiling, window);
  return 20 + 8 * tiling.part_m * tiling.part_n + 4 * window.size[0] * tiling.part_n + std::max(loading, multiplying);
}

bool fits(const PatchTiling& tiling, const PatchProblem& problem, const Capabilities& device) {
  const bool is_used = tiling.part_n % problem.run() == 0 && tiling.blocks() <= problem.blocks() &&
                       tiling.blocks() >= std::min<Index>(problem.blocks(), 4) - 1 &&
                       tiling.slab_chunks <= problem.chunks() &&
                       tiling.slab_chunks * 2 >= std::min<Index>(problem.chunks(), 4) / problem.window.stride[0];
  return is_used && tiling.threads() <= device.max_threads &&
         patch_bytes(tiling, problem.window) <= quads::free_shared_bytes(device, tiling.threads()) &&
         patch_registers(tiling, problem.window, device) <= most_registers(tiling.threads(), device);
}

}  // namespace

double estimate_cycles(const PatchTiling& tiling, const PatchProblem& problem, const Capabilities& device) {
  const CostProfile& costs = *device.costs;
  const Window& window = problem.window;
  const Index each = divide_up(tiling.groups(problem), device.compute_units), threads = tiling.threads();
  const Index registers = patch_registers(tiling, window, device);
  const Index room = std::min(device.family.unit_registers / (threads * registers),
                              device.max_shared_bytes / patch_bytes(tiling, window));
  const double steps = real(problem.chunks() * window.size[1]),
               slabs = real(divide_up(problem.chunks(), tiling.slab_chunks));

  // Of one subgroup.
  const double step = real(tiling.part_n * window.size[0]) *
                      (real(tiling.part_m) * costs.patch_product_cycles + costs.patch_weight_cycles);
  const double working = steps * step + slabs * real(slab_loads(tiling, window)) * costs.patch_load_cycles +
                         real(tiling.part_m * tiling.part_n) * costs.patch_result_cycles;
  const double waiting = costs.patch_start_delay + working * costs.patch_lone_factor + steps * costs.patch_step_delay +
                         slabs * costs.patch_slab_delay;
  const double crowding = 1 + costs.patch_spill_factor * real(std::max<Index>(registers - 128, 0)) / 128;
  return crowding * (real(each * threads / quads::kLanes) * working +
                     real(divide_up(each, resident_groups(room, each))) * waiting);
}

Index PatchProblem::blocks() const {
  return divide_up(columns, kFragment);
}

Index PatchProblem::chunks() const {
  return divide_up(channels, kFragment);
}

std::string PatchProblem::name() const {
  return format("patches {}x{}x{} {} to {} by {}x{} stride {}x{} dilation {}x{}", images, height, width, channels,
                columns, window.size[0], window.size[1], window.stride[0], window.stride[1], window.dilation[0],
                window.dilation[1]);
}

Index PatchTiling::threads() const {
  return subgroups_m * subgroups_n * quads::kLanes;
}

Index PatchTiling::groups(const PatchProblem& problem) const {
  const Index spacing = problem.window.dilation[0];
  return problem.images * divide_up(problem.height, rows() * spacing) * spacing * divide_up(problem.width, kFragment) *
         divide_up(problem.blocks(), blocks());
}

std::string PatchTiling::name() const {
  return format("{}x{}x{}/{}x{}", rows() * kFragment, blocks() * kFragment, slab_chunks * kFragment, subgroups_m,
                subgroups_n);
}

std::vector<PatchTiling> patch_tilings(const PatchProblem& problem, const Capabilities& device) {
  constexpr Pair kParts[] = {{2, 1}, {4, 1}, {8, 1}, {2, 2}, {3, 2}, {4, 2}, {5, 2}, {7, 2},
                             {8, 2}, {2, 3}, {4, 3}, {2, 4}, {4, 4}, {2, 5}, {3, 5}};
  constexpr Pair kSubgroups[] = {{1, 2}, {2, 1}, {2, 2}, {4, 1}, {1, 3}, {1, 4}, {4, 2}, {2, 4}, {1, 5}};
  std::vector<std::pair<double, PatchTiling>> ranked;
  for (const auto& [part_m, part_n] : kParts) {
    for (const auto& [subgroups_m, subgroups_n] : kSubgroups) {
      for (const Index slab_chunks : {1, 2, 4}) {
        const PatchTiling tiling{part_m, part_n, subgroups_m, subgroups_n, slab_chunks};
        if (fits(tiling, problem, device)) ranked.emplace_back(estimate_cycles(tiling, problem, device), tiling);
      }
    }
  }
  std::ranges::stable_sort(ranked, {}, [](const auto& entry) { return entry.first; });
  std::vector<PatchTiling> tilings;
  tilings.reserve(ranked.size());
  for (const auto& [cycles, tiling] : ranked) tilings.push_back(tiling);
  return tilings;
}

}  // namespace runner
