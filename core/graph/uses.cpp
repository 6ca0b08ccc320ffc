#include "core/graph/uses.h"

namespace runner {

Uses::Uses(const Graph& graph)
    : producer(graph.values.size(), -1), readers(graph.values.size()), is_output(graph.values.size()) {
  for (int i = 0; i < std::ssize(graph.nodes); ++i) {
    producer[graph.nodes[i].output] = i;
    for (const ValueId value : values_read(graph.nodes[i])) {
      if (readers[value].empty() || readers[value].back() != i) readers[value].push_back(i);
    }
  }
  for (const ValueId value : graph.outputs) is_output[value] = true;
}

std::vector<ValueId> values_read(const Node& node) {
  std::vector<ValueId> values = node.inputs;
  values.insert(values.end(), node.epilogue.operands.begin(), node.epilogue.operands.end());
  return values;
}

bool is_view(const Op& op) {
  return std::holds_alternative<Reshape>(op) || std::holds_alternative<Permute>(op) ||
         std::holds_alternative<Slice>(op) || std::holds_alternative<Broadcast>(op) ||
         std::holds_alternative<Strided>(op);
}

ValueId append_node(Graph& graph, Op op, std::vector<ValueId> inputs, TensorType type, std::string name) {
  const auto output = static_cast<ValueId>(graph.values.size());
  graph.values.push_back({std::move(type), nullptr});
  graph.nodes.push_back({std::move(op), std::move(inputs), output, std::move(name), {}});
  return output;
}

ValueId append_constant(Graph& graph, ConstantPtr constant, Shape shape) {
  const DType dtype = constant->type().dtype;
  graph.values.push_back({{dtype, std::move(shape)}, std::move(constant)});
  return static_cast<ValueId>(graph.values.size()) - 1;
}

void remove_dead_nodes(Graph& graph) {
  std::vector<bool> needed(graph.values.size());
  for (const ValueId value : graph.outputs) needed[value] = true;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (!needed[node->output]) continue;
    for (const ValueId value : values_read(*node)) needed[value] = true;
  }
  std::erase_if(graph.nodes, [&](const Node& node) { return !needed[node.output]; });
}

}  // namespace runner
