#include <algorithm>

#include "ops/passes/patterns/patterns.h"
#include "ops/passes/patterns/rewriter.h"

namespace runner {
namespace {

/// Whether the resize repeats each pixel as often as `blocks` says, which is (N, C, H, down, W, across).
bool repeats_pixels(const Rewriter& rewriter, const Node& node, const Shape& blocks) {
  const auto& resize = std::get<Resize>(node.op);
  const auto repeats = [&](int i) {
    const auto times = static_cast<float>(blocks[3 + 2 * i]);
    return resize.step[i] * times == 1 && resize.offset[i] >= 0 && resize.offset[i] <= resize.step[i] / 2;
  };
  return resize.filter == Resize::Filter::Floor && repeats(0) && repeats(1) &&
         rewriter.shape(node.inputs[0]) == Shape{blocks[0], blocks[1], blocks[2], blocks[4]};
}

std::optional<ValueId> repeat_in_place_at(Rewriter& rewriter, const Node& node) {
  if (!is_one_of<Elementwise>(node.op) || node.inputs.size() != 2) return std::nullopt;
  const Shape shape = rewriter.shape(node.output);
  for (const int side : {0, 1}) {
    const Node *resize = rewriter.made_by<Resize>(node.inputs[side]),
               *merge = rewriter.made_by<Reshape>(node.inputs[1 - side]);
    if (resize == nullptr || merge == nullptr || rewriter.made_by<Permute>(merge->inputs[0]) == nullptr) continue;
    const Shape blocks = rewriter.shape(merge->inputs[0]);
    if (blocks.size() != 6 || shape != Shape{blocks[0], blocks[1], blocks[2] * blocks[3], blocks[4] * blocks[5]} ||
        rewriter.shape(resize->output) != shape || rewriter.shape(merge->output) != shape ||
        !repeats_pixels(rewriter, *resize, blocks)) {
      continue;
    }
    std::vector<ValueId> inputs(2, merge->inputs[0]);
    inputs[side] = rewriter.reshape(resize->inputs[0], {blocks[0], blocks[1], blocks[2], 1, blocks[4], 1});
    const ValueId result = rewriter.add(node.op, std::move(inputs), blocks);
    rewriter.graph().values[result].type.dtype = rewriter.graph().dtype(node.output);
    return rewriter.reshape(result, shape);
  }
  return std::nullopt;
}

}  // namespace

void repeat_in_place(Graph& graph) {
  Rewriter::apply(graph, repeat_in_place_at);
}

}  // namespace runner
