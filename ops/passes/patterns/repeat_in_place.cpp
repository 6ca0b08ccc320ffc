#include "ops/lowering/elements/repeats.h"
#include "ops/passes/patterns/patterns.h"
#include "ops/passes/patterns/rewriter.h"

namespace runner {
namespace {

std::optional<ValueId> repeat_in_place_at(Rewriter& rewriter, const Node& node) {
  if (!is_one_of<Elementwise>(node.op) || node.inputs.size() != 2) return std::nullopt;
  const Shape shape = rewriter.shape(node.output);
  for (const int side : {0, 1}) {
    const Node *resize = rewriter.made_by<Resize>(node.inputs[side]),
               *merge = rewriter.made_by<Reshape>(node.inputs[1 - side]);
    if (resize == nullptr || merge == nullptr || rewriter.made_by<Permute>(merge->inputs[0]) == nullptr) continue;
    const Shape blocks = rewriter.shape(merge->inputs[0]);
    if (repeated_blocks(rewriter.graph(), *resize) != blocks || rewriter.shape(resize->output) != shape ||
        rewriter.shape(merge->output) != shape) {
      continue;
    }
    std::vector<ValueId> inputs(2, merge->inputs[0]);
    inputs[side] = rewriter.reshape(resize->inputs[0], one_pixel_a_block(blocks));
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
