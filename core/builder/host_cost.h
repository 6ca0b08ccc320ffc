#pragma once

#include "core/graph/uses.h"

namespace runner {

/// What copying a node into another graph counts as, beside `host_cost`.
inline constexpr Index kElementsPerNode = 16;

/// Each element of the result is one that the op picks from its first input.
inline bool only_moves(const Op& op) {
  return is_view(op) || is_one_of<Gather>(op);
}

/// A bound on the memory and the time that the host reference takes for a node, in elements made or read.
Index host_cost(const Graph& graph, const Node& node);

}  // namespace runner
