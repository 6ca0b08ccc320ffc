#include "ops/lowering/gemm/quad_costs.h"

#include <algorithm>
#include <cmath>

#include "core/base/arithmetic.h"
#include "ops/lowering/gemm/occupancy.h"
#include "ops/lowering/weights.h"

namespace runner::quads {
namespace {

/// A multiprocessor's rates, in bytes a cycle, and its delays, in cycles. They are fitted to the order of measured
/// tilings on Hopper, so they rank well without each being a true figure. `--tune` measures instead.
constexpr double kProductRate = 13700, kDirectRate = 50.2, kStagingRate = 29.3, kSharedRate = 385, kCacheRate = 95.4,
                 kMemoryRate = 59.5, kResultRate = 50.9, kMeetingRate = 4.12, kWeightRate = 188, kByteResultRate = 6.92;
constexpr double kGatherCycles = 6.15, kThreadCycles = 0.0475, kGroupCycles = 102, kFillCycles = 3.1;
constexpr double kStartDelay = 433, kLoadDelay = 1220, kIssueDelay = 7.14, kProductDelay = 0.117, kBarrierDelay = 853,
                 kItemDelay = 276, kPassDelay = 167, kStarvedDelay = 21.6, kFillDelay = 24.5, kWeightDelay = 552;
constexpr double kTapsFactor = 0.829, kTapsReuse = 2.95, kNarrowFactor = 0.657, kSpillFactor = 0.046, kOverlap = 2.98,
                 kLockstepFactor = 0.906, kStagedTapsFactor = 0.502;
/// Cycles to fetch the instructions for one of each.
constexpr double kLoadCode = 151, kTapCode = 74.2, kGatherCode = 11.3, kProductCode = 1.19, kItemCode = 21.4;

// What one lane loads of a slice.
Index x_loads(const QuadTiling& tiling) {
  return 2 * divide_up(tiling.m / kFragment, tiling.x_staged ? tiling.threads / kLanes : tiling.subgroups_m);
}

Index w_loads(const QuadTiling& tiling) {
  return 2 * divide_up(tiling.n / kFragment, tiling.w_staged ? tiling.threads / kLanes : tiling.subgroups_n);
}

Index slices(const QuadTiling& tiling, const ProductSize& size) {
  return tiling.k / tiling.split_k * size.element_bytes / kSliceBytes;
}

/// What one lane does in a step.
struct Step {
  double loads = 0;
  double direct_loads = 0;  ///< Those that it multiplies as they are. It stages the others.
  double gathers = 0;       ///< Those that take one element at a time.
  double byte_fills = 0;    ///< Those that it puts into a fragment a byte at a time.
  double shared_reads = 0;
  double products = 0;
};

Step step_of(const QuadTiling& tiling, const ProductSize& size) {
  const double depth = real(slices(tiling, size)), x = real(x_loads(tiling)) * depth, w = real(w_loads(tiling)) * depth;
  const Index part_m = tiling.m / tiling.subgroups_m, part_n = tiling.n / tiling.subgroups_n;
  const double direct = (tiling.x_staged ? 0 : x) + (tiling.w_staged ? 0 : w);
  return {.loads = x + w,
          .direct_loads = direct,
          .gathers = size.gathers ? x : 0,
          .byte_fills = size.element_bytes == 1 ? direct : 0,
          .shared_reads = real(part_m + part_n) / 8 * depth - direct,
          .products = real(part_m * part_n) / 64 * depth};
}

/// How long a workgroup keeps its multiprocessor busy, when that holds `resident` of them.
double working_cycles(const QuadTiling& tiling, const Step& step, const ProductSize& size, Index resident) {
  const bool staged = tiling.x_staged, split = tiling.split_k > 1, has_taps = size.taps > 1;
  const double subgroups = real(tiling.threads) / kLanes, results = real(tiling.m * tiling.n);
  const double step_bytes = real(tiling.k * size.element_bytes);

  const double products = results * step_bytes / kProductRate / std::min(1.0, real(resident) * subgroups / 4);
  const double per_byte = step.direct_loads / (staged ? kWeightRate : kDirectRate) +
                          (step.loads - step.direct_loads) / kStagingRate + step.shared_reads / kSharedRate;
  const double taps_factor = staged ? kStagedTapsFactor : kTapsFactor;
  const double near = per_byte * real(tiling.threads) * 16 * (has_taps ? taps_factor : 1);
  const double far = (real(tiling.m) * (has_taps ? kTapsReuse : 1) + real(tiling.n)) * step_bytes / kCacheRate;
  const double shuffling = (step.gathers * kGatherCycles + step.byte_fills * kFillCycles) * subgroups;
  const double looping = real(divide_up(size.depth, tiling.k)) * (std::hypot(products, near, far) + shuffling);

  const bool narrow = split || tiling.n / tiling.subgroups_n % 32 != 0;
  const double result_rate = (size.element_bytes == 1 ? kByteResultRate : kResultRate) / (narrow ? kNarrowFactor : 1);
  const double per_result =
      real(std::max<Index>(size.result_bytes, 1)) / result_rate + (split ? real(tiling.split_k) / kMeetingRate : 0);
  const double finishing = results * per_result + real(tiling.threads) * kThreadCycles + kGroupCycles;
  // A workgroup's subgroups all wait at its barriers, so only other workgroups can fill those gaps.
  return (looping + finishing) * (staged ? 1 + kLockstepFactor / real(resident) : 1);
}

/// How long a workgroup would take with a multiprocessor to itself.
double waiting_cycles(const QuadTiling& tiling, const Step& step, const ProductSize& size) {
  const double steps = real(divide_up(size.depth, tiling.k)), ahead = real(tiling.steps_ahead);
  double per_step = (step.loads + 3 * step.gathers) * kIssueDelay + step.byte_fills * kFillDelay +
                    step.products * kProductDelay + (tiling.x_staged ? kBarrierDelay : kLoadDelay / ahead);
  if (tiling.stages_only_x()) per_step += kWeightDelay / real(tiling.w_halves_ahead);

  const Index items = tiling.m * tiling.n * tiling.split_k / 4 / tiling.threads;
  double finishing = real(items) / real(tiling.split_k) * kItemDelay;
  if (tiling.split_k > 1) {
    per_step += (1 / ahead - 1 / std::min(steps, real(kDeepestPrefetch))) * kStarvedDelay;
    finishing += real(divide_up(items, tiling.pass_items) - 1) * kPassDelay;
  }
  return kStartDelay + steps * per_step + finishing;
}

/// A network runs most pipelines once, so each of their instructions comes from memory, and shorter code starts sooner.
double fetching_cycles(const QuadTiling& tiling, const Step& step, const ProductSize& size) {
  const Index steps = divide_up(size.depth, tiling.k), ahead = tiling.steps_ahead;
  const Index unrolled = steps < 2 * ahead ? steps : 2 * ahead + steps % ahead;
  const double taps = size.taps > 1 ? real(x_loads(tiling) * slices(tiling, size)) : 0;
  const double per_step =
      step.loads * kLoadCode + taps * kTapCode + step.gathers * kGatherCode + step.products * kProductCode;
  const Index items = tiling.m * tiling.n / 4 / tiling.threads;
  return real(unrolled) * per_step + real(std::clamp<Index>(items, 1, 8)) * kItemCode;
}

}  // namespace

Index registers(const QuadTiling& tiling, const ProductSize& size) {
  const Index part_m = tiling.m / tiling.subgroups_m;
  const Index part_n = tiling.n / tiling.subgroups_n;
  const Index fragments = (tiling.x_staged ? part_m / 2 : 0) + (tiling.w_staged ? part_n / 2 : 0);
  const Index slots = tiling.x_staged ? slices(tiling, size) : tiling.steps_ahead;
  const Index per_line = (size.taps > 1 ? 2 : 1) + (size.gathers ? 4 : 0);
  // Compilers start a step's loads of direct weights at once, beside those that were prefetched.
  const Index per_w_line = tiling.stages_only_x() ? 2 * (tiling.w_halves_ahead + slots) : 4 * slots + per_line;
  return 22 + part_m * part_n / kLanes + fragments + x_loads(tiling) * (4 * slots + per_line) +
         w_loads(tiling) * per_w_line;
}

}  // namespace runner::quads

runner::GroupCost runner::QuadTiling::cost(const ProductSize& size, const Capabilities& device, Index each) const {
  const Index registers = quads::registers(*this, size);
  const Index room = std::min(kRegisterFile / (threads * registers), device.max_shared_bytes / 16 / shared_vectors);
  const Index resident = resident_groups(room, each);
  const quads::Step step = quads::step_of(*this, size);
  const double row_bytes =
      real(size.depth * size.element_bytes) / real(size.taps) + real(size.columns * size.result_bytes);
  return {.resident = resident,
          .working = quads::working_cycles(*this, step, size, resident),
          .waiting = quads::waiting_cycles(*this, step, size),
          .traffic = real(size.groups) * row_bytes / quads::kMemoryRate / real(device.compute_units),
          .overlap = quads::kOverlap,
          .crowding = 1 + quads::kSpillFactor * real(std::max<Index>(registers - 200, 0)) / 55,
          .fetching = quads::fetching_cycles(*this, step, size)};
}
