#pragma once

#include "runtime/graph/graph.h"
#include "runtime/plan/program.h"
#include "runtime/plan/target.h"

namespace runner {

/// Rewrites a graph, and lowers it to dispatches. It needs no device, and packs no weights yet.
Program compile(Graph graph, const Target& target);

}  // namespace runner
