#pragma once

#include "ops/lowering/needs.h"

namespace runner {

/// For each value, what must be in fp32 whatever the inputs are: because of an op that magnifies its rounding, or
/// because it may hold a mask.
std::vector<Width> find_sensitive_values(const Graph& graph);

}  // namespace runner
