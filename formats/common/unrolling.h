#pragma once

#include "core/builder/builder.h"

namespace runner {

/// Keeps a trace within the limits, however its loops and calls multiply its ops.
class StepCounter {
 public:
  /// Lets the graph compute what is in proportion to the model's files. `allowance` is `LoadOptions::allowance`.
  StepCounter(GraphBuilder& graph, Index allowance, Index stored_bytes);

  void count(Index steps = 1);
  /// An op with many inputs and outputs is several steps, as each may become a dispatch.
  void count_op(Index operands);

 private:
  GraphBuilder& graph_;
  Index steps_ = 0, uncounted_folding_;
};

/// Call it with the number of trips that are done, before another.
void check_trips(Index trips);
/// Refuses a loop of known length before the time and memory of unrolling it are spent.
void check_counted_loop(Index trips, Index ops);

}  // namespace runner
