#pragma once

#include <functional>

#include "ops/lowering/recurrence/recurrence.h"

namespace runner {

/// Steps that each multiply the last one's result by the same weights, and then do the same arithmetic, become one
/// `Recurrence`. Formats unroll their recurrent layers and their loops alike, so this finds both.
void roll_recurrences(Graph& graph, const std::function<bool(const RecurrenceSize&)>& is_worth_rolling);

}  // namespace runner
