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

Index own_rows(const Tiling& tiling) {
  return tiling.m / tiling.split_m;
}

Index own_columns(const Tiling& tiling) {
  return tiling.n / tiling.split_n;
}

/// What one subgroup does in a step.
struct Step {
  double rounds = 1;  ///< In each, a thread multiplies one vector of each of its rows and columns.
  double round_instructions = 0;
  double loads = 0, load_instructions = 0;
  double cache_cycles = 0;  ///< Of the first-level cache, which is also the shared memory.

  double instructions() const { return rounds * round_instructions + load_instructions + kStepCycles; }
};

Step step_of(const Tiling& tiling, const Arithmetic& arithmetic, const ProductSize& size) {
  const bool staged = tiling.slabs > 0;
  const Index width = tiling.k / arithmetic.vector;
  const double rows = real(own_rows(tiling)), columns = real(own_columns(tiling)),
               all = real(loads(tiling, arithmetic));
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
  const double across = real(std::min(lanes_apart, tiling.split_n)), down = real(lanes_apart) / across;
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
double working_cycles(const Tiling& tiling, const Step& step, const ProductSize& size, Index resident) {
  const double subgroups = real(tiling.threads) / kAssumedLanes, running = real(resident) * subgroups;
  const double issuing =
      step.instructions() * subgroups / std::min(4.0, running) * (1 + kFewSubgroupsFactor * 4 / running);
  const double lines = real(tiling.m) * (size.taps > 1 ? kTapsReuse : 1) + real(tiling.n);
  const double far = lines * real(tiling.k * size.element_bytes) / (tiling.slabs > 0 ? kCacheRate : kDirectCacheRate);
  const double looping =
      real(divide_up(size.depth, tiling.k)) * std::hypot(issuing, step.cache_cycles * subgroups, far);

  const Index stored_together = tiling.split_k > 1 ? tiling.n / 4 : tiling.split_n;
  const double per_result = real(size.result_bytes) * (kResultCycles + kScatterCycles / real(stored_together)) +
                            (tiling.split_k > 1 ? real(tiling.split_k) * kMeetingCycles : 0);
  const double finishing = real(tiling.m * tiling.n) * per_result + real(tiling.threads) * kThreadCycles;
  return (looping + finishing) * (tiling.slabs > 0 ? 1 + kLockstepFactor / real(resident) : 1);
}

/// How long a workgroup would take with a multiprocessor to itself.
double waiting_cycles(const Tiling& tiling, const Step& step, const ProductSize& size) {
  const double prefetch = real(tiling.prefetch), issuing = step.instructions() * kIssueDelay;
  const double staging = kBarrierDelay + step.rounds / prefetch * kReadDelay + step.loads * kStagedLoadDelay;
  const double per_step = issuing + (tiling.slabs > 0 ? staging : kLoadDelay);
  const Index items = divide_up(tiling.pass_size * own_columns(tiling) / 4, tiling.split_k);
  const double per_pass = kPassDelay + real(items) * (kItemDelay + real(tiling.split_k - 1) * kShareDelay);
  return kStartDelay + real(divide_up(size.depth, tiling.k)) * per_step +
         real(own_rows(tiling) / tiling.pass_size) * per_pass;
}

}  // namespace

Index loads(const Tiling& tiling, const Arithmetic& arithmetic) {
  if (tiling.slabs == 0) return own_rows(tiling) + own_columns(tiling);
  const Index width = tiling.k / arithmetic.vector;
  return divide_up(tiling.m * width, tiling.threads) + divide_up(tiling.n * width, tiling.threads);
}

Index registers(const Tiling& tiling, const Arithmetic& arithmetic) {
  const Index lines = own_rows(tiling) + own_columns(tiling);
  const Index operands = tiling.slabs > 0 ? 4 * lines + 5 * loads(tiling, arithmetic) : 5 * lines;
  return 28 + own_rows(tiling) * own_columns(tiling) + operands + arithmetic.widenings;
}

double estimate_plain_cycles(const Tiling& tiling, const Arithmetic& arithmetic, const ProductSize& size,
                             const Capabilities& device) {
  const Index each = tiles_for_a_unit(tiling, size, device), used_registers = registers(tiling, arithmetic);
  const Index room = std::min({kRegisterFile / (tiling.threads * used_registers),
                               kSharedVectors / tiling.shared_vectors, kResidentThreads / tiling.threads});
  const Index resident = std::clamp<Index>(room, 1, std::min<Index>(each, 32));

  const Step step = step_of(tiling, arithmetic, size);
  const double working = real(each) * working_cycles(tiling, step, size, resident);
  const double waiting = real(divide_up(each, resident)) * waiting_cycles(tiling, step, size);
  const double code = step.round_instructions * real(tiling.prefetch) + 2 * step.load_instructions;
  const double crowding = 1 + kSpillFactor * real(std::max<Index>(used_registers - 128, 0)) / 128;
  return crowding * std::pow(std::pow(working, kOverlap) + std::pow(waiting, kOverlap), 1 / kOverlap) +
         code * kCodeDelay;
}

}  // namespace runner::plain
