// Sums are in double precision, which is exact for Int8 operands.
#include <algorithm>

#include "core/base/arithmetic.h"
#include "core/reference/compute.h"

namespace runner::host {
namespace {

/// A product is computed this many columns at a time, so that their sums stay in registers.
constexpr Index kColumns = 16;
using TwoDoubles = double __attribute__((vector_size(16)));
using PanelRow = std::array<TwoDoubles, kColumns / 2>;

Tensor as_floats(const Tensor& x) {
  if (!is_integer(x.dtype())) return x;
  Tensor floats({DType::Float32, x.shape()});
  std::ranges::copy(x.ints(), floats.floats().begin());
  return floats;
}

PanelRow multiply_row(const float* row, const std::vector<PanelRow>& panel) {
  PanelRow sums{};
  for (const PanelRow& right : panel) {
    const double left = *row++;
#pragma GCC unroll 8
    for (Index i = 0; i < kColumns / 2; ++i) sums[i] += left * right[i];
  }
  return sums;
}

struct ProductSize {
  Index matrices, rows, depth, columns;
};

/// Fills `y` with a stack of matrix products. `left(m)` is matrix m's left operand, row-major, and
/// `read_column(m, column, put)` calls `put` with each element of one column of its right operand.
template <typename Left, typename ReadColumn>
void multiply(const ProductSize& size, Left left, ReadColumn read_column, Tensor& y) {
  const Index panels = divide_up(size.columns, kColumns);
  for_each_index(size.matrices * panels, (size.rows + kColumns) * size.depth, [&](Index task) {
    const Index matrix = task / panels;
    const Index first = task % panels * kColumns;
    const Index count = std::min(kColumns, size.columns - first);
    std::vector<PanelRow> panel(size.depth);
    for (Index j = 0; j < count; ++j) {
      PanelRow* next = panel.data();
      read_column(matrix, first + j, [&](double value) { (*next++)[j / 2][j % 2] = value; });
    }
    for (Index row = 0; row < size.rows; ++row) {
      const PanelRow sums = multiply_row(left(matrix) + row * size.depth, panel);
      for (Index j = 0; j < count; ++j) {
        const Index element = (matrix * size.rows + row) * size.columns + first + j;
        if (is_integer(y.dtype())) {
          y.ints()[element] = static_cast<std::int32_t>(static_cast<Index>(sums[j / 2][j % 2]));
        } else {
          y.floats()[element] = static_cast<float>(sums[j / 2][j % 2]);
        }
      }
    }
  });
}

/// The input coordinate that `tap` brings to `position`, or -1.
Index source_of(const Convolution& op, int axis, Index position, Index tap, Index extent) {
  const Window& window = op.window;
  Index source = position * window.stride[axis] - window.pad[axis] + tap * window.dilation[axis];
  if (op.transposed) {
    const Index scaled = position + window.pad[axis] - tap * window.dilation[axis];
    source = scaled % window.stride[axis] == 0 ? scaled / window.stride[axis] : -1;
  }
  return source >= 0 && source < extent ? source : -1;
}

/// Which of an operand's matrices goes into the result's `matrix`.
Index broadcast_matrix(Index matrix, const Shape& result, const Shape& operand) {
  Index index = 0;
  Index stride = 1;
  for (Index axis = std::ssize(result) - 3; axis >= 0; --axis) {
    index += matrix % result[axis] % operand[axis] * stride;
    matrix /= result[axis];
    stride *= operand[axis];
  }
  return index;
}

}  // namespace

void compute(const Convolution& op, Inputs inputs, Tensor& y) {
  const Tensor x = as_floats(inputs[0]);
  const Index channels = x.shape()[1] / op.groups;
  const Index height = x.shape()[2];
  const Index width = x.shape()[3];
  const Index taps = op.window.size[0] * op.window.size[1];
  const ProductSize size{y.shape()[0] * op.groups, y.shape()[1] / op.groups, channels * taps,
                         y.shape()[2] * y.shape()[3]};
  Tensor weights = as_floats(inputs[1]);
  if (op.transposed) weights = permuted(weights.reshaped({op.groups, channels, size.rows, taps}), {0, 2, 1, 3});

  const auto filters = [&](Index matrix) { return &weights.floats()[matrix % op.groups * size.rows * size.depth]; };
  const auto read_patch = [&](Index matrix, Index pixel, auto put) {
    std::vector<Index> sources(taps);
    for (Index tap = 0; tap < taps; ++tap) {
      const Index row = source_of(op, 0, pixel / y.shape()[3], tap / op.window.size[1], height);
      const Index column = source_of(op, 1, pixel % y.shape()[3], tap % op.window.size[1], width);
      sources[tap] = row < 0 || column < 0 ? -1 : row * width + column;
    }
    for (Index channel = 0; channel < channels; ++channel) {
      const float* plane = &x.floats()[(matrix * channels + channel) * height * width];
      for (const Index source : sources) put(source < 0 ? static_cast<float>(op.pad_value) : plane[source]);
    }
  };
  multiply(size, filters, read_patch, y);
}

void compute(const MatMul&, Inputs inputs, Tensor& y) {
  const Tensor a = as_floats(inputs[0]);
  const Tensor b = as_floats(inputs[1]);
  const Index rows = y.shape()[y.shape().size() - 2];
  const Index depth = a.shape().back();
  const Index columns = y.shape().back();
  const auto left = [&](Index matrix) {
    return &a.floats()[broadcast_matrix(matrix, y.shape(), a.shape()) * rows * depth];
  };
  const auto read_column = [&](Index matrix, Index column, auto put) {
    const float* right = &b.floats()[broadcast_matrix(matrix, y.shape(), b.shape()) * depth * columns];
    for (Index k = 0; k < depth; ++k) put(right[k * columns + column]);
  };
  multiply({y.size() / (rows * columns), rows, depth, columns}, left, read_column, y);
}

void compute(const Attention& op, Inputs inputs, Tensor& y) {
  // The heads that share a key head are more rows of one product.
  const Shape& q = inputs[0].shape();
  const Shape& k = inputs[1].shape();
  const Index rows = q[1] / k[1] * q[2];
  Tensor scores({DType::Float32, {k[0], k[1], rows, k[2]}});
  compute(MatMul{}, std::array{inputs[0].reshaped({k[0], k[1], rows, k[3]}), permuted(inputs[1], {0, 1, 3, 2})},
          scores);
  for (float& score : scores.floats()) score *= op.scale;
  if (inputs.size() == 4) {
    const Tensor mask = expanded(inputs[3], {q[0], q[1], q[2], k[2]});
    for (Index i = 0; i < scores.size(); ++i) scores.floats()[i] += mask.floats()[i];
  }
  Tensor weights(scores.type());
  compute(Softmax{3}, {&scores, 1}, weights);
  Tensor stacked = y.reshaped({k[0], k[1], rows, y.shape()[3]});
  compute(MatMul{}, std::array{weights, inputs[2]}, stacked);
}

void compute(const CachedAttention& op, Inputs inputs, Tensor& y) {
  const Index length = std::clamp<Index>(inputs[6].ints()[0], 0, inputs[4].shape()[2]);
  const Index keys = length + inputs[1].shape()[2];
  const auto resized = [](const Tensor& like, int axis, Index extent) {
    Shape shape = like.shape();
    shape[axis] = extent;
    return Tensor({DType::Float32, shape});
  };
  const auto after_the_past = [&](const Tensor& added, const Tensor& cache) {
    if (length == 0) return added;
    Tensor past = resized(cache, 2, length), all = resized(cache, 2, keys);
    compute(Slice{{0, 0, 0, 0}, {1, 1, 1, 1}}, {&cache, 1}, past);
    compute(Concat{2}, std::array{past, added}, all);
    return all;
  };
  const Tensor mask = resized(inputs[3], 3, keys);
  const Index covered = inputs[3].shape()[3];
  for (Index i = 0; i < mask.size(); ++i) {
    const Index column = i % keys - (keys - covered);
    if (column >= 0) mask.floats()[i] = inputs[3].floats()[i / keys * covered + column];
  }
  compute(Attention{op.scale},
          std::array{inputs[0], after_the_past(inputs[1], inputs[4]), after_the_past(inputs[2], inputs[5]), mask}, y);
}

}  // namespace runner::host
