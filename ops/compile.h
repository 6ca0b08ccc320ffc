#pragma once

#include "core/graph/graph.h"
#include "ops/plan/program.h"
#include "ops/plan/target.h"

namespace runner {

/// Rewrites a graph, and lowers it to dispatches. It needs no device, and packs no weights yet.
Program compile(Graph graph, const Target& target, const Caution& caution = {});

}  // namespace runner
