#include <utility>

#include "core/graph/uses.h"
#include "ops/passes/passes.h"

namespace runner {
namespace {

void expand(Graph& graph, const Node& node, const Pad& pad) {
  const TensorType padded = graph.type(node.output);
  Tensor value({padded.dtype, Shape(padded.shape.size(), 1)});
  value.words()[0] = pad.value_bits;
  const ValueId filler = append_constant(graph, std::make_shared<Constant>(value), value.shape());

  ValueId current = node.inputs[0];
  for (int axis = 0; axis < std::ssize(padded.shape); ++axis) {
    TensorType type = graph.type(current);
    const Index after = padded.shape[axis] - type.shape[axis] - pad.before[axis];
    if (padded.shape[axis] == type.shape[axis]) continue;
    const auto border = [&](Index extent) {
      type.shape[axis] = extent;
      return append_node(graph, Broadcast{}, {filler}, type, node.name);
    };
    std::vector<ValueId> parts{current};
    if (pad.before[axis] > 0) parts.insert(parts.begin(), border(pad.before[axis]));
    if (after > 0) parts.push_back(border(after));
    type.shape[axis] = padded.shape[axis];
    current = append_node(graph, Concat{axis}, parts, type, node.name);
  }
  if (current == node.inputs[0]) append_node(graph, Reshape{}, {current}, padded, node.name);
  graph.nodes.back().output = node.output;
}

}  // namespace

void expand_pads(Graph& graph) {
  for (Node& node : std::exchange(graph.nodes, {})) {
    if (const auto* pad = std::get_if<Pad>(&node.op)) {
      expand(graph, node, *pad);
    } else {
      graph.nodes.push_back(std::move(node));
    }
  }
}

}  // namespace runner
