#include "ops/passes/formula.h"

#include <algorithm>

namespace runner {
namespace {

/// The position of `item`, which is added if it is new.
template <typename T>
std::uint8_t intern(std::vector<T>& items, const T& item) {
  const auto position = std::ranges::find(items, item) - items.begin();
  if (position == std::ssize(items)) items.push_back(item);
  return static_cast<std::uint8_t>(position);
}

/// Appends `source`'s steps, sharing repeated ones, and returns the position of its result.
std::uint8_t append(Formula& formula, const Formula& source, std::optional<ValueId> known, std::uint8_t known_step) {
  std::vector<std::uint8_t> moved;
  for (Step step : source.expression) {
    if (step.op == ScalarOp::Input && source.inputs[step.a] == known) {
      moved.push_back(known_step);
      continue;
    }
    if (step.op == ScalarOp::Input) {
      step.a = intern(formula.inputs, source.inputs[step.a]);
      if (formula.inputs[step.a] == kOwnResult) step.on_integers = false;
    }
    const int operands = operand_count(step.op);
    if (operands > 0) step.a = moved[step.a];
    if (operands > 1) step.b = moved[step.b];
    if (operands > 2) step.c = moved[step.c];
    moved.push_back(intern(formula.expression, step));
  }
  return moved.back();
}

}  // namespace

Formula formula_of(const Node& node) {
  if (const auto* elementwise = std::get_if<Elementwise>(&node.op)) return {elementwise->expression, node.inputs};
  Formula formula{node.epilogue.expression, node.epilogue.operands};
  formula.inputs.insert(formula.inputs.begin(), kOwnResult);
  if (formula.expression.empty()) formula.expression.push_back({.op = ScalarOp::Input});
  return formula;
}

void set_formula(Node& node, Formula formula) {
  if (auto* elementwise = std::get_if<Elementwise>(&node.op)) {
    elementwise->expression = std::move(formula.expression);
    node.inputs = std::move(formula.inputs);
  } else {
    node.epilogue = {std::move(formula.expression), {formula.inputs.begin() + 1, formula.inputs.end()}};
  }
}

std::optional<Formula> substitute(const Formula& outer, ValueId value, const Formula& inner, Index most_operands) {
  Formula formula{{}, {inner.inputs.front()}};
  const std::uint8_t computed = append(formula, inner, std::nullopt, 0);
  const std::uint8_t result = append(formula, outer, value, computed);
  formula.expression.resize(result + 1U);  // Steps after the result can't contribute to it.
  if (formula.expression.size() > kMaxEpilogueSteps || std::ssize(formula.inputs) > most_operands + 1) {
    return std::nullopt;
  }
  return formula;
}

}  // namespace runner
