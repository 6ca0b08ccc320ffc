#include "ops/passes/patterns/branch.h"
#include "ops/passes/patterns/patterns.h"

namespace runner {
namespace {

/// Whether `x` is the run of channels of `whole` that starts at `first`.
bool is_channels_of(const Rewriter& rewriter, ValueId x, ValueId whole, Index first) {
  const Node* node = rewriter.made_by<Slice>(x);
  if (node == nullptr || node->inputs[0] != whole) return false;
  const Slice& slice = std::get<Slice>(node->op);
  Shape shape = rewriter.shape(whole);
  shape[1] = rewriter.shape(x)[1];
  return shape == rewriter.shape(x) && slice.starts == std::vector<Index>{0, first, 0, 0} &&
         slice.steps == std::vector<Index>(4, 1);
}

std::optional<ValueId> merge_split_groups_at(Rewriter& rewriter, const Node& node) {
  const auto* concat = std::get_if<Concat>(&node.op);
  if (concat == nullptr || concat->axis != 1) return std::nullopt;
  std::vector<Branch> branches;
  ValueId whole = -1;
  Index channels = 0;
  for (const ValueId part : node.inputs) {
    const std::optional<Branch> branch = branch_to(rewriter, part, 1);
    if (!branch || !are_alike(rewriter, branches.empty() ? *branch : branches[0], *branch)) return std::nullopt;
    const Node* slice = rewriter.made_by<Slice>(branch->source());
    if (whole < 0 && slice != nullptr) whole = slice->inputs[0];
    if (!is_channels_of(rewriter, branch->source(), whole, channels)) return std::nullopt;
    channels += rewriter.shape(branch->source())[1];
    branches.push_back(*branch);
  }
  if (channels != rewriter.shape(whole)[1]) return std::nullopt;
  const Index groups = std::get<Convolution>(branches[0].kernel->op).groups * std::ssize(branches);
  return merge_branches(rewriter, branches, whole, groups);
}

}  // namespace

void merge_split_groups(Graph& graph) {
  Rewriter::apply(graph, merge_split_groups_at);
}

}  // namespace runner
