#pragma once

#include "ops/lowering/needs.h"
#include "ops/plan/precision.h"

namespace runner {

/// Weights that are typically smaller lose bits to underflow.
inline constexpr float kLeastTypicalWeight = 0x1p-13F;

struct Precisions {
  std::vector<Need> needs;  ///< One for each value.
  PrecisionPlan plan;
};

/// Decides what stays in fp32 in a graph that is ready to be lowered, and adds the outputs that its gauges read.
/// It takes linear time, once more for each widening.
Precisions plan_precision(Graph& graph, const Target& target, const Caution& caution);

}  // namespace runner
