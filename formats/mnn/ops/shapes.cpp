// Ops that read a shape, or give the same values another one.
#include <algorithm>
#include <numeric>

#include "core/builder/idioms.h"
#include "formats/mnn/layouts.h"
#include "formats/mnn/operators.h"

namespace runner::from_mnn {
namespace {

void identity(Layer& layer) {
  layer.outputs.push_back(layer.operand(0));
  for (int index = 1; index < layer.input_count(); ++index) layer.outputs.push_back(layer.operand(index));
}

/// ONNX's further inputs are a ratio and a training flag, and its second output marks what was kept.
void dropout(Layer& layer) {
  if (layer.has_input(2) && layer.input_number(2) != 0 && (!layer.has_input(1) || layer.input_number(1) != 0)) {
    fail(Fault::Unsupported, "training mode is not supported");
  }
  layer.outputs.push_back(layer.operand(0));
  if (layer.output_count() > 1) layer.emit(filled(layer.graph, {DType::Int32, layer.shape(0)}, 1));
}

void shape_of(Layer& layer) {
  Shape shape = layer.shape(0);
  if (layer.layout(0) == Layout::Packed && layer.op.source_layout() == Layout::Nhwc) {
    shape.resize(4, 1);
    std::rotate(shape.begin() + 1, shape.begin() + 2, shape.end());
  }
  const auto& range = layer.parameters_or_defaults<mnn::ShapeRange>();
  const Index rank = std::ssize(shape);
  const auto bound = [&](Index position) {
    return std::clamp<Index>(position < 0 ? position + rank : position, 0, rank);
  };
  const Index start = range.has_start() ? bound(range.start()) : 0;
  const Index end = std::max(start, range.has_end() ? bound(range.end()) : rank);
  layer.emit(integer_vector(layer.graph, {shape.begin() + start, shape.begin() + end}), layer.op.source_layout());
}

void rank_of(Layer& layer) {
  layer.emit(layer.graph.scalar(layer.rank(0), DType::Int32), layer.op.source_layout());
}

void size_of_tensor(Layer& layer) {
  layer.emit(layer.graph.scalar(element_count(layer.shape(0)), DType::Int32), layer.op.source_layout());
}

void convert_tensor(Layer& layer) {
  const Layout to = layer.parameters<mnn::ConvertLayout>().to();
  layer.emit(convert_layout(layer.graph, layer.input(0), layer.layout(0), to), to);
}

void reshape_tensor(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  const mnn::Reshape* parameters = layer.op.parameters_as_Reshape();
  const bool from_input = layer.has_input(1);
  Shape shape = from_input ? layer.input_integers(1) : integers(or_defaults(parameters).shape());
  const int rank = checked_rank(std::ssize(shape));

  // A TensorFlow reshape of a packed tensor works on its N,H,W,C order.
  const bool as_nhwc =
      layer.layout(0) == Layout::Packed && (parameters == nullptr || parameters->layout() == Layout::Nhwc);
  if (as_nhwc && from_input && rank > 2) std::rotate(shape.begin() + 1, shape.end() - 1, shape.end());
  if (!from_input || layer.layout(1) != Layout::Nhwc) {
    for (int axis = 0; axis < std::min(rank, layer.rank(0)); ++axis) {
      if (shape[axis] == 0) shape[axis] = layer.shape(0)[axis];
    }
  }
  if (!as_nhwc) return layer.emit(reshape(graph, layer.input(0), shape));
  if (rank > 2) std::rotate(shape.begin() + 1, shape.begin() + 2, shape.end());
  const ValueId y = reshape(graph, convert_layout(graph, layer.input(0), Layout::Packed, Layout::Nhwc), shape);
  layer.emit(convert_layout(graph, y, Layout::Nhwc, Layout::Packed));
}

void flatten(Layer& layer) {
  const auto& parameters = layer.parameters_or_defaults<mnn::Flatten>();
  Shape shape = layer.shape(0);
  const int rank = layer.rank(0);
  const int first = parameters.axis() == rank ? rank : resolve_axis(parameters.axis(), rank);
  if (parameters.last_axis() == 0) {
    shape = {extent_between(shape, 0, first), extent_between(shape, first, rank)};
  } else {
    const int end = resolve_axis(parameters.last_axis(), rank) + 1;
    const Index merged = extent_between(shape, first, end);
    shape.insert(shape.erase(shape.begin() + first, shape.begin() + end), merged);
  }
  layer.emit(layer.graph.reshape(layer.input(0), shape));
}

std::vector<Index> listed_axes(const Layer& layer) {
  const List<int>* stored = layer.parameters_or_defaults<mnn::Axes>().axes();
  return size_of(stored) == 0 && layer.has_input(1) ? layer.input_integers(1) : integers(stored);
}

void squeeze(Layer& layer) {
  const Shape shape = layer.shape(0);
  const std::vector<int> axes = resolve_axes(listed_axes(layer), layer.rank(0));
  Shape kept;
  for (int axis = 0; axis < layer.rank(0); ++axis) {
    const bool goes = axes.empty() ? shape[axis] == 1 : std::ranges::count(axes, axis) > 0;
    require(!goes || shape[axis] == 1, "axis {} of shape {} can't be squeezed", axis, to_string(shape));
    if (!goes) kept.push_back(shape[axis]);
  }
  layer.emit(layer.graph.reshape(layer.input(0), kept));
}

void unsqueeze(Layer& layer) {
  const std::vector<Index> listed = listed_axes(layer);
  std::vector<int> axes = resolve_axes(listed, checked_rank(layer.rank(0) + std::ssize(listed)));
  std::ranges::sort(axes);
  require(std::ranges::adjacent_find(axes) == axes.end(), "it lists an axis twice");
  Shape shape = layer.shape(0);
  for (const int axis : axes) shape.insert(shape.begin() + axis, 1);
  layer.emit(layer.graph.reshape(layer.input(0), shape));
}

void expand_dims(Layer& layer) {
  const Index axis = layer.has_input(1) ? layer.input_integer(1) : layer.parameters<mnn::ExpandDims>().axis();
  layer.emit(insert_axis(layer.graph, layer.input(0), static_cast<int>(axis)));
}

void permute(Layer& layer) {
  std::vector<Index> order =
      layer.has_input(1) ? layer.input_integers(1) : integers(layer.parameters_or_defaults<mnn::Permute>().order());
  if (order.empty()) {
    order.resize(layer.rank(0));
    std::iota(order.rbegin(), order.rend(), 0);
  }
  // Caffe lists four axes for any tensor.
  while (std::ssize(order) > layer.rank(0) && order.back() == std::ssize(order) - 1) order.pop_back();
  layer.emit(layer.graph.permute(layer.input(0), resolve_axes(order, layer.rank(0))));
}

/// Extents of 1 on either side give way, as in ONNX's Expand.
void broadcast_to(Layer& layer) {
  Shape from = layer.shape(0), to = layer.input_integers(1);
  const int rank = checked_rank(std::max(std::ssize(from), std::ssize(to)));
  const bool align_left = layer.parameters_or_defaults<mnn::Axis>().axis() != 0;
  from.insert(align_left ? from.end() : from.begin(), rank - from.size(), 1);
  to.insert(to.begin(), rank - to.size(), 1);
  for (int axis = 0; axis < rank; ++axis) {
    if (to[axis] == 1 || to[axis] == -1) to[axis] = from[axis];
  }
  layer.emit(layer.graph.broadcast(layer.graph.reshape(layer.input(0), from), to));
}

constexpr Operator kShapeOps[] = {
    {OpType::Identity, identity},      {OpType::Dropout, dropout, "Not in training mode."},
    {OpType::Shape, shape_of},         {OpType::Rank, rank_of},
    {OpType::Size, size_of_tensor},    {OpType::ConvertTensor, convert_tensor},
    {OpType::Reshape, reshape_tensor}, {OpType::Flatten, flatten},
    {OpType::Squeeze, squeeze},        {OpType::Unsqueeze, unsqueeze},
    {OpType::ExpandDims, expand_dims}, {OpType::Permute, permute},
    {OpType::Transpose, permute},      {OpType::BroadcastTo, broadcast_to},
};

}  // namespace

Family shape_family() {
  return {"Shapes and layouts", kShapeOps};
}

}  // namespace runner::from_mnn
