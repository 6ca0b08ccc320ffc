#include "core/graph/uses.h"

#include <numeric>
#include <utility>

namespace runner {
namespace {

template <typename Visit>
void for_each_read(const Node& node, Visit visit) {
  for (const ValueId value : node.inputs) visit(value);
  for (const ValueId value : node.epilogue.operands) visit(value);
}

}  // namespace

Uses::Uses(const Graph& graph)
    : producer(graph.values.size(), -1), is_output(graph.values.size()), first_reader_(graph.values.size() + 1) {
  std::vector<std::pair<ValueId, int>> readings;
  readings.reserve(2 * graph.nodes.size());
  std::vector<int> latest_reader(graph.values.size(), -1);
  for (int i = 0; i < std::ssize(graph.nodes); ++i) {
    producer[graph.nodes[i].output] = i;
    for_each_read(graph.nodes[i], [&](ValueId value) {
      if (std::exchange(latest_reader[value], i) == i) return;
      readings.emplace_back(value, i);
      ++first_reader_[value];
    });
  }
  // Each count becomes the end of its value's range, which is then filled backwards.
  std::partial_sum(first_reader_.begin(), first_reader_.end(), first_reader_.begin());
  readers_.resize(readings.size());
  for (auto reading = readings.rbegin(); reading != readings.rend(); ++reading) {
    readers_[--first_reader_[reading->first]] = reading->second;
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
    if (needed[node->output]) for_each_read(*node, [&](ValueId value) { needed[value] = true; });
  }
  std::erase_if(graph.nodes, [&](const Node& node) { return !needed[node.output]; });
}

}  // namespace runner
