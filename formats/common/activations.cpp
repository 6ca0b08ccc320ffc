#include "formats/common/activations.h"

#include "core/builder/idioms.h"

namespace runner {

Term exponential_linear(const Term& x, float alpha) {
  return x.apply(ScalarOp::Relu) + x.apply(ScalarOp::Minimum, 0).apply(ScalarOp::Expm1) * alpha;
}

Term gate_halves(const Term& x) {
  GraphBuilder& graph = x.graph;
  const Index half = graph.shape(x.value)[resolve_axis(-1, graph.rank(x.value))] / 2;
  const Term values{graph, graph.slice(x.value, -1, 0, half)}, gates{graph, graph.slice(x.value, -1, half, half)};
  return values * gates.apply(ScalarOp::Gelu);
}

Term log_softmax(const Term& x, int axis) {
  GraphBuilder& graph = x.graph;
  const Term shifted = x - Term{graph, graph.reduce(x.value, Reduce::Kind::Max, {axis})};
  const Term total{graph, graph.reduce(shifted.apply(ScalarOp::Exp).value, Reduce::Kind::Sum, {axis})};
  return shifted - total.apply(ScalarOp::Log);
}

ValueId normalise_groups(GraphBuilder& graph, ValueId x, Index groups, float epsilon, bool subtract_mean) {
  x = reshape(graph, x, {extent_between(graph.shape(x), 0, 1), groups, -1});
  return graph.normalize(x, {2, 3, epsilon, subtract_mean});
}

Term local_mean_square(const Term& x, Index size, bool within) {
  GraphBuilder& graph = x.graph;
  const Shape shape = graph.shape(x.value);
  const Index reach = (size - 1) / 2;
  // Across channels, they become the rows of a single plane.
  const Shape planes = within ? shape : Shape{shape[0], 1, shape[1], shape[2] * shape[3]};
  const Pool pool{.kind = Pool::Kind::Average,
                  .window = {.size = {size, within ? size : 1}, .pad = {reach, within ? reach : 0}},
                  .count_from = {-size, -size},
                  .count_to = {planes[2] + size, planes[3] + size}};
  const ValueId squares = graph.reshape(x.apply(ScalarOp::Square).value, planes);
  return {graph, graph.reshape(graph.pool(squares, pool, {planes[2], planes[3]}), shape)};
}

}  // namespace runner
