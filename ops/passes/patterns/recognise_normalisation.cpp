#include <algorithm>

#include "ops/passes/patterns/patterns.h"
#include "ops/passes/patterns/rewriter.h"

namespace runner {
namespace {

/// The operand of `op`, or -1. Every helper here passes -1 on.
ValueId operand_of(const Rewriter& rewriter, ValueId x, ScalarOp op) {
  const ScalarCall call = rewriter.scalar_call(x);
  return call.op == op ? call.operands[0] : -1;
}

ValueId base_of(const Rewriter& rewriter, ValueId x, float exponent) {
  const ScalarCall call = rewriter.scalar_call(x);
  return call.op == ScalarOp::Power && call.operands[1] < 0 && call.numbers[1] == exponent ? call.operands[0] : -1;
}

ValueId under_root(const Rewriter& rewriter, ValueId x) {
  return std::max(operand_of(rewriter, x, ScalarOp::Sqrt), base_of(rewriter, x, 0.5F));
}

ValueId under_inverse_root(const Rewriter& rewriter, ValueId x) {
  const ScalarCall call = rewriter.scalar_call(x);
  const bool one_over = call.op == ScalarOp::Divide && call.operands[0] < 0 && call.numbers[0] == 1;
  const ValueId inverted = one_over ? call.operands[1] : operand_of(rewriter, x, ScalarOp::Reciprocal);
  return std::max(
      {operand_of(rewriter, x, ScalarOp::Rsqrt), base_of(rewriter, x, -0.5F), under_root(rewriter, inverted)});
}

ValueId squared_in(const Rewriter& rewriter, ValueId x) {
  const ScalarCall call = rewriter.scalar_call(x);
  if (call.op == ScalarOp::Multiply && call.operands[0] == call.operands[1]) return call.operands[0];
  return std::max(operand_of(rewriter, x, ScalarOp::Square), base_of(rewriter, x, 2));
}

ValueId averaged_in(const Rewriter& rewriter, ValueId x) {
  const Node* node = rewriter.made_by<Reduce>(x);
  return node != nullptr && std::get<Reduce>(node->op).kind == Reduce::Kind::Mean ? node->inputs[0] : -1;
}

/// `x`, if `centred` is x less its mean, and that mean has this shape.
ValueId centred_in(const Rewriter& rewriter, ValueId centred, const Shape& statistics) {
  const ScalarCall call = rewriter.scalar_call(centred);
  const auto [x, mean] = call.operands;
  const bool matches = call.op == ScalarOp::Subtract && x >= 0 && averaged_in(rewriter, mean) == x;
  return matches && rewriter.shape(mean) == statistics ? x : -1;
}

/// Replaces `numerator / sqrt(radicand)`.
std::optional<ValueId> rewrite_quotient(Rewriter& rewriter, ValueId numerator, ValueId radicand) {
  const auto [variance, epsilon] =
      rewriter.scalar_call(radicand).with_number(ScalarOp::Add).value_or(std::pair{radicand, 0.0F});
  const ValueId deviation = squared_in(rewriter, averaged_in(rewriter, variance));
  if (numerator < 0 || deviation < 0) return std::nullopt;
  const Shape shape = rewriter.shape(deviation);
  const Shape statistics = rewriter.shape(variance);
  const ValueId x = centred_in(rewriter, numerator, statistics);
  if (deviation != numerator && (x < 0 || x != centred_in(rewriter, deviation, statistics))) return std::nullopt;

  // The averaged axes must be consecutive.
  int first = 0;
  int end = static_cast<int>(shape.size());
  while (first < end && shape[first] == statistics[first]) ++first;
  while (first < end && shape[end - 1] == statistics[end - 1]) --end;
  if (first == end || element_count({statistics.begin() + first, statistics.begin() + end}) != 1) return std::nullopt;
  return rewriter.add(Normalize{first, end, epsilon, x >= 0}, {x >= 0 ? x : numerator}, shape);
}

std::optional<ValueId> recognise_normalisation_at(Rewriter& rewriter, const Node& node) {
  const ScalarCall call = rewriter.scalar_call(node.output);
  const auto [a, b] = call.operands;
  if (call.op == ScalarOp::Divide) return rewrite_quotient(rewriter, a, under_root(rewriter, b));
  if (call.op != ScalarOp::Multiply) return std::nullopt;
  const std::optional<ValueId> result = rewrite_quotient(rewriter, a, under_inverse_root(rewriter, b));
  return result ? result : rewrite_quotient(rewriter, b, under_inverse_root(rewriter, a));
}

}  // namespace

void recognise_normalisation(Graph& graph) {
  Rewriter::apply(graph, recognise_normalisation_at);
}

}  // namespace runner
