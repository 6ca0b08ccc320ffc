#include "ops/lowering/gemm/plain_costs.h"

#include <algorithm>
#include <cmath>

#include "core/base/arithmetic.h"
#include "ops/lowering/gemm/occupancy.h"

namespace runner::plain {
namespace {

constexpr Index kAssumedLanes = 32, kResidentThreads = 2048;

/// What one subgroup does in a step.
struct Step {
  double rounds = 1;  ///< In each, a thread multiplies one vector of each of its rows and columns.
  double round_instructions = 0;
  double loads = 0, load_instructions = 0;
  double cache_cycles = 0;  ///< Of the first-level cache, which is also the shared memory.

  double instructions() const { return rounds * round_instructions + load_instructions; }
};

Step step_of(const PlainTiling& tiling, const ProductSize& size, const CostProfile& costs) {
  const PlainTiling::Arithmetic& arithmetic = tiling.arithmetic;
  const bool staged = tiling.staged;
  const Index width = tiling.k / arithmetic.vector;
  const double rows = real(tiling.thread_rows), columns = real(tiling.thread_columns), all = real(loads(tiling));
  const double x_loads = staged ? real(divide_up(tiling.m * width, tiling.threads)) : rows;
  const double per_x_load = size.gathers    ? costs.plain_gather_cycles * real(arithmetic.vector)
                            : size.taps > 1 ? costs.plain_tap_cycles
                                            : 0;
  Step step{.rounds = real(width / tiling.split_k),
            .round_instructions = rows * columns * real(arithmetic.products) * costs.plain_product_cycles +
                                  (rows + columns) * (real(arithmetic.widenings) * costs.plain_widening_cycles +
                                                      (staged ? costs.plain_read_cycles : 0)),
            .loads = all,
            .load_instructions = all * costs.plain_load_cycles + x_loads * per_x_load + costs.plain_step_cycles};

  // A subgroup's lanes share rows and columns, and a load costs by the distinct cache lines that it touches.
  const Index lanes_apart = staged ? kAssumedLanes : std::max<Index>(kAssumedLanes / tiling.split_k, 1);
  const double across = real(std::min(lanes_apart, tiling.threads_n())), down = real(lanes_apart) / across;
  const double gathering = size.gathers ? costs.plain_gathered_lines_factor : 1;
  if (staged) {
    const double lines = real(kAssumedLanes / std::min<Index>(width, 8));
    step.cache_cycles = all * (costs.plain_staging_cycles + lines * costs.plain_line_cycles * gathering) +
                        step.rounds * ((rows + columns) * costs.plain_shared_cycles +
                                       (rows * down + columns * across) * costs.plain_spread_cycles);
  } else {
    const double lines = real(divide_up(std::min(tiling.split_k, kAssumedLanes), 8));
    step.cache_cycles = all * costs.plain_direct_cycles +
                        (rows * down * gathering + columns * across) * lines * costs.plain_line_cycles;
  }
  return step;
}

/// How long a workgroup keeps its multiprocessor busy, when that holds `resident` of them.
double working_cycles(const PlainTiling& tiling, const Step& step, const ProductSize& size, Index resident,
                      const CostProfile& costs) {
  const double subgroups = real(tiling.threads) / kAssumedLanes, running = real(resident) * subgroups;
  const double issuing =
      step.instructions() * subgroups / std::min(4.0, running) * (1 + costs.plain_few_subgroups_factor * 4 / running);
  const double lines = real(tiling.m) * (size.taps > 1 ? costs.plain_taps_reuse : 1) + real(tiling.n);
  const double far = lines * real(tiling.k * size.element_bytes) /
                     (tiling.staged ? costs.plain_cache_rate : costs.plain_direct_cache_rate);
  const double looping =
      real(divide_up(size.depth, tiling.k)) * std::hypot(issuing, step.cache_cycles * subgroups, far);

  const Index stored_together = tiling.split_k > 1 ? tiling.n / 4 : tiling.threads_n();
  const double per_result =
      real(size.result_bytes) * (costs.plain_result_cycles + costs.plain_scatter_cycles / real(stored_together)) +
      (tiling.split_k > 1 ? real(tiling.split_k) * costs.plain_meeting_cycles : 0);
  const double finishing = real(tiling.m * tiling.n) * per_result + real(tiling.threads) * costs.plain_thread_cycles;
  return (looping + finishing) * (tiling.staged ? 1 + costs.plain_lockstep_factor / real(resident) : 1);
}

/// How long a workgroup would take with a multiprocessor to itself.
double waiting_cycles(const PlainTiling& tiling, const Step& step, const ProductSize& size, const CostProfile& costs) {
  const double unrolled = real(tiling.unrolled_rounds), issuing = step.instructions() * costs.plain_issue_delay;
  const double staging = costs.plain_barrier_delay + step.rounds / unrolled * costs.plain_read_delay +
                         step.loads * costs.plain_staged_load_delay;
  const double per_step = issuing + (tiling.staged ? staging : costs.plain_load_delay);
  const Index items = divide_up(tiling.pass_rows * tiling.thread_columns / 4, tiling.split_k);
  const double per_pass = costs.plain_pass_delay +
                          real(items) * (costs.plain_item_delay + real(tiling.split_k - 1) * costs.plain_share_delay);
  return costs.plain_start_delay + real(divide_up(size.depth, tiling.k)) * per_step +
         real(tiling.thread_rows / tiling.pass_rows) * per_pass;
}

}  // namespace

Index loads(const PlainTiling& tiling) {
  if (!tiling.staged) return tiling.thread_rows + tiling.thread_columns;
  const Index width = tiling.k / tiling.arithmetic.vector;
  return divide_up(tiling.m * width, tiling.threads) + divide_up(tiling.n * width, tiling.threads);
}

Index registers(const PlainTiling& tiling) {
  const Index lines = tiling.thread_rows + tiling.thread_columns;
  const Index operands = tiling.staged ? 4 * lines + 5 * loads(tiling) : 5 * lines;
  return 28 + tiling.thread_rows * tiling.thread_columns + operands + tiling.arithmetic.widenings;
}

}  // namespace runner::plain

runner::GroupCost runner::PlainTiling::cost(const ProductSize& size, const Capabilities& device, Index each) const {
  const CostProfile& costs = *device.costs;
  const Index registers = plain::registers(*this);
  const Index room = std::min({device.family.unit_registers / (threads * registers), kSharedVectors / shared_vectors,
                               plain::kResidentThreads / threads});
  const Index resident = resident_groups(room, each);
  const plain::Step step = plain::step_of(*this, size, costs);
  return {.resident = resident,
          .working = plain::working_cycles(*this, step, size, resident, costs),
          .waiting = plain::waiting_cycles(*this, step, size, costs),
          .overlap = costs.plain_overlap,
          .crowding = 1 + costs.plain_spill_factor * real(std::max<Index>(registers - 128, 0)) / 128,
          .fetching =
              (step.round_instructions * real(unrolled_rounds) + 2 * step.load_instructions) * costs.plain_code_delay};
}
