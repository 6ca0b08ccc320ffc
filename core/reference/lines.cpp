// Primitives that turn each line of a tensor into a line of the result.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/reference/compute.h"
#include "core/reference/scalar.h"

namespace runner::host {
namespace {

using Line = std::vector<double>;

/// Lines run over axes [first_axis, end_axis). `transform` changes one in place, and may shorten it.
void map_lines(const Tensor& x, int first_axis, int end_axis, Tensor& y, const std::function<void(Line&)>& transform) {
  const Shape& shape = x.shape();
  const Index length = element_count({shape.begin() + first_axis, shape.begin() + end_axis});
  const Index inner = element_count({shape.begin() + end_axis, shape.end()});
  const Index lines = x.size() / length;
  const Index results = y.size() / lines;
  for_each_index(lines, 8 * length, [&](Index index) {
    const Index outer = index / inner;
    Line line(length);
    for (Index i = 0; i < length; ++i) line[i] = x.number((outer * length + i) * inner + index % inner);
    transform(line);
    for (Index i = 0; i < results; ++i) {
      y.words()[(outer * results + i) * inner + index % inner] = to_word(line[i], y.dtype());
    }
  });
}

/// Integers wrap, and floats keep double precision.
double combine(ScalarOp op, bool on_integers, double a, double b) {
  if (on_integers) {
    return static_cast<std::int32_t>(apply_scalar_op(op, true, to_word(a, DType::Int32), to_word(b, DType::Int32)));
  }
  if (op == ScalarOp::Add) return a + b;
  if (op == ScalarOp::Multiply) return a * b;
  return std::isnan(a) || (op == ScalarOp::Maximum ? a > b : a < b) ? a : b;
}

double mean(const Line& line) {
  return std::accumulate(line.begin(), line.end(), 0.0) / static_cast<double>(line.size());
}

}  // namespace

void compute(const Reduce& op, Inputs inputs, Tensor& y) {
  constexpr std::array kCombine{ScalarOp::Add, ScalarOp::Add, ScalarOp::Multiply, ScalarOp::Maximum, ScalarOp::Minimum};
  std::vector<int> order(y.shape().size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_partition(order, [&](int axis) { return y.shape()[axis] != 1; });
  const Tensor rows = permuted(inputs[0], order).reshaped({y.size(), inputs[0].size() / y.size()});
  map_lines(rows, 1, 2, y, [&](Line& line) {
    for (std::size_t i = 1; i < line.size(); ++i) {
      line[0] = combine(kCombine[static_cast<int>(op.kind)], is_integer(y.dtype()), line[0], line[i]);
    }
    if (op.kind == Reduce::Kind::Mean) line[0] /= static_cast<double>(line.size());
  });
}

void compute(const TopK& op, Inputs inputs, Tensor& y) {
  map_lines(inputs[0], op.axis, op.axis + 1, y, [&](Line& line) {
    const auto rank = [&](Index i) {
      const bool number = !std::isnan(line[i]);
      return std::tuple(number, number ? (op.largest ? -line[i] : line[i]) : 0, i);
    };
    std::vector<Index> positions(line.size());
    std::iota(positions.begin(), positions.end(), 0);
    std::ranges::partial_sort(positions, positions.begin() + y.shape()[op.axis], {}, rank);
    line.assign(positions.begin(), positions.end());
  });
}

void compute(const ArgReduce& op, Inputs inputs, Tensor& y) {
  compute(TopK{op.axis, op.largest}, inputs, y);
}

void compute(const Softmax& op, Inputs inputs, Tensor& y) {
  map_lines(inputs[0], op.axis, op.axis + 1, y, [](Line& line) {
    const double largest = std::ranges::max(line);
    for (double& value : line) value = std::exp(value - largest);
    const double sum = std::accumulate(line.begin(), line.end(), 0.0);
    for (double& value : line) value /= sum;
  });
}

void compute(const Normalize& op, Inputs inputs, Tensor& y) {
  map_lines(inputs[0], op.first_axis, op.end_axis, y, [&](Line& line) {
    const double centre = op.subtract_mean ? mean(line) : 0;
    for (double& value : line) value -= centre;
    const double squares = std::inner_product(line.begin(), line.end(), line.begin(), 0.0);
    const double deviation = std::sqrt(squares / static_cast<double>(line.size()) + op.epsilon);
    for (double& value : line) value /= deviation;
  });
}

void compute(const CumSum& op, Inputs inputs, Tensor& y) {
  map_lines(inputs[0], op.axis, op.axis + 1, y, [&](Line& line) {
    if (op.reverse) std::ranges::reverse(line);
    double sum = 0;
    for (double& value : line) {
      const double before = sum;
      sum = combine(ScalarOp::Add, is_integer(y.dtype()), sum, value);
      value = op.exclusive ? before : sum;
    }
    if (op.reverse) std::ranges::reverse(line);
  });
}

}  // namespace runner::host
