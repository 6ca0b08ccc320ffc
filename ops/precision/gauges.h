#pragma once

#include "core/graph/graph.h"
#include "ops/plan/precision.h"

namespace runner {

/// Gives each gauge an output of the graph that shows how large its value is in each of `items`. A value that is an
/// output already costs the device nothing.
void add_gauge_outputs(Graph& graph, Index items, std::span<const ValueId> values, std::span<Gauge> gauges);

}  // namespace runner
