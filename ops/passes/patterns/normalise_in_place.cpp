#include "ops/passes/patterns/patterns.h"
#include "ops/passes/patterns/rewriter.h"

namespace runner {
namespace {

std::optional<ValueId> normalise_in_place_at(Rewriter& rewriter, const Node& node) {
  const Node* inner = is_one_of<Reshape>(node.op) ? rewriter.made_by<Normalize>(node.inputs[0]) : nullptr;
  const Node* flatten = inner != nullptr ? rewriter.made_by<Reshape>(inner->inputs[0]) : nullptr;
  if (flatten == nullptr || !rewriter.is_private(inner->output)) return std::nullopt;
  Normalize normalize = std::get<Normalize>(inner->op);
  const Shape flat = rewriter.shape(inner->output);
  Shape shape = rewriter.shape(flatten->inputs[0]);
  if (normalize.end_axis != std::ssize(flat) || shape.size() != 4 || shape != rewriter.shape(node.output))
    return std::nullopt;

  const Index lines = element_count({flat.begin(), flat.begin() + normalize.first_axis});
  const Index groups = lines / shape[0];
  if (lines % shape[0] != 0 || shape[1] % groups != 0) return std::nullopt;
  shape[1] /= groups;
  shape.insert(shape.begin() + 1, groups);
  normalize.first_axis = 2;
  normalize.end_axis = 5;
  rewriter.set_layer(inner->name);
  const ValueId y = rewriter.add(normalize, {rewriter.reshape(flatten->inputs[0], shape)}, shape);
  return rewriter.reshape(y, rewriter.shape(node.output));
}

}  // namespace

void normalise_in_place(Graph& graph) {
  Rewriter::apply(graph, normalise_in_place_at);
}

}  // namespace runner
