#include "formats/common/linear_algebra.h"

#include "core/base/error.h"
#include "core/builder/idioms.h"
#include "core/builder/term.h"

namespace runner {
namespace {

/// Elimination is unrolled, with a few dispatches for each row.
constexpr Index kMaxDeterminantRows = 512;

}  // namespace

/// Gaussian elimination with partial pivoting. Each step takes the first row and column off every matrix.
ValueId determinant(GraphBuilder& graph, ValueId matrices) {
  const Shape shape = graph.shape(matrices);
  const int rank = graph.rank(matrices);
  require(rank >= 2 && shape[rank - 2] == shape[rank - 1], "it needs square matrices, not shape {}", to_string(shape));
  const Index count = extent_between(shape, 0, rank - 2), rows = shape.back();
  require(rows <= kMaxDeterminantRows, "{} rows are past the limit of {}", rows, kMaxDeterminantRows);

  const auto part = [&](const Term& x, int axis, Index first, Index length) {
    return Term{graph, graph.slice(x.value, axis, first, length)};
  };
  ValueId left = graph.reshape(graph.cast(matrices, DType::Float32), {count, rows, rows});
  ValueId product = filled(graph, {DType::Float32, {count, 1, 1}}, 1);
  for (Index size = rows; size > 0; --size) {
    const Term matrix{graph, left};
    const Term chosen{graph, graph.arg_reduce(part(matrix, 2, 0, 1).apply(ScalarOp::Abs).value, 1, true)};
    const Term pivot_row{graph, graph.take_along(left, graph.broadcast(chosen.value, {count, 1, size}), 1)};
    const Term pivot = part(pivot_row, 2, 0, 1);
    product = (chosen.select(pivot.apply(ScalarOp::Negate), pivot) * Term{graph, product}).value;
    if (size == 1) break;

    // The first row takes the chosen one's place. Under a pivot of zero, the whole column is zero.
    const Term later_rows = Term{graph, positions_along(graph, size - 1, 1, 3)} + 1;
    const Term rest =
        later_rows.apply(ScalarOp::Equal, chosen).select(part(matrix, 1, 0, 1), part(matrix, 1, 1, size - 1));
    const Term factors = part(rest, 2, 0, 1) / pivot.apply(ScalarOp::Equal, 0).select(pivot.number(1), pivot);
    left = (part(rest, 2, 1, size - 1) - factors * part(pivot_row, 2, 1, size - 1)).value;
  }
  return graph.reshape(product, {shape.begin(), shape.end() - 2});
}

ValueId identity_matrix(GraphBuilder& graph, const TensorType& type, Index diagonal) {
  const Shape& shape = type.shape;
  require(shape.size() >= 2, "it needs a matrix, not shape {}", to_string(shape));
  const Term row{graph, positions_along(graph, shape[shape.size() - 2], 0, 2)};
  const Term column{graph, positions_along(graph, shape.back(), 1, 2)};
  const Term ones = (column - row).apply(ScalarOp::Equal, static_cast<double>(diagonal));
  return graph.broadcast(graph.cast(ones.value, type.dtype), shape);
}

/// Each round doubles the run of elements that a result holds.
ValueId accumulate_along(const Term& terms, CumSum scan, double identity,
                         const std::function<Term(const Term&, const Term&)>& combine) {
  GraphBuilder& graph = terms.graph;
  ValueId x = terms.value;
  const int axis = resolve_axis(scan.axis, graph.rank(x));
  const Index length = graph.shape(x)[axis];
  const auto shifted = [&](ValueId values, Index distance) {
    std::vector<Index> before(graph.rank(values)), after(graph.rank(values));
    (scan.reverse ? after : before)[axis] = distance;
    return graph.pad(graph.slice(values, axis, scan.reverse ? distance : 0, length - distance), before, after,
                     identity);
  };
  if (scan.exclusive && length > 0) x = shifted(x, 1);
  for (Index run = 1; run < length; run *= 2) x = combine({graph, x}, {graph, shifted(x, run)}).value;
  return x;
}

ValueId cumulative_product(GraphBuilder& graph, ValueId x, CumSum scan) {
  return accumulate_along({graph, x}, scan, 1, [](const Term& a, const Term& b) { return a * b; });
}

}  // namespace runner
