#include <algorithm>

#include "ops/passes/patterns/branch.h"
#include "ops/passes/patterns/patterns.h"
#include "ops/passes/picked_rows.h"

namespace runner {
namespace {

bool reorders_rows(const std::vector<int>& order, const Shape& source) {
  std::vector<int> moving = order;
  std::erase_if(moving, [&](int axis) { return source[axis] == 1; });
  return !std::ranges::is_sorted(moving) && order.back() + 1 == std::ssize(order);
}

/// Normalisation reads rows wherever they lie, and writes them in order.
std::optional<ValueId> hoist_above_normalisation(Rewriter& rewriter, const Node& node, const std::vector<int>& order) {
  const std::optional<Branch> branch = branch_to(rewriter, node.inputs[0], order.back());
  const auto* normalize = branch ? std::get_if<Normalize>(&branch->kernel->op) : nullptr;
  if (normalize == nullptr || normalize->first_axis != order.back()) return std::nullopt;
  return repeat_branch(rewriter, *branch, rewriter.permute(branch->source(), order), rewriter.shape(node.output));
}

/// Above a product, it meets the permute that put the rows out of order, and undoes it.
std::optional<ValueId> hoist_above_product(Rewriter& rewriter, const Node& node, const std::vector<int>& order) {
  const Node* unflatten = rewriter.made_by<Reshape>(node.inputs[0]);
  if (unflatten == nullptr || !rewriter.is_private(unflatten->output)) return std::nullopt;
  Shape rows = rewriter.shape(unflatten->output);
  const Shape flat{element_count(rows) / rows.back(), rows.back(), 1, 1};
  if (rewriter.shape(unflatten->inputs[0]) != flat) return std::nullopt;
  const std::optional<Branch> branch = branch_to(rewriter, unflatten->inputs[0], 1);
  if (!branch || !is_one_of<Convolution>(branch->kernel->op)) return std::nullopt;
  const Node* flatten = rewriter.made_by<Reshape>(branch->source());
  if (flatten == nullptr || rewriter.made_by<Permute>(flatten->inputs[0]) == nullptr) return std::nullopt;

  const Shape source = rewriter.shape(branch->source());
  rows.back() = element_count(source) / source[0];
  const ValueId x = rewriter.reshape(rewriter.permute(rewriter.reshape(flatten->inputs[0], rows), order), source);
  return rewriter.reshape(repeat_branch(rewriter, *branch, x, flat), rewriter.shape(node.output));
}

/// For a gather that only shuffles the rows of a matrix.
std::optional<ValueId> hoist_gather(Rewriter& rewriter, const Node& node) {
  const Shape matrix = rewriter.shape(node.output);
  if (rewriter.shape(node.inputs[0]) != matrix || !picked_rows(rewriter.graph(), node)) return std::nullopt;
  ValueId rows = node.inputs[0];
  while (rewriter.made_by<Reshape>(rows) != nullptr && rewriter.is_private(rows))
    rows = rewriter.producer(rows)->inputs[0];
  const Shape flat{matrix[0], matrix[1], 1, 1};
  const std::optional<Branch> branch = rewriter.shape(rows) == flat ? branch_to(rewriter, rows, 1) : std::nullopt;
  if (!branch || !is_one_of<Convolution>(branch->kernel->op)) return std::nullopt;

  const Shape source = rewriter.shape(branch->source()), lines{source[0], element_count(source) / source[0]};
  const ValueId x = rewriter.add(node.op, {rewriter.reshape(branch->source(), lines), node.inputs[1]}, lines);
  return rewriter.reshape(repeat_branch(rewriter, *branch, rewriter.reshape(x, source), flat), matrix);
}

std::optional<ValueId> hoist_row_permutes_at(Rewriter& rewriter, const Node& node) {
  if (is_one_of<Gather>(node.op)) return hoist_gather(rewriter, node);
  const auto* permute = std::get_if<Permute>(&node.op);
  if (permute == nullptr || !reorders_rows(permute->order, rewriter.shape(node.inputs[0]))) return std::nullopt;
  const std::optional<ValueId> result = hoist_above_normalisation(rewriter, node, permute->order);
  return result ? result : hoist_above_product(rewriter, node, permute->order);
}

}  // namespace

void hoist_row_permutes(Graph& graph) {
  Rewriter::apply(graph, hoist_row_permutes_at);
}

}  // namespace runner
