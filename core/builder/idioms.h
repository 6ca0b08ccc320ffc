#pragma once

#include <functional>

#include "core/builder/builder.h"

// Small compositions of primitives that several families of ops share.
namespace runner {

/// Towards zero, and into the range of int32. NaN gives 0.
Index truncated(double value);
/// Checks an axis, and counts a negative one from the end.
int resolve_axis(Index axis, int rank);
std::vector<int> resolve_axes(const std::vector<Index>& axes, int rank);
/// Checks a number of axes.
int checked_rank(Index rank);
/// The product of the extents of axes [first, end).
Index extent_between(const Shape& shape, int first, int end);

/// A constant of this shape, whose row-major element i is `element(i)`.
ValueId generate(GraphBuilder& graph, const TensorType& type, const std::function<double(Index)>& element);
ValueId integer_vector(GraphBuilder& graph, const std::vector<Index>& values);
/// 0, 1, 2... along one axis of a tensor whose other extents are 1.
ValueId positions_along(GraphBuilder& graph, Index count, int axis, int rank);
ValueId filled(GraphBuilder& graph, const TensorType& type, double value = 0);

/// One extent may be -1, and takes what is left.
ValueId reshape(GraphBuilder& graph, ValueId x, Shape shape);
ValueId insert_axis(GraphBuilder& graph, ValueId x, int axis);
/// Element `index` along the axis, which goes.
ValueId element_at(GraphBuilder& graph, ValueId x, int axis, Index index);
ValueId stack(GraphBuilder& graph, std::vector<ValueId> parts, int axis);
ValueId move_axis(GraphBuilder& graph, ValueId x, int from, int to);
/// Swaps the last two axes.
ValueId transpose(GraphBuilder& graph, ValueId x);
/// Reads along an axis at `position(0)` to `position(count - 1)`.
ValueId remap_axis(GraphBuilder& graph, ValueId x, int axis, Index count, const std::function<Index(Index)>& position);

/// A vector, shaped to broadcast along one axis of a tensor of that rank.
ValueId along_axis(GraphBuilder& graph, ValueId vector, int axis, int rank);

}  // namespace runner
