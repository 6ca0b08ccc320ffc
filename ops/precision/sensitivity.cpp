#include "ops/precision/sensitivity.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "core/base/half.h"
#include "ops/passes/formula.h"

namespace runner {
namespace {

/// A set of reasons to care about a value's rounding. They travel backwards from the op that has one.
using Reasons = unsigned;
/// It needs fp32 only in memory.
constexpr Reasons kMagnified = 1;
/// These also need the product that makes the value in fp32.
constexpr Reasons kPosition = 2, kDivisor = 4, kAmplified = 64;
/// And these need every product before it: a sine shows the absolute error of a large phase, and a logarithm that of
/// the smallest elements.
constexpr Reasons kPhase = 8, kLogged = 16;
/// It needs fp32 in memory if it may hold a mask.
constexpr Reasons kScores = 32;

/// Added to a score, this much already rounds away its first digits in fp16.
constexpr float kLeastMask = 1000;

/// NaN unless the step is a float constant.
float number_at(const Expression& expression, int position) {
  const Step& step = expression[position];
  return step.op == ScalarOp::Constant && !step.on_integers ? std::bit_cast<float>(step.bits) : NAN;
}

/// Constants this large are there to restore channels that are tiny, which their larger neighbours would hide from a
/// gauge.
bool amplifies(const Graph& graph, ValueId factor) {
  return factor != kOwnResult && graph.constant(factor) && graph.constant(factor)->largest() > kLargestHalf;
}

/// The reasons of a step's operand `which`, given those of its result.
Reasons operand_reasons(const Expression& expression, const Step& step, int which, Reasons after) {
  using enum ScalarOp;
  if ((step.op >= Equal && step.op <= LessEqual) || (step.op == Select && which == 0)) return 0;
  if (step.on_integers) return after;
  // A norm is as precise as the elements that it sums.
  const Reasons of_magnitude = after & ~(kMagnified | kDivisor);
  switch (step.op) {
    case Sin:
    case Cos:
    case Tan:
    case Remainder:
    case Modulo: return kPhase;
    case Log: return after | kLogged;
    case Floor:
    case Ceil:
    case FloorDivide: return after | kPosition;
    case Reciprocal:
    case Rsqrt: return after | kDivisor;
    case Divide: return which == 1 ? after | kDivisor : after;
    case Sqrt: return after | kMagnified;
    case Abs:
    case Square: return of_magnitude;
    case Multiply: return step.a == step.b ? of_magnitude : after;
    case Power: {
      const float exponent = number_at(expression, step.b);
      return exponent >= 1 ? of_magnitude : after | (exponent < 0 ? kDivisor : kMagnified);
    }
    case Add:
    case Maximum: {
      const bool keeps_from_zero = number_at(expression, which == 0 ? step.b : step.a) >= 0.5F;
      return keeps_from_zero ? after & ~(kLogged | kDivisor) : after;
    }
    // These turn a small absolute error into a small relative one.
    case Exp:
    case Sigmoid:
    case Softplus:
    case Tanh: return after & kScores;
    case Sign:
    case Quantise: return 0;
    default: return after;
  }
}

/// Hands the reasons of a node's output to its formula's inputs, and returns those of its kernel's own result.
Reasons through_formula(const Graph& graph, const Node& node, std::vector<Reasons>& reasons) {
  if (node.epilogue.expression.empty() && !is_one_of<Elementwise>(node.op)) return reasons[node.output];
  const auto [expression, inputs] = formula_of(node);
  std::vector<Reasons> of_steps(expression.size());
  of_steps.back() = reasons[node.output];
  Reasons own = 0;
  for (std::size_t i = expression.size(); i-- > 0;) {
    const Step& step = expression[i];
    if (step.op == ScalarOp::Input) (inputs[step.a] == kOwnResult ? own : reasons[inputs[step.a]]) |= of_steps[i];
    const std::array operands{step.a, step.b, step.c};
    for (int which = 0; which < operand_count(step.op); ++which) {
      of_steps[operands[which]] |= operand_reasons(expression, step, which, of_steps[i]);
      if (step.op != ScalarOp::Multiply) continue;
      const Step& other = expression[operands[1 - which]];
      if (other.op == ScalarOp::Input && amplifies(graph, inputs[other.a])) of_steps[operands[which]] |= kAmplified;
    }
  }
  return own;
}

bool needs_fp32_product(Reasons reasons) {
  return (reasons & (kPosition | kDivisor | kAmplified | kPhase | kLogged)) != 0;
}

/// The reasons of a kernel's input, given those of its result.
Reasons input_reasons(const Node& node, std::size_t position, Reasons after) {
  if (is_one_of<Attention>(node.op) && position == 3) return kScores;
  if (is_product(node)) return needs_fp32_product(after) ? (after & (kPhase | kLogged)) | kMagnified : 0;
  if (is_one_of<Gather, GridSample, RoiAlign, RoiPool>(node.op) && position > 0) return kPosition;
  if (is_one_of<Scatter>(node.op) && position == 1) return kPosition;
  if (is_one_of<ArgReduce, TopK, Resample>(node.op)) return 0;
  if (is_one_of<Softmax>(node.op)) return kScores;
  if (is_one_of<Normalize>(node.op)) return after & kPhase;
  if (const auto* reduce = std::get_if<Reduce>(&node.op)) {
    const bool picks = reduce->kind == Reduce::Kind::Max || reduce->kind == Reduce::Kind::Min;
    if (picks) return (after & ~(kMagnified | kDivisor)) | kScores;
    if ((after & kDivisor) != 0) return (after & ~kDivisor) | kMagnified;
  }
  return after;
}

/// A mask comes from a large constant or from the caller, and lasts until a product or a normalisation.
std::vector<bool> find_possible_masks(const Graph& graph, const std::vector<Reasons>& reasons) {
  std::vector<bool> masks(graph.values.size());
  for (const ValueId input : graph.inputs) masks[input] = !is_integer(graph.dtype(input));
  const auto is_mask = [&](ValueId x) {
    const ConstantPtr& constant = graph.constant(x);
    return constant ? !is_integer(graph.dtype(x)) && constant->largest() >= kLeastMask : bool{masks[x]};
  };
  for (const Node& node : graph.nodes) {
    if ((reasons[node.output] & kScores) == 0) continue;
    const auto* elementwise = std::get_if<Elementwise>(&node.op);
    const Expression& expression = elementwise != nullptr ? elementwise->expression : node.epilogue.expression;
    const bool passes_on = !is_product(node) && !is_one_of<Softmax, Normalize>(node.op);
    bool found = (passes_on && std::ranges::any_of(node.inputs, is_mask)) ||
                 std::ranges::any_of(node.epilogue.operands, is_mask);
    for (int i = 0; i < std::ssize(expression); ++i) found |= std::abs(number_at(expression, i)) >= kLeastMask;
    masks[node.output] = found;
  }
  return masks;
}

}  // namespace

std::vector<Width> find_sensitive_values(const Graph& graph) {
  std::vector<Reasons> reasons(graph.values.size());
  std::vector<Width> widths(graph.values.size());
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    const Reasons own = through_formula(graph, *node, reasons);
    if (is_one_of<Elementwise>(node->op)) continue;
    widths[node->output].computed = needs_fp32_product(own);
    for (std::size_t i = 0; i < node->inputs.size(); ++i) reasons[node->inputs[i]] |= input_reasons(*node, i, own);
    if (!float_factors(graph, *node).empty() && amplifies(graph, node->inputs[1]))
      reasons[node->inputs[0]] |= kAmplified;
  }
  const std::vector<bool> masks = find_possible_masks(graph, reasons);
  for (std::size_t value = 0; value < widths.size(); ++value) {
    widths[value].stored = (reasons[value] & ~kScores) != 0 || (reasons[value] != 0 && masks[value]);
  }
  return widths;
}

}  // namespace runner
