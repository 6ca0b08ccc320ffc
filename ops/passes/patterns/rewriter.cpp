#include "ops/passes/patterns/rewriter.h"

#include <bit>
#include <utility>

namespace runner {

std::optional<std::pair<ValueId, float>> ScalarCall::with_number(ScalarOp commutative) const {
  if (op != commutative || (operands[0] < 0) == (operands[1] < 0)) return std::nullopt;
  return operands[0] < 0 ? std::pair{operands[1], numbers[0]} : std::pair{operands[0], numbers[1]};
}

Rewriter::Rewriter(Graph& graph) : graph_(graph), uses_(graph), nodes_(std::exchange(graph.nodes, {})) {}

void Rewriter::apply(Graph& graph, const Rule& rule) {
  Rewriter rewriter(graph);
  struct Turn {
    std::size_t added;  ///< How many nodes the rule had added by its end.
    bool replaced;
  };
  std::vector<Turn> turns;
  turns.reserve(rewriter.nodes_.size());
  for (const Node& node : rewriter.nodes_) {
    rewriter.set_layer(node.name);
    const bool replaced = rule(rewriter, node).has_value();
    if (replaced) graph.nodes.back().output = node.output;
    turns.push_back({graph.nodes.size(), replaced});
  }

  // Most sweeps add nothing, and those copy no node.
  std::vector<Node> added = std::exchange(graph.nodes, {});
  if (added.empty()) {
    graph.nodes = std::move(rewriter.nodes_);
    return;
  }
  graph.nodes.reserve(added.size() + turns.size());
  for (std::size_t i = 0, next = 0; i < turns.size(); ++i) {
    for (; next < turns[i].added; ++next) graph.nodes.push_back(std::move(added[next]));
    if (!turns[i].replaced) graph.nodes.push_back(std::move(rewriter.nodes_[i]));
  }
  remove_dead_nodes(graph);
}

const Node* Rewriter::producer(ValueId x) const {
  return position(x) < 0 ? nullptr : &nodes_[position(x)];
}

ScalarCall Rewriter::scalar_call(ValueId x) const {
  const Node* node = made_by<Elementwise>(x);
  if (node == nullptr || is_integer(graph_.dtype(x))) return {};
  const Expression& steps = std::get<Elementwise>(node->op).expression;
  if (operand_count(steps.back().op) > 2) return {};
  ScalarCall call{steps.back().op};
  for (int i = 0; i < operand_count(call.op); ++i) {
    const Step& leaf = steps[i == 0 ? steps.back().a : steps.back().b];
    if (operand_count(leaf.op) > 0 || leaf.on_integers) return {};
    if (leaf.op == ScalarOp::Input) call.operands[i] = node->inputs[leaf.a];
    call.numbers[i] = std::bit_cast<float>(leaf.bits);
  }
  // Patterns rely on a lone operand having the result's shape.
  const bool lone = (call.operands[0] < 0) != (call.operands[1] < 0) || call.operands[0] == call.operands[1];
  const ValueId operand = std::max(call.operands[0], call.operands[1]);
  return operand < 0 || (lone && graph_.shape(operand) != graph_.shape(x)) ? ScalarCall{} : call;
}

std::vector<const Node*> Rewriter::skip_views(ValueId& x) const {
  std::vector<const Node*> views;
  for (; made_by<Reshape, Permute>(x) != nullptr && is_private(x); x = views.back()->inputs[0]) {
    views.push_back(producer(x));
  }
  return views;
}

ValueId Rewriter::repeat_views(std::span<const Node* const> views, ValueId x) {
  for (auto view = views.rbegin(); view != views.rend(); ++view) x = add((*view)->op, {x}, shape((*view)->output));
  return x;
}

ValueId Rewriter::add(Op op, std::vector<ValueId> inputs, Shape shape) {
  const DType dtype = graph_.dtype(inputs[0]);
  return append_node(graph_, std::move(op), std::move(inputs), {dtype, std::move(shape)}, layer_);
}

ValueId Rewriter::derive(const Digest& key, const std::function<ConstantPtr()>& make) {
  ConstantPtr& constant = derived_[key];
  if (!constant) constant = make();
  return append_constant(graph_, constant, constant->type().shape);
}

ValueId Rewriter::reshape(ValueId x, Shape shape) {
  return shape == graph_.shape(x) ? x : add(Reshape{}, {x}, std::move(shape));
}

ValueId Rewriter::permute(ValueId x, std::vector<int> order) {
  Shape result;
  for (const int axis : order) result.push_back(graph_.shape(x)[axis]);
  return add(Permute{std::move(order)}, {x}, std::move(result));
}

}  // namespace runner
