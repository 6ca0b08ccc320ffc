#include "formats/mnn/layouts.h"

#include "core/builder/idioms.h"

namespace runner::from_mnn {

ValueId convert_layout(GraphBuilder& graph, ValueId x, Layout from, Layout to) {
  if (graph.rank(x) <= 2 || (from == Layout::Nhwc) == (to == Layout::Nhwc)) return x;
  return to == Layout::Nhwc ? move_axis(graph, x, 1, -1) : move_axis(graph, x, -1, 1);
}

ValueId image_input(const Layer& layer, int index) {
  const ValueId x = convert_layout(layer.graph, layer.input(index), layer.layout(index), Layout::Nchw);
  Shape shape = layer.graph.shape(x);
  require(shape.size() >= 2 && shape.size() <= 4, "shape {} is not that of an image", to_string(shape));
  shape.resize(4, 1);
  return layer.graph.reshape(x, shape);
}

ValueId like_image_input(const Layer& layer, ValueId image) {
  Shape shape = layer.graph.shape(image);
  while (std::ssize(shape) > layer.rank(0) && shape.back() == 1) shape.pop_back();
  return convert_layout(layer.graph, layer.graph.reshape(image, shape), Layout::Nchw, layer.layout(0));
}

ValueId per_channel(const Layer& layer, ValueId vector) {
  GraphBuilder& graph = layer.graph;
  if (element_count(graph.shape(vector)) == 1) return graph.reshape(vector, {});
  const int rank = layer.rank(0), axis = resolve_axis(layer.layout(0) == Layout::Nhwc || rank == 1 ? -1 : 1, rank);
  const Index count = element_count(graph.shape(vector)), channels = layer.shape(0)[axis];
  require(count >= channels, "it has weights for {} channels, but its input has {}", count, channels);
  return along_axis(graph, graph.slice(vector, 0, 0, channels), axis, rank);
}

const mnn::Blob& frozen_blob(const Layer& layer, int output) {
  const int tensor = item(layer.op.outputs(), output, "its list of outputs");
  return present(or_defaults(layer.scope.facts[tensor]).type(), "its output's shape");
}

TensorType type_of(const mnn::Blob& blob) {
  checked_rank(size_of(blob.shape()));
  return {dtype_of(blob.element_type()), integers(blob.shape())};
}

}  // namespace runner::from_mnn
