#include "ops/passes/patterns/branch.h"
#include "ops/passes/patterns/patterns.h"

namespace runner {
namespace {

/// Whether they are one value, or reshapes of one value to one shape.
bool are_same(const Rewriter& rewriter, ValueId a, ValueId b) {
  const Node *first = rewriter.made_by<Reshape>(a), *second = rewriter.made_by<Reshape>(b);
  return a == b || (first != nullptr && second != nullptr && first->inputs == second->inputs &&
                    rewriter.shape(a) == rewriter.shape(b));
}

/// Merges the attention's operands from `first` on, if they are all projections of one value.
bool merge_from(Rewriter& rewriter, std::vector<ValueId>& inputs, int first) {
  std::vector<Branch> branches;
  std::vector<std::vector<const Node*>> views;
  for (int i = first; i < 3; ++i) {
    ValueId x = inputs[i];
    views.push_back(rewriter.skip_views(x));
    const std::optional<Branch> branch = rewriter.shape(x).size() == 4 ? branch_to(rewriter, x, 1) : std::nullopt;
    if (!branch) return false;
    branches.push_back(*branch);
    if (!are_same(rewriter, branch->source(), branches[0].source()) || !are_alike(rewriter, branches[0], *branch))
      return false;
  }
  const Convolution& convolution = std::get<Convolution>(branches[0].kernel->op);
  if (convolution.groups != 1 || convolution.transposed) return false;

  const Shape shape = rewriter.shape(branches[0].kernel->output);
  const ValueId all = merge_branches(rewriter, branches, branches[0].source(), 1);
  for (int i = 0; first + i < 3; ++i) {
    const ValueId part = rewriter.add(Slice{{0, i * shape[1], 0, 0}, {1, 1, 1, 1}}, {all}, shape);
    inputs[first + i] = rewriter.repeat_views(views[i], part);
  }
  return true;
}

std::optional<ValueId> merge_projections_at(Rewriter& rewriter, const Node& node) {
  if (!is_one_of<Attention>(node.op)) return std::nullopt;
  std::vector<ValueId> inputs = node.inputs;
  // Across two sequences, only the keys and the values share an input.
  if (!merge_from(rewriter, inputs, 0) && !merge_from(rewriter, inputs, 1)) return std::nullopt;
  rewriter.set_layer(node.name);
  return rewriter.add(node.op, std::move(inputs), rewriter.shape(node.output));
}

}  // namespace

void merge_projections(Graph& graph) {
  Rewriter::apply(graph, merge_projections_at);
}

}  // namespace runner
