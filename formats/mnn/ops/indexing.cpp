#include <algorithm>
#include <set>

#include "core/builder/idioms.h"
#include "core/builder/term.h"
#include "formats/common/indexing.h"
#include "formats/common/picking.h"
#include "formats/mnn/operators.h"
#include "formats/mnn/ops/arithmetic.h"

namespace runner::from_mnn {
namespace {

Term index_input(const Layer& layer, int index) {
  return {layer.graph, layer.graph.cast(layer.input(index), DType::Int32)};
}

void gather(Layer& layer) {
  const mnn::Axis* stored = layer.op.parameters_as_Axis();
  const Index axis = stored != nullptr ? stored->axis() : layer.has_input(2) ? layer.input_integer(2) : 0;
  layer.emit(layer.graph.take(layer.input(0), index_input(layer, 1).value, resolve_axis(axis, layer.rank(0))));
}

void gather_elements(Layer& layer) {
  const int axis = resolve_axis(layer.has_input(2) ? layer.input_integer(2) : 0, layer.rank(0));
  layer.emit(layer.graph.take_along(layer.input(0), wrapped(index_input(layer, 1), layer.shape(0)[axis]).value, axis));
}

void gather_nd(Layer& layer) {
  const int batch_axes = resolve_axis(layer.parameters_or_defaults<mnn::Axis>().axis(), layer.rank(0));
  const Term given = index_input(layer, 1);
  if (batch_axes == 0) return layer.emit(take_at(layer.input(0), given, 0));
  // The converter adds the batch's first row to every coordinate, which is a multiple of each extent.
  const Term extents{layer.graph, integer_vector(layer.graph, covered_extents(given, layer.shape(0), batch_axes))};
  layer.emit(take_at(layer.input(0), given.apply(ScalarOp::Modulo, extents), batch_axes));
}

Scatter::Kind reduction_of(const Layer& layer) {
  const mnn::Binary* reduction = layer.op.parameters_as_Binary();
  return reduction != nullptr ? scatter_kind(reduction->kind()) : Scatter::Kind::Replace;
}

void scatter_nd(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  const Shape shape = layer.input_integers(2);
  checked_rank(std::ssize(shape));
  const ValueId base =
      layer.has_input(3) ? graph.broadcast(layer.input(3), shape) : filled(graph, {graph.dtype(layer.input(1)), shape});
  layer.emit(scatter_at(base, index_input(layer, 0), layer.input(1), reduction_of(layer)), layer.layout(1));
}

void scatter_elements(Layer& layer) {
  const int axis = resolve_axis(layer.has_input(3) ? layer.input_integer(3) : 0, layer.rank(0));
  layer.emit(scatter_along(layer.input(0), index_input(layer, 1), layer.input(2), axis, reduction_of(layer)));
}

void unravel_index(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  const Shape shape = layer.input_integers(1);
  checked_rank(std::ssize(shape));
  element_count(shape);
  const auto column = [&](const std::vector<Index>& values) {
    return Term{graph, along_axis(graph, integer_vector(graph, values), 0, layer.rank(0) == 0 ? 1 : 2)};
  };
  const Term flat{graph, reshape(graph, index_input(layer, 0).value, {-1})};
  layer.emit((flat / column(row_major_strides(shape))).apply(ScalarOp::Remainder, column(shape)).value);
}

void where(Layer& layer) {
  // Comparing on the device keeps a small float from rounding to zero on its way here.
  const ValueId positive = layer.graph.apply(ScalarOp::Less, {layer.graph.scalar(0, DType::Int32), layer.input(0)});
  // Old converters wrote no parameters, and expect a row for every element.
  const bool exact = layer.op.parameters_as_Attributes() != nullptr;
  const auto find = [exact](std::span<const Tensor> flags) {
    return std::vector{nonzero_coordinates(flags[0], !exact)};
  };
  layer.emit(layer.on_host({positive}, find).front());
}

/// The distinct values in ascending order, then what `distinct_rows` gives. With only two outputs, the second is the
/// places.
void unique(Layer& layer) {
  const ValueId x = reshape(layer.graph, layer.input(0), {-1});
  const std::vector<ValueId> found =
      layer.on_host({x}, [](std::span<const Tensor> values) { return distinct_rows(values[0], true); });
  layer.emit(layer.graph.take(x, found[0], 0));
  if (layer.output_count() > 2) layer.emit(found[0]);
  layer.emit(found[1]);
  layer.emit(found[2]);
}

void set_difference(Layer& layer) {
  const auto subtract = [](std::span<const Tensor> arguments) {
    const std::set<std::int32_t> unwanted(arguments[1].ints().begin(), arguments[1].ints().end());
    std::vector<std::int32_t> kept;
    for (const std::int32_t value : arguments[0].ints()) {
      if (!unwanted.contains(value)) kept.push_back(value);
    }
    return std::vector{Tensor::of_ints({std::ssize(kept)}, kept)};
  };
  const auto integers_of = [&](int input) { return layer.graph.cast(layer.input(input), DType::Int32); };
  layer.emit(layer.on_host({integers_of(0), integers_of(1)}, subtract).front());
}

void segment_mean(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  const std::vector<Index> segments = layer.input_integers(1);
  Shape shape = layer.shape(0);
  require(!shape.empty() && std::ssize(segments) == shape[0] && !segments.empty(), "it needs one segment number a row");
  const auto sum = [&](ValueId rows) {
    const ValueId zeros = filled(graph, {DType::Float32, {segments.back() + 1, graph.shape(rows)[1]}});
    return Term{graph, graph.scatter_rows(zeros, graph.reshape(index_input(layer, 1).value, {shape[0]}), rows,
                                          Scatter::Kind::Add)};
  };
  const Term counts = sum(filled(graph, {DType::Float32, {shape[0], 1}}, 1)).apply(ScalarOp::Maximum, 1);
  const Term means = sum(reshape(graph, layer.float_input(0), {shape[0], -1})) / counts;
  shape[0] = segments.back() + 1;
  layer.emit(graph.reshape(means.value, shape));
}

constexpr Operator kIndexingOps[] = {
    {OpType::Gather, gather, "An index out of range, or negative, reads zero."},
    {OpType::GatherV2, gather, "As Gather."},
    {OpType::GatherElements, gather_elements},
    {OpType::GatherND, gather_nd},
    {OpType::ScatterNd, scatter_nd, "Replace, add, multiply, max and min."},
    {OpType::ScatterElements, scatter_elements, "As ScatterNd."},
    {OpType::UnravelIndex, unravel_index},
    {OpType::Where, where, "A host step."},
    {OpType::Unique, unique, "A host step. Sorted, and over all axes."},
    {OpType::SetDiff1D, set_difference, "A host step. Integers."},
    {OpType::Segment, segment_mean, "Means."},
};

}  // namespace

Family indexing_family() {
  return {"Gathering and scattering", kIndexingOps};
}

}  // namespace runner::from_mnn
