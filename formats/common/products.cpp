#include "formats/common/products.h"

#include <cmath>
#include <numbers>

#include "core/base/error.h"
#include "core/builder/idioms.h"

namespace runner {

ValueId matrix_product_of(GraphBuilder& graph, ValueId a, ValueId b) {
  if (!is_integer(graph.dtype(a)) || !is_integer(graph.dtype(b))) {
    a = graph.cast(a, DType::Float32);
    return graph.matmul(a, graph.cast(b, DType::Float32));
  }
  const ValueId products = graph.apply(ScalarOp::Multiply, {insert_axis(graph, a, -1), insert_axis(graph, b, -3)});
  return element_at(graph, graph.reduce(products, Reduce::Kind::Sum, {-2}), -2, 0);
}

ValueId with_vectors_as_matrices(GraphBuilder& graph, ValueId a, ValueId b,
                                 const std::function<ValueId(ValueId, ValueId)>& product) {
  const bool row = graph.rank(a) < 2, column = graph.rank(b) < 2;
  if (row) a = insert_axis(graph, a, 0);
  ValueId y = product(a, column ? insert_axis(graph, b, 1) : b);
  if (row) y = element_at(graph, y, -2, 0);
  return column ? element_at(graph, y, -1, 0) : y;
}

ValueId fourier_matrix(GraphBuilder& graph, Index length, Index samples, Index parts, Index bins, bool inverse) {
  return generate(graph, {DType::Float32, {samples, parts, bins, 2}}, [&](Index i) {
    const Index time = i / (2 * bins * parts), quarter_turns = i / (2 * bins) % parts - i % 2;
    const double turns = static_cast<double>(time * (i / 2 % bins) % length) / static_cast<double>(length);
    return std::cos(2 * std::numbers::pi * (static_cast<double>(quarter_turns) / 4 + (inverse ? turns : -turns)));
  });
}

ValueId fourier_of_frames(GraphBuilder& graph, ValueId signal, Index step, ValueId window, bool one_sided) {
  const Shape shape = graph.shape(signal);
  require(shape.size() == 2 || shape.size() == 3, "its signal has rank {}, not 2 or 3", shape.size());
  const Index parts = shape.size() == 3 ? shape[2] : 1, size = element_count(graph.shape(window));
  require(step > 0 && size > 0 && size <= shape[1] && (parts == 1 || parts == 2),
          "its step or window doesn't suit its signal");
  const Index frames = (shape[1] - size) / step + 1, bins = one_sided ? size / 2 + 1 : size;

  const ValueId fourier = fourier_matrix(graph, size, size, parts, bins);
  const ValueId weights = graph.apply(ScalarOp::Multiply, {fourier, along_axis(graph, window, 0, 4)});
  const ValueId windows =
      graph.strided(signal, {0, {shape[1] * parts, step * parts, 1}}, {shape[0], frames, size * parts});
  return graph.reshape(graph.matmul(windows, reshape(graph, weights, {-1, 2 * bins})), {shape[0], frames, bins, 2});
}

}  // namespace runner
