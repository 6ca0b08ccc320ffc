#include "ops/lowering/gemm/quad_costs.h"

#include <algorithm>
#include <cmath>

#include "core/base/arithmetic.h"
#include "ops/lowering/gemm/occupancy.h"
#include "ops/lowering/weights.h"

namespace runner::quads {
namespace {

/// The rows that one lane loads from.
Index x_rows(const QuadTiling& tiling) {
  return tiling.x_staged ? divide_up(tiling.m * tiling.row_lanes, tiling.threads) : tiling.m / tiling.subgroups_m / 8;
}

/// What it loads of each in a step.
Index x_turns(const QuadTiling& tiling) {
  return tiling.x_staged ? tiling.k / tiling.slice * 4 / tiling.row_lanes : 1;
}

/// What it loads of a slice.
Index w_loads(const QuadTiling& tiling) {
  return 2 * divide_up(tiling.n / kFragment, tiling.w_staged ? tiling.threads / kLanes : tiling.subgroups_n);
}

Index slices(const QuadTiling& tiling) {
  return tiling.k / tiling.split_k / tiling.slice;
}

/// What one lane does in a step.
struct Step {
  double loads = 0;
  double direct_loads = 0;  ///< Those that it multiplies as they are. It stages the others.
  double gathers = 0;       ///< Those that take one element at a time.
  double byte_fills = 0;    ///< Those that it puts into a fragment a byte at a time.
  double moments = 0;       ///< Those whose elements it sums for a normalisation.
  double shared_reads = 0;
  double products = 0;
};

Step step_of(const QuadTiling& tiling, const ProductSize& size) {
  const double depth = real(slices(tiling)), x = real(x_rows(tiling) * x_turns(tiling)),
               w = real(w_loads(tiling)) * depth;
  const Index part_m = tiling.m / tiling.subgroups_m, part_n = tiling.n / tiling.subgroups_n;
  const double direct = (tiling.x_staged ? 0 : x) + (tiling.w_staged ? 0 : w);
  return {.loads = x + w,
          .direct_loads = direct,
          .gathers = size.gathers ? x : 0,
          .byte_fills = size.element_bytes == 1 ? direct : 0,
          .moments = size.normalises ? x : 0,
          .shared_reads = real(part_m + part_n) / 8 * depth - direct,
          .products = real(part_m * part_n) / 64 * depth};
}

/// How long a workgroup keeps its multiprocessor busy, when that holds `resident` of them.
double working_cycles(const QuadTiling& tiling, const Step& step, const ProductSize& size, Index resident,
                      const CostProfile& costs) {
  const bool staged = tiling.x_staged, split = tiling.split_k > 1, has_taps = size.taps > 1;
  const double subgroups = real(tiling.threads) / kLanes, results = real(tiling.m * tiling.n);
  const double step_bytes = real(tiling.k * size.element_bytes);

  const double products =
      results * step_bytes / costs.quad_product_rate / std::min(1.0, real(resident) * subgroups / 4);
  const double per_byte = step.direct_loads / (staged ? costs.quad_weight_rate : costs.quad_direct_rate) +
                          (step.loads - step.direct_loads) / costs.quad_staging_rate +
                          step.shared_reads / costs.quad_shared_rate;
  const double taps_factor = staged ? costs.quad_staged_taps_factor : costs.quad_taps_factor;
  const double near = per_byte * real(tiling.threads) * 16 * (has_taps ? taps_factor : 1);
  // Few weights stay in the multiprocessor's own cache.
  const double weight_bytes = real(size.columns) * real(size.depth * size.element_bytes);
  const double misses = weight_bytes / (weight_bytes + costs.quad_cached_bytes);
  const double far = step_bytes * (real(tiling.m) * (has_taps ? costs.quad_taps_reuse : 1) / costs.quad_row_cache_rate +
                                   real(tiling.n) * misses / costs.quad_cache_rate);
  const double shuffling = (step.gathers * costs.quad_gather_cycles + step.byte_fills * costs.quad_fill_cycles +
                            step.moments * costs.quad_moment_cycles) *
                           subgroups;
  const double looping = real(divide_up(size.depth, tiling.k)) * (std::hypot(products, near, far) + shuffling);

  const bool narrow = split || tiling.n / tiling.subgroups_n % 32 != 0;
  const double result_rate = (size.element_bytes == 1 ? costs.quad_byte_result_rate : costs.quad_result_rate) /
                             (narrow ? costs.quad_narrow_factor : 1);
  const double per_result = real(std::max<Index>(size.result_bytes, 1)) / result_rate +
                            (split ? real(tiling.split_k) / costs.quad_meeting_rate : 0);
  const double finishing = results * per_result + costs.quad_group_cycles;
  // A workgroup's subgroups all wait at its barriers, so only other workgroups can fill those gaps.
  return (looping + finishing) * (staged ? 1 + costs.quad_lockstep_factor / real(resident) : 1);
}

/// How long a workgroup would take with a multiprocessor to itself.
double waiting_cycles(const QuadTiling& tiling, const Step& step, const ProductSize& size, const CostProfile& costs) {
  const double steps = real(divide_up(size.depth, tiling.k)), ahead = real(tiling.steps_ahead);
  double per_step = (step.loads + 3 * step.gathers) * costs.quad_issue_delay + step.byte_fills * costs.quad_fill_delay +
                    step.moments * costs.quad_moment_delay + step.products * costs.quad_product_delay +
                    (tiling.x_staged ? costs.quad_barrier_delay : costs.quad_load_delay / ahead);
  // Staged moments are gathered between a load and the barrier, where the whole workgroup waits for them.
  if (tiling.x_staged && size.normalises) per_step += costs.quad_staged_moment_delay;
  if (tiling.stages_only_x()) per_step += costs.quad_weight_delay / real(tiling.w_halves_ahead);

  const Index items = tiling.m * tiling.n * tiling.split_k / 4 / tiling.threads;
  double finishing = real(items) / real(tiling.split_k) * costs.quad_item_delay;
  if (tiling.split_k > 1) finishing += real(divide_up(items, tiling.pass_items) - 1) * costs.quad_pass_delay;
  return costs.quad_start_delay + steps * per_step + finishing;
}

/// A network runs most pipelines once, so each of their instructions comes from memory, and shorter code starts sooner.
double fetching_cycles(const QuadTiling& tiling, const Step& step, const ProductSize& size, const CostProfile& costs) {
  const Index steps = divide_up(size.depth, tiling.k), ahead = tiling.steps_ahead;
  const Index unrolled = steps < 2 * ahead ? steps : 2 * ahead + steps % ahead;
  const double taps = size.taps > 1 ? real(x_rows(tiling) * x_turns(tiling)) : 0;
  const double per_step = step.loads * costs.quad_load_code + taps * costs.quad_tap_code +
                          step.gathers * costs.quad_gather_code + step.moments * costs.quad_moment_code +
                          step.products * costs.quad_product_code;
  const Index items = tiling.m * tiling.n / 4 / tiling.threads;
  return real(unrolled) * per_step + real(std::clamp<Index>(items, 1, 8)) * costs.quad_item_code;
}

}  // namespace

Index registers(const QuadTiling& tiling, const ProductSize& size, const Capabilities& device) {
  const Index part_m = tiling.m / tiling.subgroups_m;
  const Index part_n = tiling.n / tiling.subgroups_n;
  constexpr Index kMostForLeft = 40;  // Compilers read the rest just before they multiply it.
  const Index fragments =
      (tiling.x_staged ? std::min(part_m / 2, kMostForLeft) : 0) + (tiling.w_staged ? part_n / 2 : 0);
  const Index slots = tiling.x_staged ? slices(tiling) : tiling.steps_ahead;
  const Index x_slots = tiling.x_staged ? x_turns(tiling) : tiling.steps_ahead;
  const Index per_line = (size.taps > 1 ? 2 : 1) + (size.gathers ? 4 : 0);
  // Compilers start a step's loads of direct weights at once, beside those that were prefetched.
  const Index per_w_line = tiling.stages_only_x() ? 2 * (tiling.w_halves_ahead + slots) : 4 * slots + per_line;
  const Index copies = (device.family.fragment_copies - 1) * (part_m + part_n) / 2;
  const Index moments = size.normalises ? 3 : 0;
  return 22 + part_m * part_n / kLanes + fragments + copies + x_rows(tiling) * (4 * x_slots + per_line + moments) +
         w_loads(tiling) * per_w_line;
}

}  // namespace runner::quads

runner::GroupCost runner::QuadTiling::cost(const ProductSize& size, const Capabilities& device, Index each) const {
  const CostProfile& costs = *device.costs;
  const Index registers = quads::registers(*this, size, device);
  const Index room =
      std::min(device.family.unit_registers / (threads * registers), device.max_shared_bytes / 16 / shared_vectors);
  const Index resident = resident_groups(room, each);
  const quads::Step step = quads::step_of(*this, size);
  const double row_bytes =
      real(size.depth * size.element_bytes) / real(size.taps) + real(size.columns * size.result_bytes);
  const double spill_factor = x_staged ? costs.quad_spill_factor : costs.quad_direct_spill_factor;
  return {.resident = resident,
          .working = quads::working_cycles(*this, step, size, resident, costs),
          .waiting = quads::waiting_cycles(*this, step, size, costs),
          .traffic = real(size.groups) * row_bytes / costs.quad_memory_rate / real(device.compute_units),
          .overlap = costs.quad_overlap,
          .crowding = 1 + spill_factor * real(std::max<Index>(registers - 200, 0)) / 55,
          .fetching = quads::fetching_cycles(*this, step, size, costs)};
}
