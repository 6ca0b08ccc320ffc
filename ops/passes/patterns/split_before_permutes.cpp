#include "ops/passes/patterns/patterns.h"
#include "ops/passes/patterns/rewriter.h"

namespace runner {
namespace {

std::optional<ValueId> split_before_permutes_at(Rewriter& rewriter, const Node& node) {
  const Node* permute = is_one_of<Reshape>(node.op) ? rewriter.made_by<Permute>(node.inputs[0]) : nullptr;
  const Node* merge = permute != nullptr ? rewriter.made_by<Reshape>(permute->inputs[0]) : nullptr;
  const Shape result = rewriter.shape(node.output);
  if (merge == nullptr || !rewriter.is_private(merge->output) || !rewriter.is_private(permute->output))
    return std::nullopt;

  // For each axis before the permute, the result's axes that it splits into.
  const Shape merged = rewriter.shape(merge->output);
  std::vector<std::vector<int>> parts(merged.size());
  int next = 0;
  for (const int axis : std::get<Permute>(permute->op).order) {
    Index covered = 1;
    for (; next < std::ssize(result) && (covered < merged[axis] || result[next] == 1); ++next) {
      covered *= result[next];
      parts[axis].push_back(next);
    }
    if (covered != merged[axis]) return std::nullopt;
  }
  Shape split;
  std::vector<int> order(result.size());
  for (const std::vector<int>& axes : parts) {
    for (const int axis : axes) {
      order[axis] = static_cast<int>(split.size());
      split.push_back(result[axis]);
    }
  }
  return rewriter.permute(rewriter.reshape(merge->inputs[0], split), order);
}

}  // namespace

void split_before_permutes(Graph& graph) {
  Rewriter::apply(graph, split_before_permutes_at);
}

}  // namespace runner
