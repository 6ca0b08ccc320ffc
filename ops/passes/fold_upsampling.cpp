#include <algorithm>

#include "ops/lowering/elements/repeats.h"
#include "ops/passes/passes.h"
#include "ops/passes/patterns/rewriter.h"

// In a picture whose pixels are doubled, a 3x3 window covers only 2x2 of the original ones. Which of its taps share a
// pixel depends on the phase: whether the window's row is odd, and whether its column is.
namespace runner {
namespace {

constexpr Window kThreeByThree{.size = {3, 3}, .pad = {1, 1}};

ConstantPtr weights_of_phase(const Constant& weights, const Shape& shape, const Pair& phase) {
  const Tensor& taps = weights.tensor();
  const Tensor merged({DType::Float32, {shape[0], shape[1], 2, 2}});
  std::ranges::fill(merged.floats(), 0.0F);
  for (Index i = 0; i < taps.size(); ++i) {
    const Index y = (i / 3 % 3 + 1 - phase[0]) / 2, x = (i % 3 + 1 - phase[1]) / 2;
    merged.floats()[i / 9 * 4 + y * 2 + x] += taps.floats()[i];
  }
  return std::make_shared<Constant>(merged);
}

std::optional<ValueId> fold_upsampling_at(Rewriter& rewriter, const Node& node) {
  const auto* convolution = std::get_if<Convolution>(&node.op);
  if (convolution == nullptr || convolution->window != kThreeByThree || convolution->transposed) return std::nullopt;
  Graph& graph = rewriter.graph();
  const Node* resize = rewriter.made_by<Resize>(node.inputs[0]);
  const ConstantPtr weights = graph.constant(node.inputs[1]);
  const auto is_same_everywhere = [&](ValueId operand) {
    return graph.shape(operand)[2] * graph.shape(operand)[3] == 1;
  };
  if (resize == nullptr || !rewriter.is_private(resize->output) || !resize->epilogue.expression.empty() || !weights ||
      weights->quantised() != nullptr || is_integer(weights->type().dtype) || is_integer(graph.dtype(node.output)) ||
      !std::ranges::all_of(node.epilogue.operands, is_same_everywhere)) {
    return std::nullopt;
  }
  const Shape x = rewriter.shape(resize->inputs[0]), w = rewriter.shape(node.inputs[1]),
              y = rewriter.shape(node.output);
  if (repeated_blocks(graph, *resize) != Shape{x[0], x[1], x[2], 2, x[3], 2} || y[2] != 2 * x[2] || y[3] != 2 * x[3])
    return std::nullopt;

  const auto add_phase = [&](const Pair& phase) {
    const Digest key = Hasher().add(weights->digest(), w, phase[0], phase[1]).finish();
    const ValueId filters = rewriter.derive(key, [&] { return weights_of_phase(*weights, w, phase); });
    const Convolution part{{.size = {2, 2}, .pad = {1 - phase[0], 1 - phase[1]}}, convolution->groups};
    const ValueId result = rewriter.add(part, {resize->inputs[0], filters}, {y[0], y[1], x[2], x[3]});
    graph.nodes.back().epilogue = node.epilogue;
    return rewriter.reshape(result, {y[0], y[1], x[2], 1, x[3], 1});
  };
  const auto add_rows = [&](Index phase) {
    return rewriter.add(Concat{5}, {add_phase({phase, 0}), add_phase({phase, 1})}, {y[0], y[1], x[2], 1, x[3], 2});
  };
  return rewriter.reshape(rewriter.add(Concat{3}, {add_rows(0), add_rows(1)}, {y[0], y[1], x[2], 2, x[3], 2}), y);
}

}  // namespace

void fold_upsampling(Graph& graph) {
  Rewriter::apply(graph, fold_upsampling_at);
}

}  // namespace runner
