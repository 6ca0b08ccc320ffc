#include "formats/common/unrolling.h"

#include <algorithm>

#include "core/base/error.h"
#include "core/model/limits.h"

namespace runner {
namespace {

void check_unrolled_size(Index steps) {
  require(steps <= kMaxUnrolledSize, "with its loops unrolled, the model is past the limit of {} steps",
          kMaxUnrolledSize);
}

}  // namespace

StepCounter::StepCounter(GraphBuilder& graph, Index allowance, Index stored_bytes)
    : graph_(graph), uncounted_folding_(proportionate_folding(stored_bytes)) {
  graph.set_allowance({.folding = allowance / 2 + uncounted_folding_, .needed = allowance + stored_bytes});
}

void StepCounter::count(Index steps) {
  steps_ += steps;
  const Index folded = std::max<Index>(graph_.folded() - uncounted_folding_, 0);
  check_unrolled_size(std::max(steps_, std::ssize(graph_.graph().values) + folded / kElementsPerValue));
}

void StepCounter::count_op(Index operands) {
  constexpr Index kOperandsPerStep = 6;
  count(1 + std::max<Index>(operands - kOperandsPerStep, 0));
}

void check_trips(Index trips) {
  require(trips < kMaxLoopTrips, "the loop runs past the limit of {} trips", kMaxLoopTrips);
}

void check_counted_loop(Index trips, Index ops) {
  check_trips(trips - 1);
  check_unrolled_size(trips * ops);
}

}  // namespace runner
