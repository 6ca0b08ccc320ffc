#pragma once

#include "runtime/graph/graph.h"

namespace runner {

/// Each element of the result is one that the op picks from its first input.
inline bool only_moves(const Op& op) {
  return is_one_of<Reshape, Broadcast, Permute, Slice, Strided, Gather>(op);
}

/// A bound on the memory and the time that the host reference takes for a node, in elements made or read.
Index host_cost(const Graph& graph, const Node& node);

}  // namespace runner
