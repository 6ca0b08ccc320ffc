#include <utility>

#include "core/graph/uses.h"
#include "ops/passes/formula.h"
#include "ops/passes/passes.h"

namespace runner {
namespace {

/// One scalar op on one input of the graph, which has no kernel of its own to do it.
bool scales_an_input(const Uses& uses, const Node& node) {
  const auto* elementwise = std::get_if<Elementwise>(&node.op);
  return elementwise != nullptr && elementwise->expression.size() <= 3 && node.inputs.size() == 1 &&
         uses.producer[node.inputs[0]] < 0;
}

}  // namespace

void inline_input_scalings(Graph& graph, const Capabilities& device) {
  const Uses uses(graph);
  const auto sole_reader = [&](const Node* node) {
    const int position = uses.sole_reader(node->output);
    return position >= 0 ? &graph.nodes[position] : nullptr;
  };
  for (Node& node : graph.nodes) {
    if (!scales_an_input(uses, node)) continue;
    Node* reshape = sole_reader(&node);
    const bool reshaped = reshape != nullptr && std::holds_alternative<Reshape>(reshape->op);
    Node* scaling = reshaped ? reshape : &node;
    Node* reader = sole_reader(scaling);
    if (reader == nullptr || !std::holds_alternative<Elementwise>(reader->op)) continue;
    if (reshaped) {
      std::swap(node.op, reshape->op);
      graph.values[node.output].type = {graph.dtype(node.inputs[0]), graph.shape(reshape->output)};
    }
    if (auto formula =
            substitute(formula_of(*reader), scaling->output, formula_of(*scaling), room_for_operands(1, device))) {
      set_formula(*reader, std::move(*formula));
    }
  }
  remove_dead_nodes(graph);
}

}  // namespace runner
