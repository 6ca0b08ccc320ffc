#include <algorithm>

#include "core/base/error.h"
#include "core/builder/builder.h"
#include "core/builder/validate.h"
#include "core/graph/scalar_kinds.h"
#include "core/reference/scalar.h"

namespace runner {
namespace {

std::uint8_t append(Expression& expression, Step step) {
  expression.push_back(step);
  return static_cast<std::uint8_t>(expression.size() - 1);
}

}  // namespace

ValueId GraphBuilder::apply(ScalarOp op, std::vector<ValueId> operands) {
  require(op <= ScalarOp::Select && !operands.empty() && std::ssize(operands) == operand_count(op),
          "a scalar op can't take {} operands", operands.size());
  if (op == ScalarOp::ToFloat && !is_integer(dtype(operands[0]))) return operands[0];
  if (op == ScalarOp::ToInt && dtype(operands[0]) == DType::Int32) return operands[0];
  if (op == ScalarOp::ToInt && is_integer(dtype(operands[0]))) return cast(operands[0], DType::Int32);
  const int conditions = op == ScalarOp::Select ? 1 : 0;
  if (conditions > 0 && !is_integer(dtype(operands[0]))) {
    operands[0] = apply_scalar(ScalarOp::NotEqual, operands[0], 0);
  }

  Shape result;
  for (const ValueId x : operands) result = broadcast_shapes(result, graph_.shape(x));
  const bool on_integers =
      operand_kind(op) != OperandKind::Float &&
      std::all_of(operands.begin() + conditions, operands.end(), [this](ValueId x) { return is_integer(dtype(x)); });

  Expression expression;
  std::vector<ValueId> inputs;
  std::array<std::uint8_t, 3> steps{};
  for (int i = 0; i < std::ssize(operands); ++i) {
    const ValueId x = operands[i];
    const bool integer = is_integer(dtype(x));
    const bool converts = integer && !on_integers && i >= conditions;
    if (is_constant(x) && element_count(graph_.shape(x)) == 1) {
      const Tensor value = constant_value(x);
      const std::uint32_t bits = converts ? to_word(value.number(0), DType::Float32) : value.words()[0];
      steps[i] = append(expression, {.op = ScalarOp::Constant, .on_integers = integer && !converts, .bits = bits});
      continue;
    }
    const auto position = static_cast<std::uint8_t>(std::ranges::find(inputs, x) - inputs.begin());
    if (position == inputs.size()) inputs.push_back(x);
    steps[i] = append(expression, {ScalarOp::Input, integer, position});
    if (converts) steps[i] = append(expression, {ScalarOp::ToFloat, true, steps[i]});
  }
  append(expression, {op, on_integers, steps[0], steps[1], steps[2]});

  for (ValueId& x : inputs) x = with_rank(x, result.size());
  const DType type = gives_integer(expression.back()) ? DType::Int32 : DType::Float32;
  return add(Elementwise{std::move(expression)}, std::move(inputs), {type, std::move(result)});
}

ValueId GraphBuilder::apply_scalar(ScalarOp op, ValueId x, double value) {
  const bool integer = is_integer(dtype(x)) && operand_kind(op) != OperandKind::Float;
  return apply(op, {x, scalar(value, integer ? DType::Int32 : DType::Float32)});
}

ValueId GraphBuilder::clamp(ValueId x, double low, double high) {
  return apply_scalar(ScalarOp::Minimum, apply_scalar(ScalarOp::Maximum, x, low), high);
}

ValueId GraphBuilder::cast(ValueId x, DType dtype) {
  const DType from = graph_.dtype(x);
  if (from == dtype) return x;
  if (!is_integer(dtype)) return apply(ScalarOp::ToFloat, {x});

  Expression expression;
  std::uint8_t last = append(expression, {ScalarOp::Input, is_integer(from)});
  if (!is_integer(from)) last = append(expression, {ScalarOp::ToInt, false, last});
  if (dtype != DType::Int32) {
    for (const auto& [op, bound] : {std::pair{ScalarOp::Maximum, -256}, std::pair{ScalarOp::Minimum, 256}}) {
      const Step saturated{.op = ScalarOp::Constant, .on_integers = true, .bits = to_word(bound, dtype)};
      last = append(expression, {op, true, last, append(expression, saturated)});
    }
  }
  return add(Elementwise{std::move(expression)}, {x}, {dtype, shape(x)});
}

}  // namespace runner
