#include "formats/onnx/ops/wide_integers.h"

#include <algorithm>

#include "core/builder/validate.h"
#include "core/graph/expression_writer.h"
#include "formats/common/movement.h"
#include "formats/onnx/tensors.h"

namespace runner::from_onnx {
namespace {

[[noreturn]] void refuse() {
  fail(Fault::Unsupported, "arithmetic on integers that need more than 32 bits is not supported");
}

void refuse_saturated(const Layer& layer, const Term& x) {
  const Axes axes = all_axes(static_cast<int>(layer.graph.shape(x.value).size()));
  if (layer.on_host(layer.graph.reduce(is_unsaturated(x).value, Reduce::Kind::Min, axes)).number(0) == 0) refuse();
}

}  // namespace

Term is_unsaturated(const Term& x) {
  return x.apply(ScalarOp::NotEqual, INT32_MIN) * x.apply(ScalarOp::NotEqual, INT32_MAX);
}

bool is_saturated_constant(const Layer& layer, int input) {
  const auto saturated = [](std::int32_t x) { return x == INT32_MIN || x == INT32_MAX; };
  return is_wide(layer.type(input)) && layer.graph.is_constant(layer.input(input)) &&
         std::ranges::any_of(layer.on_host(layer.input(input)).ints(), saturated);
}

void refuse_saturated_constants(const Layer& layer) {
  for (int input = 0; input < layer.input_count(); ++input) {
    if (is_saturated_constant(layer, input)) refuse();
  }
}

void refuse_saturated_inputs(const Layer& layer) {
  refuse_saturated_constants(layer);
  for (int input = 0; input < layer.input_count(); ++input) {
    if (layer.operand(input).may_saturate) refuse_saturated(layer, layer.term(input));
  }
}

ValueId saturating(GraphBuilder& graph, ScalarOp op, ValueId a, ValueId b) {
  const Shape shape = broadcast_shapes(graph.shape(a), graph.shape(b));
  ExpressionWriter writer(graph.graph());
  const auto input = [&](ValueId x) {
    Shape extents = graph.shape(x);
    extents.insert(extents.begin(), shape.size() - extents.size(), 1);
    return writer.input(graph.reshape(x, extents));
  };
  const auto left = input(a), right = input(b), exact = left.apply(op, right), first = left.to_float();
  auto estimate = first, magnitude = first.apply(ScalarOp::Abs);
  if (op == ScalarOp::Add || op == ScalarOp::Subtract || op == ScalarOp::Multiply || op == ScalarOp::Power) {
    const auto second = right.to_float();
    estimate = first.apply(op, second);
    magnitude = magnitude.apply(ScalarOp::Maximum, second.apply(ScalarOp::Abs))
                    .apply(ScalarOp::Maximum, estimate.apply(ScalarOp::Abs));
    // Two saturated values must not cancel.
    if (op == ScalarOp::Add || op == ScalarOp::Subtract) estimate = estimate.apply(ScalarOp::Add, 0.5);
  }
  const auto overflows = (magnitude * 0x1p-31).apply(ScalarOp::Minimum, 1).apply(ScalarOp::ToInt);
  exact.apply(ScalarOp::Add, ((estimate * 0x1p32).apply(ScalarOp::ToInt) - exact) * overflows);
  return graph.add(writer.op(), writer.inputs(), {DType::Int32, shape});
}

Operand accumulated(const Layer& layer, const Accumulation& accumulate, const Accumulation& inner) {
  const Term exact{layer.graph, accumulate(layer.term(0))};
  if (!is_wide(layer.type(0))) return {layer.graph.cast(exact.value, held_as(layer.type(0))), layer.type(0)};
  // Saturated elements count as infinite, so two of them may give NaN.
  const Term sum{layer.graph, (inner ? inner : accumulate)(layer.floats(0) / is_unsaturated(layer.term(0)))};
  const Term estimate = sum.apply(ScalarOp::Equal, sum).select(sum, sum.number(0x1p32)).apply(ScalarOp::ToInt);
  if (inner) refuse_saturated(layer, estimate);
  const ValueId y =
      is_unsaturated(estimate).select({layer.graph, layer.graph.cast(exact.value, DType::Int32)}, estimate).value;
  return {.value = y, .type = layer.type(0), .may_saturate = !layer.graph.is_constant(y)};
}

}  // namespace runner::from_onnx
