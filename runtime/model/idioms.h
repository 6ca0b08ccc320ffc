#pragma once

#include <functional>

#include "runtime/model/layer.h"

// Small compositions of primitives that several families of ops share.
namespace runner::importer {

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

ValueId convert_layout(GraphBuilder& graph, ValueId x, Layout from, Layout to);
/// Input `index` as N,C,H,W. Missing trailing axes get extent 1.
ValueId image_input(const Layer& layer, int index);
/// From N,C,H,W back to the layout of input 0, and to its rank if that loses nothing.
ValueId like_image_input(const Layer& layer, ValueId image);
/// A vector, shaped to broadcast along one axis of a tensor of that rank.
ValueId along_axis(GraphBuilder& graph, ValueId vector, int axis, int rank);
/// The same, along the channels of input 0. A single value suits any input.
ValueId per_channel(const Layer& layer, ValueId vector);

/// The type and layout that a static model fixes for one of the layer's outputs.
const mnn::Blob& frozen_blob(const Layer& layer, int output);
TensorType type_of(const mnn::Blob& blob);

/// Scalar arithmetic that reads as a formula.
struct Term {
  GraphBuilder& graph;
  ValueId value;

  Term apply(ScalarOp op) const { return {graph, graph.apply(op, {value})}; }
  Term apply(ScalarOp op, const Term& other) const { return {graph, graph.apply(op, {value, other.value})}; }
  Term apply(ScalarOp op, double number) const { return {graph, graph.apply_scalar(op, value, number)}; }
  /// `yes` where this integer is not 0.
  Term select(const Term& yes, const Term& no) const {
    return {graph, graph.apply(ScalarOp::Select, {value, yes.value, no.value})};
  }
  /// A scalar of this term's type.
  Term number(double constant) const { return {graph, graph.scalar(constant, graph.dtype(value))}; }

  Term operator+(const auto& other) const { return apply(ScalarOp::Add, other); }
  Term operator-(const auto& other) const { return apply(ScalarOp::Subtract, other); }
  Term operator*(const auto& other) const { return apply(ScalarOp::Multiply, other); }
  Term operator/(const auto& other) const { return apply(ScalarOp::Divide, other); }
};

}  // namespace runner::importer
