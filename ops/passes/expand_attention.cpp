#include <bit>
#include <utility>

#include "core/graph/uses.h"
#include "ops/passes/passes.h"

namespace runner {
namespace {

void expand(Graph& graph, const Node& node, const Attention& attention) {
  const auto add = [&](Op op, std::vector<ValueId> inputs, Shape shape) {
    return append_node(graph, std::move(op), std::move(inputs), {DType::Float32, std::move(shape)}, node.name);
  };
  const Shape query = graph.shape(node.inputs[0]);
  const Shape value = graph.shape(node.inputs[2]);
  const auto [batch, heads, rows, depth] = std::array{query[0], query[1], query[2], query[3]};
  const auto [groups, keys, width] = std::array{value[1], value[2], value[3]};

  // Heads that share keys get an axis of their own, along which the keys broadcast.
  const Index sharers = heads / groups;
  const ValueId q = add(Reshape{}, {node.inputs[0]}, {batch, groups, sharers, rows, depth});
  ValueId k = add(Reshape{}, {node.inputs[1]}, {batch, groups, 1, keys, depth});
  k = add(Permute{{0, 1, 2, 4, 3}}, {k}, {batch, groups, 1, depth, keys});
  const ValueId v = add(Reshape{}, {node.inputs[2]}, {batch, groups, 1, keys, width});

  const Shape grouped{batch, groups, sharers, rows, keys};
  const Shape flat{batch, heads, rows, keys};
  std::vector<ValueId> terms{add(Reshape{}, {add(MatMul{}, {q, k}, grouped)}, flat)};
  Expression logits{{.op = ScalarOp::Input},
                    {.op = ScalarOp::Constant, .bits = std::bit_cast<std::uint32_t>(attention.scale)},
                    {.op = ScalarOp::Multiply, .a = 0, .b = 1}};
  if (node.inputs.size() > 3) {
    terms.push_back(node.inputs[3]);
    logits.insert(logits.end(), {{.op = ScalarOp::Input, .a = 1}, {.op = ScalarOp::Add, .a = 2, .b = 3}});
  }
  const ValueId weights = add(Softmax{3}, {add(Elementwise{logits}, terms, flat)}, flat);
  const ValueId mixed = add(MatMul{}, {add(Reshape{}, {weights}, grouped), v}, {batch, groups, sharers, rows, width});
  graph.nodes.push_back({Reshape{}, {mixed}, node.output, node.name, {}});
}

}  // namespace

void expand_attention(Graph& graph, const std::function<bool(const Node&)>& must_expand) {
  for (Node& node : std::exchange(graph.nodes, {})) {
    const auto* attention = std::get_if<Attention>(&node.op);
    if (attention != nullptr && must_expand(node)) {
      expand(graph, node, *attention);
    } else {
      graph.nodes.push_back(std::move(node));
    }
  }
}

}  // namespace runner
