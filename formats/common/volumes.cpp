#include "formats/common/volumes.h"

#include "core/base/error.h"
#include "core/builder/idioms.h"
#include "formats/common/windows.h"

namespace runner {
namespace {

Pair in_plane(const Triple& values) {
  return {values[1], values[2]};
}

Window plane_window(const VolumeWindow& window) {
  return {.stride = in_plane(window.stride), .dilation = in_plane(window.dilation), .pad = in_plane(window.pad)};
}

}  // namespace

/// The planes under each window become channels, and the windows along the depth become a batch.
ValueId volume_convolution(GraphBuilder& graph, ValueId x, ValueId weights, const VolumeWindow& window,
                           Triple output_size) {
  const Shape volume = graph.shape(x), filters = graph.shape(weights);
  require(volume.size() == 5 && filters.size() == 5, "its input and its weights must have rank 5");
  const Window depth{{filters[2], 1}, {window.stride[0], 1}, {window.dilation[0], 1}, {window.pad[0], 0}};
  const Index pixels = volume[3] * volume[4];
  ValueId y =
      unfold(graph, graph.reshape(x, {volume[0], volume[1], volume[2], pixels}), depth, {output_size[0], pixels}, 0);
  y = reshape(graph, move_axis(graph, y, 4, 1), {-1, volume[1] * filters[2], volume[3], volume[4]});
  weights = graph.reshape(weights, {filters[0], filters[1] * filters[2], filters[3], filters[4]});
  y = graph.convolution(y, weights, {plane_window(window), window.groups}, in_plane(output_size));
  return move_axis(graph, graph.reshape(y, {volume[0], output_size[0], filters[0], output_size[1], output_size[2]}), 2,
                   1);
}

/// The input planes that reach an output plane become its channels, and the output planes become a batch.
ValueId transposed_volume_convolution(GraphBuilder& graph, ValueId x, ValueId weights, const VolumeWindow& window,
                                      Triple output_size) {
  const Shape volume = graph.shape(x), filters = graph.shape(weights);
  require(volume.size() == 5 && filters.size() == 5, "its input and its weights must have rank 5");
  const Index stride = window.stride[0], taps = filters[2], planes = output_size[0];
  require(stride > 0 && window.dilation[0] > 0 && window.dilation[0] <= kMaxElements,
          "its stride and dilation must be positive");

  // Between strides there is no plane, and the index -1 reads zeros.
  const ValueId sources = generate(graph, {DType::Int32, {planes, taps}}, [&](Index i) {
    const Index position = i / taps + window.pad[0] - i % taps * window.dilation[0];
    return position >= 0 && position % stride == 0 ? position / stride : -1;
  });
  const Index channels = element_count({volume[1], taps});
  const ValueId stacked = graph.reshape(move_axis(graph, graph.take(x, sources, 2), 2, 1),
                                        {element_count({volume[0], planes}), channels, volume[3], volume[4]});
  const ValueId flat_weights =
      graph.reshape(move_axis(graph, weights, 2, 1), {channels, filters[1], filters[3], filters[4]});

  const ValueId y =
      graph.convolution(stacked, flat_weights, {plane_window(window), window.groups, true}, in_plane(output_size));
  return move_axis(graph, graph.reshape(y, {volume[0], planes, graph.shape(y)[1], output_size[1], output_size[2]}), 2,
                   1);
}

}  // namespace runner
