// Ops that join, pad, repeat or rearrange.
#include <algorithm>

#include "core/builder/idioms.h"
#include "core/builder/term.h"
#include "formats/mnn/layouts.h"
#include "formats/mnn/operators.h"

namespace runner::from_mnn {
namespace {

/// The inputs, in the type that holds them all.
std::vector<ValueId> alike_inputs(const Layer& layer, std::vector<ValueId> parts) {
  DType dtype = layer.graph.dtype(parts[0]);
  for (const ValueId part : parts) {
    const DType other = layer.graph.dtype(part);
    if (other != dtype) dtype = is_integer(other) && is_integer(dtype) ? DType::Int32 : DType::Float32;
  }
  for (ValueId& part : parts) part = layer.graph.cast(part, dtype);
  return parts;
}

void concat(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  std::vector<ValueId> parts = layer.all_inputs();
  // Exporters join empty tensors of any rank and type to others.
  const auto is_empty = [&](ValueId part) { return element_count(graph.shape(part)) == 0; };
  if (!std::ranges::all_of(parts, is_empty)) std::erase_if(parts, is_empty);
  // MNN reads a missing trailing axis as 1, and its converter relies on that.
  const int rank = std::max(graph.rank(parts[0]), 1);
  for (ValueId& part : parts) {
    Shape shape = graph.shape(part);
    shape.resize(rank, 1);
    part = graph.reshape(part, shape);
  }
  layer.emit(graph.concat(alike_inputs(layer, parts), layer.parameters_or_defaults<mnn::Axis>().axis()));
}

void pack(Layer& layer) {
  std::vector<ValueId> parts = layer.all_inputs();
  // Old converters mix scalars with vectors of one element.
  for (ValueId& part : parts) {
    if (element_count(layer.shape(0)) == 1) part = layer.graph.reshape(part, layer.shape(0));
  }
  layer.emit(stack(layer.graph, alike_inputs(layer, parts), layer.parameters_or_defaults<mnn::Stack>().axis()));
}

/// Folds a position outside [0, extent) back into it.
Index mirror(mnn::PadFill fill, Index position, Index extent) {
  if (fill == mnn::PadFill::Edge || extent == 1) return std::clamp<Index>(position, 0, extent - 1);
  const Index repeats_edge = fill == mnn::PadFill::Symmetric ? 1 : 0, period = 2 * (extent - 1 + repeats_edge);
  position = (position % period + period) % period;
  return position < extent ? position : period - repeats_edge - position;
}

void padding(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  const mnn::PadFill fill = layer.parameters_or_defaults<mnn::Pad>().fill();
  const std::vector<Index> amounts = layer.input_integers(1);
  ValueId x = layer.input(0);
  const int rank = graph.rank(x);
  require(std::ssize(amounts) >= 2 * rank, "{} amounts of padding don't suit rank {}", amounts.size(), rank);

  std::vector<Index> before(rank), after(rank);
  for (int axis = 0; axis < rank; ++axis) {
    // Negative amounts crop.
    const Index lead = amounts[2 * axis], trail = amounts[2 * axis + 1];
    const Index whole = graph.shape(x)[axis], size = lead + whole + trail;
    require(size >= 0, "it crops more than the {} elements of axis {}", whole, axis);
    const Index extent = std::max<Index>(whole + std::min<Index>(lead, 0) + std::min<Index>(trail, 0), 0);
    x = graph.slice(x, axis, std::clamp<Index>(-lead, 0, whole), extent);
    before[axis] = std::clamp<Index>(lead, 0, size);
    after[axis] = size - extent - before[axis];
    if (fill == mnn::PadFill::Constant || before[axis] + after[axis] == 0) continue;
    require(extent > 0, "an empty axis has no edge to repeat");
    x = remap_axis(graph, x, axis, before[axis] + extent + after[axis],
                   [&](Index i) { return mirror(fill, i - before[axis], extent); });
  }
  if (fill != mnn::PadFill::Constant) return layer.emit(x);

  const bool has_value = layer.has_input(2) && element_count(layer.shape(2)) > 0;
  if (!has_value || graph.is_constant(layer.input(2))) {
    return layer.emit(graph.pad(x, before, after, has_value ? layer.input_number(2) : 0));
  }
  const ValueId inside = graph.pad(filled(graph, {DType::Int32, graph.shape(x)}, 1), before, after);
  layer.emit(graph.apply(ScalarOp::Select, {inside, graph.pad(x, before, after), graph.reshape(layer.input(2), {})}));
}

std::string unsupported_padding(const mnn::Op& op) {
  const mnn::PadFill fill = or_defaults(op.parameters_as_Pad()).fill();
  return *mnn::EnumNamePadFill(fill) != '\0' ? "" : format("mode {}", static_cast<int>(fill));
}

void tile(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  const std::vector<Index> repeats = layer.input_integers(1);
  ValueId x = layer.input(0);
  require(std::ssize(repeats) >= graph.rank(x), "{} repeats don't suit rank {}", repeats.size(), graph.rank(x));
  for (int axis = 0; axis < layer.rank(0); ++axis) {
    if (repeats[axis] == 1) continue;
    Shape shape = graph.shape(x);
    const Index outer = extent_between(shape, 0, axis), inner = extent_between(shape, axis, graph.rank(x));
    const bool stretches = shape[axis] == 1;
    shape[axis] *= repeats[axis];
    x = stretches
            ? graph.broadcast(x, shape)
            : graph.reshape(graph.broadcast(graph.reshape(x, {outer, 1, inner}), {outer, repeats[axis], inner}), shape);
  }
  layer.emit(x);
}

void exchange_depth_and_space(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  const auto& parameters = layer.parameters<mnn::DepthSpace>();
  const Index block = parameters.block();
  require(block > 0, "its block size is {}", block);
  ValueId x = image_input(layer, 0);
  const Shape s = graph.shape(x);
  if (layer.op.type() == OpType::DepthToSpace) {
    x = parameters.channels_outermost()
            ? graph.permute(reshape(graph, x, {s[0], -1, block, block, s[2], s[3]}), {0, 1, 4, 2, 5, 3})
            : graph.permute(reshape(graph, x, {s[0], block, block, -1, s[2], s[3]}), {0, 3, 4, 1, 5, 2});
    x = reshape(graph, x, {s[0], -1, s[2] * block, s[3] * block});
  } else {
    x = graph.reshape(x, {s[0], s[1], s[2] / block, block, s[3] / block, block});
    x = parameters.channels_outermost() ? graph.permute(x, {0, 1, 3, 5, 2, 4}) : graph.permute(x, {0, 3, 5, 1, 2, 4});
    x = reshape(graph, x, {s[0], -1, s[2] / block, s[3] / block});
  }
  layer.emit(like_image_input(layer, x));
}

/// A block of two axes, and the padding before and after each.
std::pair<std::vector<Index>, std::vector<Index>> read_blocks(const Layer& layer) {
  const auto& parameters = layer.parameters_or_defaults<mnn::SpaceBatch>();
  std::vector<Index> block =
      layer.has_input(2) ? layer.input_integers(1) : integers(or_defaults(parameters.block()).int32s());
  std::vector<Index> pads =
      layer.has_input(2) ? layer.input_integers(2) : integers(or_defaults(parameters.pads()).int32s());
  require(!block.empty() && block.size() <= 2 && pads.size() == 2 * block.size() && std::ranges::min(block) > 0,
          "it needs a block of one or two axes, with two amounts of padding for each");
  block.resize(2, 1);
  pads.resize(4, 0);
  return {block, pads};
}

void space_to_batch(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  const auto [block, pads] = read_blocks(layer);
  ValueId x = graph.pad(image_input(layer, 0), {0, 0, pads[0], pads[2]}, {0, 0, pads[1], pads[3]});
  const Shape s = graph.shape(x);
  x = graph.permute(graph.reshape(x, {s[0], s[1], s[2] / block[0], block[0], s[3] / block[1], block[1]}),
                    {3, 5, 0, 1, 2, 4});
  layer.emit(like_image_input(layer, reshape(graph, x, {-1, s[1], s[2] / block[0], s[3] / block[1]})));
}

void batch_to_space(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  const auto [block, crops] = read_blocks(layer);
  ValueId x = image_input(layer, 0);
  const Shape s = graph.shape(x);
  x = graph.permute(reshape(graph, x, {block[0], block[1], -1, s[1], s[2], s[3]}), {2, 3, 4, 0, 5, 1});
  x = reshape(graph, x, {-1, s[1], s[2] * block[0], s[3] * block[1]});
  for (const int axis : {0, 1}) {
    x = graph.slice(x, 2 + axis, crops[2 * axis], graph.shape(x)[2 + axis] - crops[2 * axis] - crops[2 * axis + 1]);
  }
  layer.emit(like_image_input(layer, x));
}

void reverse_sequence(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  const auto& parameters = layer.parameters<mnn::ReverseSequence>();
  const int rank = layer.rank(0), axis = resolve_axis(parameters.time_axis(), rank);
  const Term step{graph, positions_along(graph, layer.shape(0)[axis], axis, rank)};
  const Term length{graph, along_axis(graph, graph.cast(layer.input(1), DType::Int32), parameters.batch_axis(), rank)};
  const Term source = step.apply(ScalarOp::Less, length).select(length - step - 1, step);
  layer.emit(graph.take_along(layer.input(0), graph.broadcast(source.value, layer.shape(0)), axis));
}

void matrix_band(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  const Shape shape = layer.shape(0);
  const Term row{graph, positions_along(graph, shape[resolve_axis(-2, layer.rank(0))], 0, 2)};
  const Term column{graph, positions_along(graph, shape.back(), 1, 2)};
  const auto within = [&](const Term& distance, int input) {
    const Term limit{graph, graph.reshape(layer.input(input), {})};
    return limit.apply(ScalarOp::Less, 0).apply(ScalarOp::BitOr, distance.apply(ScalarOp::LessEqual, limit));
  };
  const Term x{graph, layer.input(0)};
  layer.emit((within(row - column, 1) * within(column - row, 2)).select(x, x.number(0)).value);
}

constexpr Operator kMovementOps[] = {
    {OpType::Concat, concat},
    {OpType::Pack, pack},
    {OpType::Padding, padding, "Constant, reflect, symmetric and edge. Negative amounts crop.", unsupported_padding},
    {OpType::Tile, tile},
    {OpType::DepthToSpace, exchange_depth_and_space},
    {OpType::SpaceToDepth, exchange_depth_and_space},
    {OpType::SpaceToBatchND, space_to_batch},
    {OpType::BatchToSpaceND, batch_to_space},
    {OpType::ReverseSequence, reverse_sequence},
    {OpType::MatrixBandPart, matrix_band},
};

}  // namespace

Family movement_family() {
  return {"Joining, padding and rearranging", kMovementOps};
}

}  // namespace runner::from_mnn
