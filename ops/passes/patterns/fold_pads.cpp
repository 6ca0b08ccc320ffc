#include <algorithm>

#include "ops/passes/patterns/patterns.h"
#include "ops/passes/patterns/rewriter.h"

namespace runner {
namespace {

std::optional<ValueId> fold_pads_at(Rewriter& rewriter, const Node& node) {
  if (!is_one_of<Convolution>(node.op) || is_integer(rewriter.graph().dtype(node.output))) return std::nullopt;
  // A model with its channels last pads first, and then permutes.
  const Node* permute = rewriter.made_by<Permute>(node.inputs[0]);
  const std::vector<int> order = permute != nullptr ? std::get<Permute>(permute->op).order : std::vector{0, 1, 2, 3};
  const Node* padding = rewriter.made_by<Pad>((permute != nullptr ? *permute : node).inputs[0]);
  Convolution convolution = std::get<Convolution>(node.op);
  if (padding == nullptr || convolution.transposed) return std::nullopt;

  const Pad& pad = std::get<Pad>(padding->op);
  const ValueId x = padding->inputs[0];
  for (const int i : {0, 1}) {
    if (rewriter.shape(x)[order[i]] != rewriter.shape(padding->output)[order[i]]) return std::nullopt;
    convolution.window.pad[i] += pad.before[order[2 + i]];
  }
  constexpr Index kMaxPad = Index{1} << 20;  // Keeps the window's reach within 32 bits.
  if (pad.value_bits != 0 || std::ranges::max(convolution.window.pad) > kMaxPad) return std::nullopt;
  return rewriter.add(convolution, {permute != nullptr ? rewriter.permute(x, order) : x, node.inputs[1]},
                      rewriter.shape(node.output));
}

}  // namespace

void fold_pads(Graph& graph) {
  Rewriter::apply(graph, fold_pads_at);
}

}  // namespace runner
