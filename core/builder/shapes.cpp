// Each primitive's result type. `add` does the checking, so these check only what they need to get that far.
#include <algorithm>

#include "core/base/error.h"
#include "core/builder/builder.h"
#include "core/builder/validate.h"
#include "core/reference/scalar.h"

namespace runner {
namespace {

DType sum_type(DType dtype) {
  return is_integer(dtype) ? DType::Int32 : DType::Float32;
}

/// A stride that is never taken may be anything in a file.
void clear_unused_strides(Strided& where, const Shape& shape) {
  for (std::size_t axis = 0; axis < std::min(shape.size(), where.strides.size()); ++axis) {
    if (shape[axis] <= 1) where.strides[axis] = 0;
  }
}

}  // namespace

int GraphBuilder::axis_of(ValueId x, int axis) const {
  require(axis >= -rank(x) && axis < rank(x), "a tensor of rank {} has no axis {}", rank(x), axis);
  return axis < 0 ? axis + rank(x) : axis;
}

Shape GraphBuilder::shape_of_rank(ValueId x, int expected) const {
  if (rank(x) != expected) fail(Fault::BadInput, "expected rank {}, not shape {}", expected, to_string(shape(x)));
  return shape(x);
}

ValueId GraphBuilder::with_rank(ValueId x, std::size_t least) {
  Shape extents = shape(x);
  if (extents.size() >= least) return x;
  extents.insert(extents.begin(), least - extents.size(), 1);
  return reshape(x, std::move(extents));
}

ValueId GraphBuilder::reshape(ValueId x, Shape shape) {
  if (shape == graph_.shape(x)) return x;
  const int node = origins_[x].node;
  if (node >= 0 && std::holds_alternative<Reshape>(graph_.nodes[node].op)) x = graph_.nodes[node].inputs[0];
  return add(Reshape{}, {x}, {dtype(x), std::move(shape)});
}

ValueId GraphBuilder::broadcast(ValueId x, Shape shape) {
  x = with_rank(x, shape.size());
  return add(Broadcast{}, {x}, {dtype(x), std::move(shape)});
}

ValueId GraphBuilder::permute(ValueId x, std::vector<int> order) {
  Shape result;
  for (int& axis : order) {
    axis = axis_of(x, axis);
    result.push_back(graph_.shape(x)[axis]);
  }
  return add(Permute{std::move(order)}, {x}, {dtype(x), std::move(result)});
}

ValueId GraphBuilder::slice(ValueId x, int axis, Index start, Index count, Index step) {
  axis = axis_of(x, axis);
  Shape result = shape(x);
  Slice op{std::vector<Index>(result.size(), 0), std::vector<Index>(result.size(), 1)};
  result[axis] = count;
  op.starts[axis] = start;
  op.steps[axis] = count > 1 ? step : 1;
  return add(std::move(op), {x}, {dtype(x), std::move(result)});
}

ValueId GraphBuilder::strided(ValueId x, Strided where, Shape shape) {
  clear_unused_strides(where, shape);
  return add(std::move(where), {x}, {dtype(x), std::move(shape)});
}

ValueId GraphBuilder::overlay(ValueId base, ValueId patch, Strided where) {
  clear_unused_strides(where, graph_.shape(patch));
  return add(Overlay{std::move(where)}, {base, patch}, graph_.type(base));
}

ValueId GraphBuilder::concat(std::vector<ValueId> parts, int axis) {
  require(!parts.empty(), "there is nothing to concatenate");
  axis = axis_of(parts[0], axis);
  TensorType result = graph_.type(parts[0]);
  result.shape[axis] = 0;
  for (const ValueId part : parts) result.shape[axis] += shape_of_rank(part, rank(parts[0]))[axis];
  return add(Concat{axis}, std::move(parts), std::move(result));
}

ValueId GraphBuilder::pad(ValueId x, std::vector<Index> before, std::vector<Index> after, double value) {
  Shape result = shape(x);
  require(before.size() == result.size() && after.size() == result.size(), "padding needs two amounts an axis");
  for (std::size_t axis = 0; axis < result.size(); ++axis) {
    for (const Index amount : {before[axis], after[axis]}) {
      require(amount >= 0 && amount <= kMaxElements, "padding of {} is out of range", amount);
      result[axis] += amount;
    }
  }
  return add(Pad{std::move(before), to_word(value, dtype(x))}, {x}, {dtype(x), std::move(result)});
}

ValueId GraphBuilder::convolution(ValueId x, ValueId weights, Convolution convolution, Pair output_size) {
  const Shape filters = shape_of_rank(weights, 4);
  require(convolution.groups > 0 && convolution.groups <= kMaxElements, "a convolution can't have {} groups",
          convolution.groups);
  convolution.window.size = {filters[2], filters[3]};
  const Index channels = convolution.transposed ? filters[1] * convolution.groups : filters[0];
  return add(convolution, {x, weights},
             {sum_type(dtype(x)), {shape_of_rank(x, 4)[0], channels, output_size[0], output_size[1]}});
}

ValueId GraphBuilder::matmul(ValueId a, ValueId b) {
  require(rank(a) >= 2 && rank(b) >= 2, "a matrix product can't take ranks {} and {}", rank(a), rank(b));
  const Shape left = shape(a);
  const Shape right = shape(b);
  Shape result = broadcast_shapes({left.begin(), left.end() - 2}, {right.begin(), right.end() - 2});
  result.push_back(left[left.size() - 2]);
  result.push_back(right.back());
  return add(MatMul{}, {with_rank(a, result.size()), with_rank(b, result.size())}, {sum_type(dtype(a)), result});
}

ValueId GraphBuilder::attention(ValueId q, ValueId k, ValueId v, std::optional<ValueId> mask, float scale) {
  Shape result = shape_of_rank(q, 4);
  result[3] = shape_of_rank(v, 4)[3];
  std::vector<ValueId> inputs{q, k, v};
  if (mask) inputs.push_back(with_rank(*mask, 4));
  return add(Attention{scale}, std::move(inputs), {DType::Float32, std::move(result)});
}

ValueId GraphBuilder::pool(ValueId x, Pool pool, Pair output_size) {
  const Shape image = shape_of_rank(x, 4);
  return add(pool, {x}, {dtype(x), {image[0], image[1], output_size[0], output_size[1]}});
}

ValueId GraphBuilder::resize(ValueId x, Resize resize, Pair output_size) {
  const Shape image = shape_of_rank(x, 4);
  return add(resize, {x}, {dtype(x), {image[0], image[1], output_size[0], output_size[1]}});
}

ValueId GraphBuilder::reduce(ValueId x, Reduce::Kind kind, const std::vector<int>& axes) {
  Shape result = shape(x);
  for (const int axis : axes) result[axis_of(x, axis)] = 1;
  return add(Reduce{kind}, {x}, {sum_type(dtype(x)), std::move(result)});
}

ValueId GraphBuilder::arg_reduce(ValueId x, int axis, bool largest) {
  axis = axis_of(x, axis);
  Shape result = shape(x);
  result[axis] = 1;
  return add(ArgReduce{axis, largest}, {x}, {DType::Int32, std::move(result)});
}

ValueId GraphBuilder::softmax(ValueId x, int axis) {
  return add(Softmax{axis_of(x, axis)}, {x}, graph_.type(x));
}

ValueId GraphBuilder::normalize(ValueId x, Normalize normalize) {
  normalize.first_axis = axis_of(x, normalize.first_axis);
  if (normalize.end_axis < 0) normalize.end_axis = axis_of(x, normalize.end_axis);
  return add(normalize, {x}, graph_.type(x));
}

ValueId GraphBuilder::cumsum(ValueId x, CumSum cumsum) {
  cumsum.axis = axis_of(x, cumsum.axis);
  return add(cumsum, {x}, {sum_type(dtype(x)), shape(x)});
}

ValueId GraphBuilder::top_k_positions(ValueId x, int axis, Index count, bool largest) {
  axis = axis_of(x, axis);
  Shape result = shape(x);
  result[axis] = count;
  return add(TopK{axis, largest}, {x}, {DType::Int32, std::move(result)});
}

ValueId GraphBuilder::take(ValueId x, ValueId indices, int axis) {
  axis = axis_of(x, axis);
  const Shape data = shape(x);
  const Shape picks = shape(indices);
  const Index count = element_count(picks);
  Shape result = data;
  result.insert(result.erase(result.begin() + axis), picks.begin(), picks.end());
  if (count == 1 && is_constant(indices) && is_integer(dtype(indices))) {
    const Index position = constant_value(indices).ints()[0];
    if (position >= 0 && position < data[axis]) return reshape(slice(x, axis, position, 1), std::move(result));
  }
  Shape list(data.size(), 1);
  Shape gathered = data;
  list[axis] = gathered[axis] = count;
  const ValueId flat = reshape(indices, std::move(list));
  return reshape(add(Gather{axis}, {x, flat}, {dtype(x), std::move(gathered)}), std::move(result));
}

ValueId GraphBuilder::take_along(ValueId x, ValueId indices, int axis) {
  return add(Gather{axis_of(x, axis)}, {x, indices}, {dtype(x), shape(indices)});
}

ValueId GraphBuilder::scatter_rows(ValueId base, ValueId rows, ValueId updates, Scatter::Kind kind) {
  return add(Scatter{kind}, {base, rows, updates}, graph_.type(base));
}

ValueId GraphBuilder::grid_sample(ValueId x, ValueId grid, GridSample sample) {
  Shape result = shape_of_rank(x, rank(x) == 5 ? 5 : 4);
  const Shape points = shape_of_rank(grid, rank(x));
  std::copy(points.begin() + 1, points.end() - 1, result.begin() + 2);
  return add(sample, {x, grid}, {DType::Float32, std::move(result)});
}

ValueId GraphBuilder::roi_align(ValueId x, ValueId boxes, ValueId images, RoiAlign align, Pair output_size) {
  return add(align, {x, boxes, images},
             {DType::Float32, {shape_of_rank(boxes, 2)[0], shape_of_rank(x, 4)[1], output_size[0], output_size[1]}});
}

ValueId GraphBuilder::roi_pool(ValueId x, ValueId boxes, ValueId images, RoiPool pool, Pair output_size) {
  return add(pool, {x, boxes, images},
             {DType::Float32, {shape_of_rank(boxes, 2)[0], shape_of_rank(x, 4)[1], output_size[0], output_size[1]}});
}

ValueId GraphBuilder::resample(ValueId bytes, ValueId frames, Resample resample, Pair output_size) {
  const Index channels = resample.color == Resample::Color::Gray ? 1 : 3;
  return add(resample, {bytes, frames},
             {DType::Float32, {shape_of_rank(frames, 2)[0], channels, output_size[0], output_size[1]}});
}

}  // namespace runner
