#pragma once

#include "core/graph/graph.h"

namespace runner {

/// Who makes and who reads each value, as positions in `Graph::nodes`.
struct Uses {
  explicit Uses(const Graph& graph);

  std::vector<int> producer;              ///< -1 for inputs and constants.
  std::vector<std::vector<int>> readers;  ///< Ascending, each node once.
  std::vector<bool> is_output;

  /// The node that alone needs the value, or -1.
  int sole_reader(ValueId value) const {
    return readers[value].size() == 1 && !is_output[value] ? readers[value][0] : -1;
  }
};

/// A node's inputs, then its epilogue's operands.
std::vector<ValueId> values_read(const Node& node);

/// Whether the op only describes other strides for its input.
bool is_view(const Op& op);

/// Appends a node with a new result, unchecked. For passes, whose rewrites are valid by construction.
ValueId append_node(Graph& graph, Op op, std::vector<ValueId> inputs, TensorType type, std::string name);
ValueId append_constant(Graph& graph, ConstantPtr constant, Shape shape);

/// Drops the nodes that no output needs.
void remove_dead_nodes(Graph& graph);

}  // namespace runner
