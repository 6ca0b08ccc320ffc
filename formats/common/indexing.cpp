#include "formats/common/indexing.h"

#include <algorithm>
#include <cmath>

#include "core/base/error.h"
#include "core/builder/idioms.h"

namespace runner {
namespace {

Term counted_from_end(const Term& index, const Term& extent) {
  return index.apply(ScalarOp::Less, 0).select(index + extent, index);
}

/// Rows of a tensor whose leading axes are `extents`, from coordinates along the last axis. -1 if out of range.
ValueId row_numbers(const Term& coordinates, const Shape& extents) {
  GraphBuilder& graph = coordinates.graph;
  const Term limits{graph, integer_vector(graph, extents)};
  const Term at = counted_from_end(coordinates, limits);
  const Term outside = at.apply(ScalarOp::Less, 0) + limits.apply(ScalarOp::LessEqual, at);
  const auto sum = [&](const Term& x) {
    return Term{graph, element_at(graph, graph.reduce(x.value, Reduce::Kind::Sum, {-1}), -1, 0)};
  };
  return sum(outside)
      .select(at.number(-1), sum(at * Term{graph, integer_vector(graph, row_major_strides(extents))}))
      .value;
}

/// `base` is viewed as rows of `width` elements.
ValueId scatter_as_rows(GraphBuilder& graph, ValueId base, ValueId rows, ValueId updates, Index width,
                        Scatter::Kind kind) {
  rows = reshape(graph, rows, {-1});
  updates = graph.reshape(graph.cast(updates, graph.dtype(base)), {graph.shape(rows)[0], width});
  return graph.reshape(graph.scatter_rows(reshape(graph, base, {-1, width}), rows, updates, kind), graph.shape(base));
}

}  // namespace

Term wrapped(const Term& index, Index extent) {
  return counted_from_end(index, index.number(static_cast<double>(extent)));
}

Shape covered_extents(const Term& coordinates, const Shape& shape, int first) {
  const Shape given = coordinates.graph.shape(coordinates.value);
  const Index count = given[resolve_axis(-1, static_cast<int>(given.size()))], available = std::ssize(shape) - first;
  require(count >= 1 && count <= available, "coordinates of {} axes don't suit a tensor with {}", count, available);
  return {shape.begin() + first, shape.begin() + first + count};
}

ValueId take_at(ValueId x, const Term& coordinates, int batch_axes) {
  GraphBuilder& graph = coordinates.graph;
  Shape shape = graph.shape(x);
  const Shape extents = covered_extents(coordinates, shape, batch_axes);
  ValueId rows = row_numbers(coordinates, extents);
  if (batch_axes > 0) {
    Shape batches(shape.begin(), shape.begin() + batch_axes);
    batches.resize(std::max(graph.rank(rows), batch_axes), 1);
    const Index per_batch = element_count(extents);
    const Term row{graph, rows},
        first{graph, generate(graph, {DType::Int32, batches}, [&](Index i) { return i * per_batch; })};
    rows = row.apply(ScalarOp::Less, 0).select(row, row + first).value;
  }
  const int end = batch_axes + static_cast<int>(extents.size());
  const Index row_count = extent_between(shape, 0, end);
  shape.insert(shape.erase(shape.begin(), shape.begin() + end), row_count);
  return graph.take(graph.reshape(x, shape), rows, 0);
}

ValueId scatter_at(ValueId base, const Term& coordinates, ValueId updates, Scatter::Kind kind) {
  GraphBuilder& graph = coordinates.graph;
  if (element_count(graph.shape(coordinates.value)) == 0) return base;
  const Shape shape = graph.shape(base), extents = covered_extents(coordinates, shape, 0);
  const Index width = extent_between(shape, static_cast<int>(extents.size()), graph.rank(base));
  return scatter_as_rows(graph, base, row_numbers(coordinates, extents), updates, width, kind);
}

ValueId scatter_along(ValueId base, const Term& indices, ValueId updates, int axis, Scatter::Kind kind) {
  GraphBuilder& graph = indices.graph;
  const Shape shape = graph.shape(base), picks = graph.shape(indices.value);
  const int rank = graph.rank(base);
  require(picks.size() == shape.size(), "its data and indices differ in rank");
  const Strides strides = row_major_strides(shape);
  const Term at = wrapped(indices, shape[axis]);
  ValueId rows = (at * strides[axis]).value;
  for (int other = 0; other < rank; ++other) {
    updates = graph.slice(updates, other, 0, picks[other]);
    if (other == axis) continue;
    rows = (Term{graph, positions_along(graph, picks[other], other, rank)} * strides[other] + Term{graph, rows}).value;
  }
  const Term outside = at.apply(ScalarOp::Less, 0) + at.number(shape[axis]).apply(ScalarOp::LessEqual, at);
  return scatter_as_rows(graph, base, outside.select(at.number(-1), {graph, rows}).value, updates, 1, kind);
}

Term is_chosen(const Term& indices, Index count, Index axis) {
  GraphBuilder& graph = indices.graph;
  const int rank = graph.rank(indices.value) + 1, added = resolve_axis(axis, rank);
  const Term chosen{graph, insert_axis(graph, indices.value, added)};
  return chosen.apply(ScalarOp::Equal, Term{graph, positions_along(graph, count, added, rank)});
}

ValueId arithmetic_range(GraphBuilder& graph, double start, double limit, double step, bool integers) {
  require(step != 0, "its step is 0");
  // In floats, 0 to 0.3 by 0.1 must not gain a fourth element.
  const double steps = integers ? (limit - start) / step : static_cast<float>(limit - start) / static_cast<float>(step);
  return generate(graph, {integers ? DType::Int32 : DType::Float32, {std::max<Index>(truncated(std::ceil(steps)), 0)}},
                  [&](Index i) { return start + static_cast<double>(i) * step; });
}

}  // namespace runner
