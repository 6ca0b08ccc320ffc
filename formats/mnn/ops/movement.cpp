// Ops that join, pad, repeat or rearrange.
#include <algorithm>

#include "core/builder/idioms.h"
#include "core/builder/term.h"
#include "formats/common/movement.h"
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

void padding(Layer& layer) {
  const mnn::PadFill fill = layer.parameters_or_defaults<mnn::Pad>().fill();
  const std::vector<Index> amounts = layer.input_integers(1);
  const int rank = layer.rank(0);
  require(std::ssize(amounts) >= 2 * rank, "{} amounts of padding don't suit rank {}", amounts.size(), rank);
  Padding border{.fill = fill == mnn::PadFill::Constant    ? Padding::Fill::Value
                         : fill == mnn::PadFill::Edge      ? Padding::Fill::Edge
                         : fill == mnn::PadFill::Symmetric ? Padding::Fill::Symmetric
                                                           : Padding::Fill::Reflect};
  for (Index axis = 0; axis < rank; ++axis) {
    border.before.push_back(amounts[2 * axis]);
    border.after.push_back(amounts[2 * axis + 1]);
  }
  if (layer.has_input(2) && element_count(layer.shape(2)) > 0) border.value = layer.input(2);
  layer.emit(pad_or_crop(layer.graph, layer.input(0), border));
}

std::string unsupported_padding(const mnn::Op& op) {
  const mnn::PadFill fill = or_defaults(op.parameters_as_Pad()).fill();
  return *mnn::EnumNamePadFill(fill) != '\0' ? "" : format("mode {}", static_cast<int>(fill));
}

void tile(Layer& layer) {
  layer.emit(tiled(layer.graph, layer.input(0), layer.input_integers(1)));
}

void exchange_depth_and_space(Layer& layer) {
  const auto& parameters = layer.parameters<mnn::DepthSpace>();
  const auto exchange = layer.op.type() == OpType::DepthToSpace ? depth_to_space : space_to_depth;
  layer.emit(like_image_input(
      layer, exchange(layer.graph, image_input(layer, 0), parameters.block(), parameters.channels_outermost())));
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
  const auto& parameters = layer.parameters<mnn::ReverseSequence>();
  layer.emit(
      reverse_prefixes(layer.graph, layer.input(0), layer.input(1), parameters.time_axis(), parameters.batch_axis()));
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
