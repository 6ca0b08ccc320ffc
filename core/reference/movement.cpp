#include <algorithm>
#include <utility>

#include "core/reference/compute.h"
#include "core/reference/scalar.h"

namespace runner::host {
namespace {

/// Calls `visit(position, element)` for each row-major position of `shape`, with the element that `where` names.
template <typename Visit>
void walk(const Shape& shape, const Strided& where, Visit visit) {
  const Index count = element_count(shape);
  const Index length = shape.empty() ? 1 : shape.back();
  const Index step = shape.empty() ? 0 : where.strides.back();
  for (Index first = 0; first < count; first += length) {
    Index element = where.offset;
    Index row = first / length;
    for (Index axis = std::ssize(shape) - 2; axis >= 0; row /= shape[axis--]) {
      element += row % shape[axis] * where.strides[axis];
    }
    for (Index i = 0; i < length; ++i) visit(first + i, element + i * step);
  }
}

void write_region(const Tensor& patch, const Strided& where, Tensor& y) {
  const auto from = patch.words();
  const auto to = y.words();
  walk(patch.shape(), where, [&](Index position, Index element) { to[element] = from[position]; });
}

}  // namespace

void compute(const Reshape&, Inputs inputs, Tensor& y) {
  y = inputs[0].reshaped(y.shape());
}

void compute(const Strided& op, Inputs inputs, Tensor& y) {
  const auto from = inputs[0].words();
  const auto to = y.words();
  walk(y.shape(), op, [&](Index position, Index element) { to[position] = from[element]; });
}

void compute(const Broadcast&, Inputs inputs, Tensor& y) {
  const Shape& shape = inputs[0].shape();
  Strided where{0, row_major_strides(shape)};
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) where.strides[axis] = 0;
  }
  compute(where, inputs, y);
}

void compute(const Permute& op, Inputs inputs, Tensor& y) {
  const Strides strides = row_major_strides(inputs[0].shape());
  Strided where;
  for (const int axis : op.order) where.strides.push_back(strides[axis]);
  compute(where, inputs, y);
}

void compute(const Slice& op, Inputs inputs, Tensor& y) {
  Strided where{0, row_major_strides(inputs[0].shape())};
  for (std::size_t axis = 0; axis < op.starts.size(); ++axis) {
    where.offset += op.starts[axis] * where.strides[axis];
    where.strides[axis] *= op.steps[axis];
  }
  compute(where, inputs, y);
}

void compute(const Concat& op, Inputs inputs, Tensor& y) {
  Strided where{0, row_major_strides(y.shape())};
  for (const Tensor& part : inputs) {
    write_region(part, where, y);
    where.offset += part.shape()[op.axis] * where.strides[op.axis];
  }
}

void compute(const Pad& op, Inputs inputs, Tensor& y) {
  std::ranges::fill(y.words(), op.value_bits);
  Strided where{0, row_major_strides(y.shape())};
  for (std::size_t axis = 0; axis < op.before.size(); ++axis) where.offset += op.before[axis] * where.strides[axis];
  write_region(inputs[0], where, y);
}

void compute(const Overlay& op, Inputs inputs, Tensor& y) {
  std::ranges::copy(inputs[0].words(), y.words().begin());
  write_region(inputs[1], op.where, y);
}

void compute(const Gather& op, Inputs inputs, Tensor& y) {
  const Tensor& data = inputs[0];
  const Tensor indices = expanded(inputs[1], y.shape());
  Strided where{0, row_major_strides(data.shape())};
  const Index stride = std::exchange(where.strides[op.axis], 0);
  walk(y.shape(), where, [&](Index position, Index element) {
    const Index index = indices.ints()[position];
    if (index >= 0 && index < data.shape()[op.axis]) y.words()[position] = data.words()[element + index * stride];
  });
}

void compute(const Scatter& op, Inputs inputs, Tensor& y) {
  constexpr std::array kCombine{ScalarOp::Add, ScalarOp::Multiply, ScalarOp::Maximum, ScalarOp::Minimum};
  std::ranges::copy(inputs[0].words(), y.words().begin());
  const Index width = y.shape()[1];
  for (Index i = 0; i < inputs[2].size(); ++i) {
    const Index row = inputs[1].ints()[i / width];
    if (row < 0 || row >= y.shape()[0]) continue;
    std::uint32_t& target = y.words()[row * width + i % width];
    const std::uint32_t update = inputs[2].words()[i];
    target = op.kind == Scatter::Kind::Replace
                 ? update
                 : apply_scalar_op(kCombine[static_cast<int>(op.kind) - 1], is_integer(y.dtype()), target, update);
  }
}

Tensor expanded(const Tensor& x, const Shape& shape) {
  if (x.shape() == shape) return x;
  Tensor y({x.dtype(), shape});
  compute(Broadcast{}, {&x, 1}, y);
  return y;
}

Tensor permuted(const Tensor& x, const std::vector<int>& order) {
  if (std::ranges::is_sorted(order)) return x;
  Shape shape;
  for (const int axis : order) shape.push_back(x.shape()[axis]);
  Tensor y({x.dtype(), shape});
  compute(Permute{order}, {&x, 1}, y);
  return y;
}

}  // namespace runner::host
