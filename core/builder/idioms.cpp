#include "core/builder/idioms.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/base/error.h"

namespace runner {

Index truncated(double value) {
  return std::isnan(value) ? 0 : static_cast<Index>(std::clamp<double>(value, INT32_MIN, INT32_MAX));
}

int resolve_axis(Index axis, int rank) {
  require(axis >= -rank && axis < rank, "axis {} is out of range for rank {}", axis, rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

std::vector<int> resolve_axes(const std::vector<Index>& axes, int rank) {
  std::vector<int> resolved(checked_rank(std::ssize(axes)));
  std::ranges::transform(axes, resolved.begin(), [&](Index axis) { return resolve_axis(axis, rank); });
  return resolved;
}

int checked_rank(Index rank) {
  require(rank <= kMaxRank, "rank {} is past the limit of {}", rank, kMaxRank);
  return static_cast<int>(rank);
}

Index extent_between(const Shape& shape, int first, int end) {
  require(first >= 0 && first <= end && end <= std::ssize(shape), "shape {} has no axes {} to {}", to_string(shape),
          first, end - 1);
  return element_count({shape.begin() + first, shape.begin() + end});
}

ValueId generate(GraphBuilder& graph, const TensorType& type, const std::function<double(Index)>& element) {
  graph.spend(element_count(type.shape));
  const Tensor values(type);
  for (Index i = 0; i < values.size(); ++i) {
    if (is_integer(type.dtype)) {
      values.ints()[i] = static_cast<std::int32_t>(truncated(element(i)));
    } else {
      values.floats()[i] = static_cast<float>(element(i));
    }
  }
  return graph.constant(values);
}

ValueId integer_vector(GraphBuilder& graph, const std::vector<Index>& values) {
  return generate(graph, {DType::Int32, {std::ssize(values)}}, [&](Index i) { return values[i]; });
}

ValueId positions_along(GraphBuilder& graph, Index count, int axis, int rank) {
  return along_axis(graph, generate(graph, {DType::Int32, {count}}, [](Index i) { return i; }), axis, rank);
}

ValueId filled(GraphBuilder& graph, const TensorType& type, double value) {
  return graph.broadcast(graph.scalar(value, type.dtype), type.shape);
}

ValueId reshape(GraphBuilder& graph, ValueId x, Shape shape) {
  checked_rank(std::ssize(shape));
  if (const auto open = std::ranges::find(shape, -1); open != shape.end()) {
    *open = 1;
    const Index count = element_count(graph.shape(x)), rest = element_count(shape);
    require(rest == 0 || count % rest == 0, "{} values don't divide into parts of shape {}", count, to_string(shape));
    *open = rest == 0 ? 0 : count / rest;
  }
  return graph.reshape(x, std::move(shape));
}

ValueId insert_axis(GraphBuilder& graph, ValueId x, int axis) {
  Shape shape = graph.shape(x);
  shape.insert(shape.begin() + resolve_axis(axis, graph.rank(x) + 1), 1);
  return graph.reshape(x, shape);
}

ValueId element_at(GraphBuilder& graph, ValueId x, int axis, Index index) {
  Shape shape = graph.shape(x);
  shape.erase(shape.begin() + resolve_axis(axis, graph.rank(x)));
  return graph.reshape(graph.slice(x, axis, index, 1), shape);
}

ValueId stack(GraphBuilder& graph, std::vector<ValueId> parts, int axis) {
  for (ValueId& part : parts) part = insert_axis(graph, part, axis);
  return graph.concat(std::move(parts), axis);
}

ValueId move_axis(GraphBuilder& graph, ValueId x, int from, int to) {
  const int rank = graph.rank(x);
  from = resolve_axis(from, rank);
  std::vector<int> order(rank);
  std::iota(order.begin(), order.end(), 0);
  order.erase(order.begin() + from);
  order.insert(order.begin() + resolve_axis(to, rank), from);
  return graph.permute(x, order);
}

ValueId transpose(GraphBuilder& graph, ValueId x) {
  return move_axis(graph, x, -1, -2);
}

ValueId remap_axis(GraphBuilder& graph, ValueId x, int axis, Index count, const std::function<Index(Index)>& position) {
  return graph.take(x, generate(graph, {DType::Int32, {count}}, position), axis);
}

ValueId along_axis(GraphBuilder& graph, ValueId vector, int axis, int rank) {
  Shape shape(rank, 1);
  shape[resolve_axis(axis, rank)] = -1;
  return reshape(graph, vector, shape);
}

}  // namespace runner
