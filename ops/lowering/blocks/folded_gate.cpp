#include "ops/lowering/blocks/folded_gate.h"

#include <algorithm>
#include <array>
#include <bit>

#include "ops/passes/formula.h"

namespace runner {
namespace {

/// The value that `value` is a reshape of, or itself.
ValueId before_reshapes(const Graph& graph, const Uses& uses, ValueId value) {
  while (uses.producer[value] >= 0 && is_one_of<Reshape>(graph.nodes[uses.producer[value]].op)) {
    value = graph.nodes[uses.producer[value]].inputs[0];
  }
  return value;
}

bool comes_from_sibling(const Graph& graph, const Uses& uses, ValueId value, const Node& product) {
  const int maker = uses.producer[before_reshapes(graph, uses, value)];
  return maker >= 0 && is_one_of<Convolution, MatMul>(graph.nodes[maker].op) &&
         before_reshapes(graph, uses, graph.nodes[maker].inputs[0]) == before_reshapes(graph, uses, product.inputs[0]);
}

/// How often the expression's steps take its input at this position.
Index uses_of_input(const Expression& expression, int input) {
  Index count = 0;
  for (const Step& step : expression) {
    const std::array operands{step.a, step.b, step.c};
    count += std::ranges::count_if(std::span(operands).first(operand_count(step.op)), [&](int earlier) {
      return expression[earlier].op == ScalarOp::Input && expression[earlier].a == input;
    });
  }
  return count;
}

}  // namespace

std::optional<GatedProduct> split_off_gate(const Graph& graph, const Uses& uses, const Node& node) {
  const Expression& steps = node.epilogue.expression;
  if (!is_one_of<Convolution, MatMul>(node.op) || steps.empty() || steps.back().op != ScalarOp::Multiply ||
      steps.back().on_integers) {
    return std::nullopt;
  }
  for (const Step& factor : {steps[steps.back().a], steps[steps.back().b]}) {
    if (factor.op != ScalarOp::Input || factor.a == 0 || uses_of_input(steps, factor.a) != 1) continue;
    const ValueId gate = node.epilogue.operands[factor.a - 1];
    if (graph.type(gate) != graph.type(node.output) || !comes_from_sibling(graph, uses, gate, node)) continue;
    const Formula one{{{.op = ScalarOp::Constant, .bits = std::bit_cast<std::uint32_t>(1.0F)}}, {kOwnResult}};
    GatedProduct split{node, gate};
    set_formula(split.ungated, substitute(formula_of(node), gate, one, kMaxEpilogueOperands).value());
    return split;
  }
  return std::nullopt;
}

}  // namespace runner
