#pragma once

#include <span>

#include "core/graph/graph.h"

namespace runner {

/// Who makes and who reads each value, as positions in `Graph::nodes`.
struct Uses {
  explicit Uses(const Graph& graph);

  std::vector<int> producer;  ///< -1 for inputs and constants.
  std::vector<bool> is_output;

  /// Ascending, each node once.
  std::span<const int> readers(ValueId value) const {
    return std::span(readers_).subspan(first_reader_[value], first_reader_[value + 1] - first_reader_[value]);
  }
  /// The node that alone needs the value, or -1.
  int sole_reader(ValueId value) const {
    return readers(value).size() == 1 && !is_output[value] ? readers(value)[0] : -1;
  }

 private:
  // One array serves all values, since every pass of every new input size builds this anew.
  std::vector<int> readers_;
  std::vector<int> first_reader_;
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
