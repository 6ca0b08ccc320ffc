#include <algorithm>

#include "core/graph/uses.h"
#include "ops/passes/formula.h"
#include "ops/passes/passes.h"

namespace runner {
namespace {

/// A short function of one int8 tensor and of constants, such as a dequantisation.
bool is_widening(const Graph& graph, const Node& node) {
  constexpr std::size_t kShort = 6;
  const auto* elementwise = std::get_if<Elementwise>(&node.op);
  return elementwise != nullptr && elementwise->expression.size() <= kShort && !node.inputs.empty() &&
         graph.dtype(node.inputs[0]) == DType::Int8 && graph.dtype(node.output) != DType::Int8 &&
         std::all_of(node.inputs.begin() + 1, node.inputs.end(),
                     [&](ValueId v) { return graph.constant(v) != nullptr; });
}

}  // namespace

void inline_widenings(Graph& graph, const Capabilities& device) {
  const Uses uses(graph);
  for (const Node& node : graph.nodes) {
    if (!is_widening(graph, node)) continue;
    for (const int position : uses.readers(node.output)) {
      Node& reader = graph.nodes[position];
      if (!std::holds_alternative<Elementwise>(reader.op)) continue;
      if (auto formula = substitute(formula_of(reader), node.output, formula_of(node), room_for_operands(1, device)))
        set_formula(reader, std::move(*formula));
    }
  }
  remove_dead_nodes(graph);
}

}  // namespace runner
