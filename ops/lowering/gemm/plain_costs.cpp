#include "ops/lowering/gemm/plain_costs.h"

#include <algorithm>
#include <cmath>

#include "core/base/arithmetic.h"
#include "ops/lowering/gemm/occupancy.h"

namespace runner::plain {
namespace {

/// A multiprocessor's cycles and delays. As in quad_costs.cpp, they are fitted to the order of measured tilings.
constexpr double kWideningCycles = 0.984, kReadCycles = 0.3, kLoadCycles = 11.6, kTapCycles = 14, kGatherCycles = 8.56,
                 kStepCycles = 9.15, kLineCycles = 2.29, kSharedCycles = 1.43, kSpreadCycles = 0.0954,
                 kStagingCycles = 3.13, kDirectCycles = 0.772, kCacheRate = 56.3, kDirectCacheRate = 340,
                 kResultCycles = 0.0495, kMeetingCycles = 0.555, kThreadCycles = 0.479, kScatterCycles = 0.157,
                 kProductCycles = 0.363;
constexpr double kStartDelay = 1030, kLoadDelay = 896, kBarrierDelay = 95.8, kReadDelay = 1480, kIssueDelay = 0.327,
                 kPassDelay = 497, kItemDelay = 189, kShareDelay = 12.1, kCodeDelay = 9.99, kStagedLoadDelay = 10.2;
constexpr double kOverlap = 12.1, kLockstepFactor = 0.183, kFewSubgroupsFactor = 0.301, kSpillFactor = 0.871,
                 kGatheredLinesFactor = 1.92, kTapsReuse = 3.77;

constexpr Index kAssumedLanes = 32, kResidentThreads = 2048;

/// What one subgroup does in a step.
struct Step {
  double rounds = 1;  ///< In each, a thread multiplies one vector of each of its rows and columns.
  double round_instructions = 0;
  double loads = 0, load_instructions = 0;
  double cache_cycles = 0;  ///< Of the first-level cache, which is also the shared memory.

  double instructions() const { return rounds * round_instructions + load_instructions + kStepCycles; }
};

Step step_of(const PlainTiling& tiling, const ProductSize& size) {
  const PlainTiling::Arithmetic& arithmetic = tiling.arithmetic;
  const bool staged = tiling.staged;
  const Index width = tiling.k / arithmetic.vector;
  const double rows = real(tiling.thread_rows), columns = real(tiling.thread_columns), all = real(loads(tiling));
  const double x_loads = staged ? real(divide_up(tiling.m * width, tiling.threads)) : rows;
  const double per_x_load = size.gathers ? kGatherCycles * real(arithmetic.vector) : size.taps > 1 ? kTapCycles : 0;
  Step step{.rounds = real(width / tiling.split_k),
            .round_instructions =
                rows * columns * real(arithmetic.products) * kProductCycles +
                (rows + columns) * (real(arithmetic.widenings) * kWideningCycles + (staged ? kReadCycles : 0)),
            .loads = all,
            .load_instructions = all * kLoadCycles + x_loads * per_x_load};

  // A subgroup's lanes share rows and columns, and a load costs by the distinct cache lines that it touches.
  const Index lanes_apart = staged ? kAssumedLanes : std::max<Index>(kAssumedLanes / tiling.split_k, 1);
  const double across = real(std::min(lanes_apart, tiling.threads_n())), down = real(lanes_apart) / across;
  const double gathering = size.gathers ? kGatheredLinesFactor : 1;
  if (staged) {
    const double lines = real(kAssumedLanes / std::min<Index>(width, 8));
    step.cache_cycles =
        all * (kStagingCycles + lines * kLineCycles * gathering) +
        step.rounds * ((rows + columns) * kSharedCycles + (rows * down + columns * across) * kSpreadCycles);
  } else {
    const double lines = real(divide_up(std::min(tiling.split_k, kAssumedLanes), 8));
    step.cache_cycles = all * kDirectCycles + (rows * down * gathering + columns * across) * lines * kLineCycles;
  }
  return step;
}

/// How long a workgroup keeps its multiprocessor busy, when that holds `resident` of them.
double working_cycles(const PlainTiling& tiling, const Step& step, const ProductSize& size, Index resident) {
  const double subgroups = real(tiling.threads) / kAssumedLanes, running = real(resident) * subgroups;
  const double issuing =
      step.instructions() * subgroups / std::min(4.0, running) * (1 + kFewSubgroupsFactor * 4 / running);
  const double lines = real(tiling.m) * (size.taps > 1 ? kTapsReuse : 1) + real(tiling.n);
  const double far = lines * real(tiling.k * size.element_bytes) / (tiling.staged ? kCacheRate : kDirectCacheRate);
  const double looping =
      real(divide_up(size.depth, tiling.k)) * std::hypot(issuing, step.cache_cycles * subgroups, far);

  const Index stored_together = tiling.split_k > 1 ? tiling.n / 4 : tiling.threads_n();
  const double per_result = real(size.result_bytes) * (kResultCycles + kScatterCycles / real(stored_together)) +
                            (tiling.split_k > 1 ? real(tiling.split_k) * kMeetingCycles : 0);
  const double finishing = real(tiling.m * tiling.n) * per_result + real(tiling.threads) * kThreadCycles;
  return (looping + finishing) * (tiling.staged ? 1 + kLockstepFactor / real(resident) : 1);
}

/// How long a workgroup would take with a multiprocessor to itself.
double waiting_cycles(const PlainTiling& tiling, const Step& step, const ProductSize& size) {
  const double unrolled = real(tiling.unrolled_rounds), issuing = step.instructions() * kIssueDelay;
  const double staging = kBarrierDelay + step.rounds / unrolled * kReadDelay + step.loads * kStagedLoadDelay;
  const double per_step = issuing + (tiling.staged ? staging : kLoadDelay);
  const Index items = divide_up(tiling.pass_rows * tiling.thread_columns / 4, tiling.split_k);
  const double per_pass = kPassDelay + real(items) * (kItemDelay + real(tiling.split_k - 1) * kShareDelay);
  return kStartDelay + real(divide_up(size.depth, tiling.k)) * per_step +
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

runner::GroupCost runner::PlainTiling::cost(const ProductSize& size, const Capabilities& /*device*/, Index each) const {
  const Index registers = plain::registers(*this);
  const Index room = std::min(
      {kRegisterFile / (threads * registers), kSharedVectors / shared_vectors, plain::kResidentThreads / threads});
  const Index resident = resident_groups(room, each);
  const plain::Step step = plain::step_of(*this, size);
  return {
      .resident = resident,
      .working = plain::working_cycles(*this, step, size, resident),
      .waiting = plain::waiting_cycles(*this, step, size),
      .overlap = plain::kOverlap,
      .crowding = 1 + plain::kSpillFactor * real(std::max<Index>(registers - 128, 0)) / 128,
      .fetching = (step.round_instructions * real(unrolled_rounds) + 2 * step.load_instructions) * plain::kCodeDelay};
}
