#include <algorithm>

#include "ops/passes/patterns/patterns.h"
#include "ops/passes/patterns/rewriter.h"

namespace runner {
namespace {

/// How many of these parts, from the first on, are the slices that make up one value along the axis. 0 if none are.
std::size_t slices_of_a_whole(const Rewriter& rewriter, std::span<const ValueId> parts, int axis) {
  const Node* first = rewriter.made_by<Slice>(parts[0]);
  if (first == nullptr) return 0;
  const Shape whole = rewriter.shape(first->inputs[0]);
  std::vector<Index> starts(whole.size());
  for (std::size_t count = 1; count <= parts.size(); ++count) {
    const Node* node = rewriter.made_by<Slice>(parts[count - 1]);
    if (node == nullptr || node->inputs != first->inputs) break;
    const auto& slice = std::get<Slice>(node->op);
    Shape shape = rewriter.shape(node->output);
    if (slice.starts != starts || std::ranges::count(slice.steps, 1) != std::ssize(whole)) break;
    starts[axis] += shape[axis];
    shape[axis] = starts[axis];
    if (shape == whole) return count;
  }
  return 0;
}

std::vector<ValueId> with_slices_joined(const Rewriter& rewriter, std::span<const ValueId> parts, int axis) {
  std::vector<ValueId> joined;
  while (!parts.empty()) {
    const std::size_t count = slices_of_a_whole(rewriter, parts, axis);
    joined.push_back(count > 0 ? rewriter.producer(parts[0])->inputs[0] : parts[0]);
    parts = parts.subspan(std::max<std::size_t>(count, 1));
  }
  return joined;
}

}  // namespace

void reuse_wholes(Graph& graph) {
  std::map<std::pair<int, std::vector<ValueId>>, ValueId> earlier;
  Rewriter::apply(graph, [&](Rewriter& rewriter, const Node& node) -> std::optional<ValueId> {
    const auto* concat = std::get_if<Concat>(&node.op);
    if (concat == nullptr) return std::nullopt;
    earlier[{concat->axis, node.inputs}] = node.output;
    const auto prefix = earlier.find({concat->axis, {node.inputs.begin(), node.inputs.end() - 1}});
    const std::vector<ValueId> parts = prefix != earlier.end()
                                           ? std::vector{prefix->second, node.inputs.back()}
                                           : with_slices_joined(rewriter, node.inputs, concat->axis);
    if (parts.size() >= node.inputs.size()) return std::nullopt;
    const Shape shape = rewriter.shape(node.output);
    return parts.size() == 1 ? rewriter.add(Reshape{}, parts, shape) : rewriter.add(*concat, parts, shape);
  });
}

}  // namespace runner
