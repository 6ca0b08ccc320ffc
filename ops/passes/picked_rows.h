#pragma once

#include <algorithm>

#include "core/graph/graph.h"

namespace runner {

/// The rows that the node gathers from a matrix, if it does nothing else, and they are constant and all in range.
inline ConstantPtr picked_rows(const Graph& graph, const Node& node) {
  const auto* gather = std::get_if<Gather>(&node.op);
  if (gather == nullptr || gather->axis != 0 || !node.epilogue.expression.empty()) return nullptr;
  const Shape &from = graph.shape(node.inputs[0]), &to = graph.shape(node.output);
  const ConstantPtr& picks = graph.constant(node.inputs[1]);
  const bool takes_rows = picks && to.size() == 2 && from[1] == to[1] && graph.shape(node.inputs[1]) == Shape{to[0], 1};
  const auto is_in_range = [&](Index row) { return row >= 0 && row < from[0]; };
  return takes_rows && std::ranges::all_of(picks->tensor().ints(), is_in_range) ? picks : nullptr;
}

}  // namespace runner
