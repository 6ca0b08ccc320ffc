#include "ops/passes/patterns/patterns.h"
#include "ops/passes/patterns/rewriter.h"

namespace runner {
namespace {

/// How many consecutive elements of `whole` get the same element of a bias that broadcasts to it.
Index run_length(const Shape& bias, const Shape& whole) {
  Index length = 1;
  for (std::size_t axis = whole.size(); axis > 0 && bias[axis - 1] == 1; --axis) length *= whole[axis - 1];
  return length;
}

std::optional<ValueId> drop_cancelled_bias_at(Rewriter& rewriter, const Node& node) {
  const auto* normalize = std::get_if<Normalize>(&node.op);
  if (normalize == nullptr || !normalize->subtract_mean) return std::nullopt;
  ValueId sum = node.inputs[0];
  while (rewriter.made_by<Reshape>(sum) != nullptr && rewriter.is_private(sum)) sum = rewriter.producer(sum)->inputs[0];
  const ScalarCall call = rewriter.scalar_call(sum);
  auto [x, bias] = call.operands;
  if (x >= 0 && rewriter.graph().constant(x)) std::swap(x, bias);
  if (call.op != ScalarOp::Add || x < 0 || bias < 0 || !rewriter.is_private(sum) || !rewriter.graph().constant(bias) ||
      rewriter.shape(x) != rewriter.shape(sum)) {
    return std::nullopt;
  }
  const Shape shape = rewriter.shape(node.output);
  const Index reach = element_count({shape.begin() + normalize->first_axis, shape.end()});
  if (run_length(rewriter.shape(bias), rewriter.shape(sum)) % reach != 0) return std::nullopt;
  return rewriter.add(*normalize, {rewriter.reshape(x, shape)}, shape);
}

}  // namespace

void drop_cancelled_biases(Graph& graph) {
  Rewriter::apply(graph, drop_cancelled_bias_at);
}

}  // namespace runner
