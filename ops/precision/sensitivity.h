#pragma once

#include "ops/lowering/needs.h"

namespace runner {

/// For each value, what must be in fp32 whatever the inputs are: because of an op that magnifies its rounding, or
/// because it may hold a mask.
std::vector<Width> find_sensitive_values(const Graph& graph);

/// The values that have a large offset added to a computed signal. Something later will have to cancel it.
std::vector<bool> find_offset_values(const Graph& graph);

}  // namespace runner
