#pragma once

#include "ops/lowering/lowering.h"

namespace runner {

struct RecurrenceSize {
  Index rows = 1;  ///< Sequences.
  Index units = 1;
  Index gates = 1;  ///< Square blocks of weights.
  Index states = 1;
  Index operands = 0;  ///< What else a cell reads.
  bool operator==(const RecurrenceSize&) const = default;
};

/// Whether the device can hold all of the weights in registers. If it can't, a product for each step is faster.
bool can_run_recurrence(const RecurrenceSize& size, const Capabilities& device);

void lower(Lowering& lowering, const Node& node, const Recurrence& recurrence);

}  // namespace runner
