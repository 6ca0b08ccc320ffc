#include "formats/common/windows.h"

#include <algorithm>
#include <limits>

#include "core/base/error.h"
#include "core/builder/idioms.h"
#include "core/builder/term.h"

namespace runner {

Index span_of(const Window& window, int axis) {
  return window.dilation[axis] * (window.size[axis] - 1) + 1;
}

Index window_end(const Window& window, Pair output_size, int axis) {
  return (output_size[axis] - 1) * window.stride[axis] + span_of(window, axis) - window.pad[axis];
}

ValueId unfold(GraphBuilder& graph, ValueId image, const Window& window, Pair output_size, double padding) {
  const Shape shape = graph.shape(image);
  const auto after = [&](int axis) {
    return std::max<Index>(window_end(window, output_size, axis) - shape[2 + axis], 0);
  };
  image = graph.pad(image, {0, 0, window.pad[0], window.pad[1]}, {0, 0, after(0), after(1)}, padding);
  const Strides strides = row_major_strides(graph.shape(image));
  return graph.strided(image,
                       {0,
                        {strides[0], strides[1], strides[2] * window.dilation[0], window.dilation[1],
                         strides[2] * window.stride[0], window.stride[1]}},
                       {shape[0], shape[1], window.size[0], window.size[1], output_size[0], output_size[1]});
}

/// A deconvolution that sends each tap of each channel to its own place.
ValueId fold_columns(GraphBuilder& graph, ValueId columns, const Window& window, Pair windows, Pair size) {
  const Index rows = graph.shape(columns)[resolve_axis(-2, graph.rank(columns))];
  const Index taps = element_count({window.size[0], window.size[1]});
  const ValueId weights = generate(graph, {DType::Float32, {rows, 1, window.size[0], window.size[1]}},
                                   [&](Index i) { return i / taps % taps == i % taps; });
  columns = reshape(graph, columns, {-1, rows, windows[0], windows[1]});
  return graph.convolution(columns, weights, {window, rows / taps, true}, size);
}

ValueId maximum_positions(GraphBuilder& graph, ValueId image, const Window& window, Pair output_size) {
  const Shape shape = graph.shape(image);
  const auto [height, width] = output_size;
  const ValueId windows = unfold(graph, image, window, output_size, -std::numeric_limits<double>::infinity());
  const ValueId best = graph.arg_reduce(reshape(graph, windows, {shape[0] * shape[1], -1, height, width}), 1, true);

  const Term tap{graph, graph.reshape(best, {shape[0], shape[1], height, width})};
  const auto coordinate = [&](int axis, const Term& within) {
    return Term{graph, positions_along(graph, output_size[axis], 2 + axis, 4)} * window.stride[axis] -
           window.pad[axis] + within * window.dilation[axis];
  };
  return (coordinate(0, tap / window.size[1]) * shape[3] +
          coordinate(1, tap.apply(ScalarOp::Remainder, window.size[1])))
      .value;
}

}  // namespace runner
