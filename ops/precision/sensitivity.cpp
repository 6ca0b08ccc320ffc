#include "ops/precision/sensitivity.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "core/base/half.h"
#include "ops/passes/formula.h"
#include "ops/precision/constants.h"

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
/// It is one side of a difference of two variables. If it is a rounded number, the difference is a remainder.
constexpr Reasons kSubtracted = 128;

/// Added to a score, this much already rounds away its first digits in fp16.
constexpr float kLeastMask = 1000;
/// On an offset this large, fp16 rounds a signal of 1 by more than a hundredth.
constexpr float kLeastOffset = 64;

/// NaN unless the step is a float constant.
float number_at(const Expression& expression, int position) {
  const Step& step = expression[position];
  return step.op == ScalarOp::Constant && !step.on_integers ? std::bit_cast<float>(step.bits) : NAN;
}

const Constant* constant_at(const ConstantsBehind& constants, const Formula& formula, int position) {
  const Step& step = formula.expression[position];
  return step.op == ScalarOp::Input && !step.on_integers ? constants[formula.inputs[step.a]] : nullptr;
}

/// Factors this large are there to restore channels that are tiny, which their larger neighbours would hide from a
/// gauge.
bool amplifies(const Constant* factors) {
  return factors != nullptr && factors->largest() > kLargestHalf;
}

/// Divisors that are as small do the same.
bool amplifies(const ConstantsBehind& constants, const Formula& formula, const Step& step) {
  const auto operand = [&](int position) { return constant_at(constants, formula, position); };
  if (step.op == ScalarOp::Divide) return operand(step.b) != nullptr && operand(step.b)->magnitudes().tiny > 0;
  return step.op == ScalarOp::Multiply && (amplifies(operand(step.a)) || amplifies(operand(step.b)));
}

/// Whether it goes to or from integer codes, whose own rounding is coarser than fp16's.
bool quantises(const Expression& expression) {
  return std::ranges::any_of(expression, [](const Step& step) {
    return step.op == ScalarOp::Quantise || step.op == ScalarOp::ToInt || step.op == ScalarOp::ToFloat;
  });
}

/// Whether the step is a large number, or one for each channel. A grid of coordinates is no offset.
bool is_offset(const ConstantsBehind& constants, const Formula& formula, int position) {
  float size = std::abs(number_at(formula.expression, position));
  const Constant* constant = constant_at(constants, formula, position);
  if (constant != nullptr &&
      std::ranges::count_if(constant->type().shape, [](Index extent) { return extent > 1; }) <= 1) {
    size = constant->magnitudes().root_mean_square;
  }
  // What is past fp16's range is a mask.
  return size >= kLeastOffset && size <= kLargestHalf;
}

bool adds_offset(const ConstantsBehind& constants, const Formula& formula, const Step& step) {
  // Zero points, and the biases of integer sums, are in other units than the signal.
  return (step.op == ScalarOp::Add || step.op == ScalarOp::Subtract) &&
         is_offset(constants, formula, step.a) != is_offset(constants, formula, step.b) &&
         !quantises(formula.expression);
}

bool has_formula(const Node& node) {
  return !node.epilogue.expression.empty() || is_one_of<Elementwise>(node.op);
}

/// What a step's operands get of `kSubtracted`, which lasts only while a number is scaled or converted.
Reasons subtraction_reasons(const Expression& expression, const Step& step, Reasons after) {
  using enum ScalarOp;
  switch (step.op) {
    case Subtract: return expression[step.a].op != Constant && expression[step.b].op != Constant ? kSubtracted : 0;
    case Multiply:
    case Divide:
    case ToFloat: return after & kSubtracted;
    case Floor:
    case Ceil:
    case Round:
    case RoundEven:
    case ToInt:
    case FloorDivide: return (after & kSubtracted) != 0 && !step.on_integers ? kPhase : 0;
    default: return 0;
  }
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
    case Round:
    case RoundEven: return quantises(expression) ? after : after | kPosition;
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
Reasons through_formula(const ConstantsBehind& constants, const Node& node, std::vector<Reasons>& reasons) {
  if (!has_formula(node)) return reasons[node.output] & ~kSubtracted;
  const Formula formula = formula_of(node);
  const auto& [expression, inputs] = formula;
  std::vector<Reasons> of_steps(expression.size());
  of_steps.back() = reasons[node.output];
  Reasons own = 0;
  for (std::size_t i = expression.size(); i-- > 0;) {
    const Step& step = expression[i];
    if (step.op == ScalarOp::Input) (inputs[step.a] == kOwnResult ? own : reasons[inputs[step.a]]) |= of_steps[i];
    const std::array operands{step.a, step.b, step.c};
    Reasons of_all = subtraction_reasons(expression, step, of_steps[i]);
    if (amplifies(constants, formula, step)) of_all |= kAmplified;
    // It may cancel an offset in the other operand, and leave mostly that one's rounding.
    if ((of_steps[i] & kScores) == 0 && adds_offset(constants, formula, step)) of_all |= kAmplified;
    for (int which = 0; which < operand_count(step.op); ++which) {
      of_steps[operands[which]] |= of_all | operand_reasons(expression, step, which, of_steps[i] & ~kSubtracted);
    }
  }
  return own & ~kSubtracted;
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
  const ConstantsBehind constants(graph);
  std::vector<Reasons> reasons(graph.values.size());
  std::vector<Width> widths(graph.values.size());
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    const Reasons own = through_formula(constants, *node, reasons);
    if (is_one_of<Elementwise>(node->op)) continue;
    widths[node->output].computed = needs_fp32_product(own);
    for (std::size_t i = 0; i < node->inputs.size(); ++i) reasons[node->inputs[i]] |= input_reasons(*node, i, own);
    if (!float_factors(graph, *node).empty() && amplifies(constants[node->inputs[1]]))
      reasons[node->inputs[0]] |= kAmplified;
  }
  const std::vector<bool> masks = find_possible_masks(graph, reasons);
  for (std::size_t value = 0; value < widths.size(); ++value) {
    const Reasons own = reasons[value] & ~kSubtracted;
    widths[value].stored = (own & ~kScores) != 0 || (own != 0 && masks[value]);
  }
  return widths;
}

std::vector<bool> find_offset_values(const Graph& graph) {
  const ConstantsBehind constants(graph);
  // An offset on the caller's own numbers, as on pixels, is there to centre them.
  std::vector<bool> computed(graph.values.size()), offset(graph.values.size());
  for (const Node& node : graph.nodes) {
    computed[node.output] =
        is_product(node) || std::ranges::any_of(values_read(node), [&](ValueId x) { return computed[x]; });
    if (!computed[node.output] || !has_formula(node) || is_integer(graph.dtype(node.output))) continue;
    const Formula formula = formula_of(node);
    offset[node.output] = std::ranges::any_of(formula.expression,
                                              [&](const Step& step) { return adds_offset(constants, formula, step); });
  }
  return offset;
}

}  // namespace runner
