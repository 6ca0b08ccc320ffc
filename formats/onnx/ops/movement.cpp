#include "formats/common/movement.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "core/base/arithmetic.h"
#include "core/builder/validate.h"
#include "formats/onnx/operators.h"
#include "formats/onnx/ops/products.h"

namespace runner::from_onnx {
namespace {

void identity(Layer& layer) {
  require(layer.input_count() == 1, "it needs one input");
  layer.outputs = layer.inputs;
}

void dropout(Layer& layer) {
  const bool trains =
      layer.has_input(2) && layer.input_number(2) != 0 && (!layer.has_input(1) || layer.input_number(1) != 0);
  if (trains) fail(Fault::Unsupported, "training mode is not supported");
  layer.outputs.push_back(layer.operand(0));
  if (layer.wants_output(1))
    layer.emit(filled(layer.graph, {DType::Int32, layer.shape(0)}, 1),
               layer.node.opset < 10 ? layer.type(0) : ElementType::Bool);
}

void reshape_to(Layer& layer) {
  const Shape from = layer.shape(0);
  Shape shape = layer.input_integers(1);
  for (int axis = 0; axis < checked_rank(std::ssize(shape)) && !layer.flag("allowzero"); ++axis) {
    if (shape[axis] == 0) shape[axis] = from[resolve_axis(axis, layer.rank(0))];
  }
  layer.emit(reshape(layer.graph, layer.input(0), shape));
}

void flatten(Layer& layer) {
  const Shape shape = layer.shape(0);
  const int rank = layer.rank(0), axis = layer.integer("axis", 1) == rank ? rank : layer.axis(1);
  layer.emit(layer.graph.reshape(layer.input(0), {extent_between(shape, 0, axis), extent_between(shape, axis, rank)}));
}

void squeeze(Layer& layer) {
  Shape shape = layer.shape(0);
  const std::vector<int> axes = resolve_axes(layer.integers("axes", 1), layer.rank(0));
  if (!axes.empty()) return layer.emit(drop_axes(layer.graph, layer.input(0), axes));
  std::erase(shape, 1);
  layer.emit(layer.graph.reshape(layer.input(0), shape));
}

void unsqueeze(Layer& layer) {
  Shape shape = layer.shape(0);
  const std::vector<Index> listed = layer.integers("axes", 1);
  std::vector<int> axes = resolve_axes(listed, checked_rank(std::ssize(shape) + std::ssize(listed)));
  std::ranges::sort(axes);
  require(std::ranges::adjacent_find(axes) == axes.end(), "it lists an axis twice");
  for (const int axis : axes) shape.insert(shape.begin() + axis, 1);
  layer.emit(layer.graph.reshape(layer.input(0), shape));
}

void transpose_axes(Layer& layer) {
  std::vector<int> order = resolve_axes(layer.integers("perm"), layer.rank(0));
  if (order.empty()) {
    order = all_axes(layer.rank(0));
    std::ranges::reverse(order);
  }
  const bool swaps = order == std::vector{1, 0} && layer.rank(0) == 2;
  layer.emit(swaps ? transposed_weights(layer, layer.input(0)) : layer.graph.permute(layer.input(0), order));
}

void expand(Layer& layer) {
  const Shape wanted = layer.input_integers(1);
  checked_rank(std::ssize(wanted));
  layer.emit(layer.graph.broadcast(layer.input(0), broadcast_shapes(layer.shape(0), wanted)));
}

void tile(Layer& layer) {
  const std::vector<Index> repeats = layer.input_integers(1);
  require(std::ssize(repeats) == layer.rank(0), "{} repeats don't suit rank {}", repeats.size(), layer.rank(0));
  layer.emit(tiled(layer.graph, layer.input(0), repeats));
}

void concat(Layer& layer) {
  std::vector<ValueId> parts;
  for (int index = 0; index < layer.input_count(); ++index) {
    // PyTorch lets an empty vector join tensors of any shape.
    if (layer.shape(index) != Shape{0}) parts.push_back(layer.input(index));
  }
  layer.emit(parts.empty()
                 ? layer.input(0)
                 : layer.graph.concat(parts, resolve_axis(layer.integer("axis", 1), layer.graph.rank(parts[0]))));
}

void split(Layer& layer) {
  const int axis = layer.axis(0);
  const Index extent = layer.shape(0)[axis];
  std::vector<Index> sizes = layer.integers("split", 1);
  if (sizes.empty()) {
    const Index each = divide_up(extent, layer.output_count());
    for (Index part = 0; part < layer.output_count(); ++part)
      sizes.push_back(std::clamp<Index>(extent - part * each, 0, each));
  }
  require(std::ssize(sizes) == layer.output_count() && std::reduce(sizes.begin(), sizes.end()) == extent,
          "its {} parts don't make up {} elements in {} outputs", sizes.size(), extent, layer.output_count());
  Index start = 0;
  for (const Index size : sizes)
    layer.emit(layer.graph.slice(layer.input(0), axis, std::exchange(start, start + size), size));
}

/// Those that are listed, or else the first `count`.
std::vector<int> listed_axes(const Layer& layer, const std::vector<Index>& listed, std::size_t count) {
  std::vector<int> axes = listed.empty() ? all_axes(layer.rank(0)) : resolve_axes(listed, layer.rank(0));
  require(listed.empty() ? count <= axes.size() : count == axes.size(), "its lists don't suit {} axes", axes.size());
  axes.resize(count);
  return axes;
}

void slice(Layer& layer) {
  const std::vector<Index> starts = layer.integers("starts", 1), ends = layer.integers("ends", 2);
  const std::vector<int> axes = listed_axes(layer, layer.integers("axes", 3), starts.size());
  const std::vector<Index> steps = layer.has_input(4) ? layer.input_integers(4) : std::vector<Index>(axes.size(), 1);
  require(ends.size() == axes.size() && steps.size() == axes.size(), "its starts, ends and steps differ in length");
  Selection selection(layer.shape(0));
  for (std::size_t i = 0; i < axes.size(); ++i) {
    // Unlike NumPy's, a backward slice that starts before the axis still takes its first element.
    selection.set_range(axes[i], std::max(starts[i], -selection.shape[axes[i]]), ends[i], steps[i]);
  }
  layer.emit(selection.read(layer.graph, layer.input(0)));
}

Padding no_padding(const Layer& layer) {
  return {.before = std::vector<Index>(layer.rank(0)), .after = std::vector<Index>(layer.rank(0))};
}

void pad(Layer& layer) {
  constexpr Padding::Fill kFills[] = {Padding::Fill::Value, Padding::Fill::Reflect, Padding::Fill::Edge,
                                      Padding::Fill::Wrap};
  const std::vector<Index> amounts = layer.integers(layer.has("paddings") ? "paddings" : "pads", 1);
  const std::vector<int> axes =
      layer.has_input(3) ? resolve_axes(layer.input_integers(3), layer.rank(0)) : all_axes(layer.rank(0));
  require(amounts.size() == 2 * axes.size(), "{} amounts don't suit {} axes", amounts.size(), axes.size());
  Padding padding = no_padding(layer);
  padding.fill = kFills[layer.choice("mode", {"constant", "reflect", "edge", "wrap"})];
  for (std::size_t i = 0; i < axes.size(); ++i) {
    padding.before[axes[i]] = amounts[i];
    padding.after[axes[i]] = amounts[axes.size() + i];
  }
  padding.value = layer.has_input(2) && element_count(layer.shape(2)) > 0
                      ? layer.input(2)
                      : layer.graph.scalar(layer.number("value", 0));
  layer.emit(pad_or_crop(layer.graph, layer.input(0), padding));
}

void centre_crop_or_pad(Layer& layer) {
  const std::vector<Index> sizes = layer.input_integers(1);
  const std::vector<int> axes = listed_axes(layer, layer.integers("axes"), sizes.size());
  Padding padding = no_padding(layer);
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const Index growth = sizes[i] - layer.shape(0)[axes[i]];
    padding.before[axes[i]] = growth / 2;
    padding.after[axes[i]] = growth - growth / 2;
  }
  layer.emit(pad_or_crop(layer.graph, layer.input(0), padding));
}

template <auto rearrange>
void trade_blocks(Layer& layer) {
  layer.emit(
      rearrange(layer.graph, layer.input(0), layer.integer("blocksize"), layer.choice("mode", {"DCR", "CRD"}) == 1));
}

void reverse_sequence(Layer& layer) {
  layer.emit(reverse_prefixes(layer.graph, layer.input(0), layer.input(1), layer.integer("time_axis", 0),
                              layer.integer("batch_axis", 1)));
}

void triangle(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  const Shape shape = layer.shape(0);
  const Term row{graph, positions_along(graph, shape[resolve_axis(-2, layer.rank(0))], 0, 2)};
  const Term diagonal = Term{graph, positions_along(graph, shape.back(), 1, 2)} - row;
  const Term bound = layer.has_input(1) ? Term{graph, graph.reshape(layer.indices(1).value, {})} : row.number(0);
  const Term kept = layer.flag("upper", true) ? bound.apply(ScalarOp::LessEqual, diagonal)
                                              : diagonal.apply(ScalarOp::LessEqual, bound);
  layer.emit(kept.select(layer.term(0), layer.term(0).number(0)));
}

constexpr Operator kMovementOps[] = {
    {"Identity", identity},
    {"Dropout", dropout, "Not in training mode."},
    {"Reshape", reshape_to},
    {"Flatten", flatten},
    {"Squeeze", squeeze},
    {"Unsqueeze", unsqueeze},
    {"Transpose", transpose_axes},
    {"Expand", expand},
    {"Tile", tile},
    {"Concat", concat},
    {"Split", split},
    {"Slice", slice},
    {"DynamicSlice", slice, "What exporters wrote before Slice took its bounds as inputs."},
    {"Pad", pad},
    {"CenterCropPad", centre_crop_or_pad},
    {"DepthToSpace", trade_blocks<depth_to_space>},
    {"SpaceToDepth", trade_blocks<space_to_depth>},
    {"ReverseSequence", reverse_sequence},
    {"Trilu", triangle},
    {"com.microsoft.Trilu", triangle},
};

}  // namespace

Family movement_family() {
  return {"Reshaping and movement", kMovementOps};
}

}  // namespace runner::from_onnx
