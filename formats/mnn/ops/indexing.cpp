#include <algorithm>
#include <map>

#include "core/builder/idioms.h"
#include "core/builder/term.h"
#include "formats/mnn/operators.h"
#include "formats/mnn/ops/arithmetic.h"

namespace runner::from_mnn {
namespace {

Term index_input(const Layer& layer, int index) {
  return {layer.graph, layer.graph.cast(layer.input(index), DType::Int32)};
}

/// Negative indices count from the end, as in ONNX. MNN leaves them undefined.
Term wrapped(const Term& index, const Term& extent) {
  return index.apply(ScalarOp::Less, 0).select(index + extent, index);
}

/// Rows of a tensor whose leading axes are `extents`, from coordinates along the last axis. -1 if out of range.
ValueId row_numbers(const Term& coordinates, const Shape& extents) {
  GraphBuilder& graph = coordinates.graph;
  const Term limits{graph, integer_vector(graph, extents)};
  const Term at = wrapped(coordinates, limits);
  const Term outside = at.apply(ScalarOp::Less, 0) + limits.apply(ScalarOp::LessEqual, at);
  const auto sum = [&](const Term& x) {
    return Term{graph, element_at(graph, graph.reduce(x.value, Reduce::Kind::Sum, {-1}), -1, 0)};
  };
  return sum(outside)
      .select(at.number(-1), sum(at * Term{graph, integer_vector(graph, row_major_strides(extents))}))
      .value;
}

/// How many axes the coordinates in input `index` cover, at most `available`.
int coordinate_count(const Layer& layer, int index, Index available) {
  const Index count = layer.shape(index)[resolve_axis(-1, layer.rank(index))];
  require(count >= 1 && count <= available, "coordinates of {} axes don't suit a tensor with {}", count, available);
  return static_cast<int>(count);
}

void gather(Layer& layer) {
  const mnn::Axis* stored = layer.op.parameters_as_Axis();
  const Index axis = stored != nullptr ? stored->axis() : layer.has_input(2) ? layer.input_integer(2) : 0;
  layer.emit(layer.graph.take(layer.input(0), index_input(layer, 1).value, resolve_axis(axis, layer.rank(0))));
}

void gather_elements(Layer& layer) {
  const int axis = resolve_axis(layer.has_input(2) ? layer.input_integer(2) : 0, layer.rank(0));
  const Term indices = index_input(layer, 1);
  layer.emit(
      layer.graph.take_along(layer.input(0), wrapped(indices, indices.number(layer.shape(0)[axis])).value, axis));
}

void gather_nd(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  Shape shape = layer.shape(0);
  const int batch_axes = resolve_axis(layer.parameters_or_defaults<mnn::Axis>().axis(), layer.rank(0));
  const int end = batch_axes + coordinate_count(layer, 1, layer.rank(0) - batch_axes);
  const Shape extents(shape.begin() + batch_axes, shape.begin() + end);

  ValueId rows = -1;
  if (batch_axes == 0) {
    rows = row_numbers(index_input(layer, 1), extents);
  } else {
    // The converter adds the batch's first row to every coordinate, which is a multiple of each extent.
    rows = row_numbers(index_input(layer, 1).apply(ScalarOp::Modulo, Term{graph, integer_vector(graph, extents)}),
                       extents);
    Shape batches(shape.begin(), shape.begin() + batch_axes);
    batches.resize(std::max(graph.rank(rows), batch_axes), 1);
    const Index per_batch = element_count(extents);
    rows = graph.apply(ScalarOp::Add,
                       {rows, generate(graph, {DType::Int32, batches}, [&](Index i) { return i * per_batch; })});
  }
  const Index row_count = extent_between(shape, 0, end);
  shape.insert(shape.erase(shape.begin(), shape.begin() + end), row_count);
  layer.emit(graph.take(graph.reshape(layer.input(0), shape), rows, 0));
}

/// `base` is viewed as rows of `width` elements.
ValueId scatter(const Layer& layer, ValueId base, ValueId rows, ValueId updates, Index width) {
  GraphBuilder& graph = layer.graph;
  const mnn::Binary* reduction = layer.op.parameters_as_Binary();
  const Scatter::Kind kind = reduction != nullptr ? scatter_kind(reduction->kind()) : Scatter::Kind::Replace;
  rows = reshape(graph, rows, {-1});
  updates = graph.reshape(graph.cast(updates, graph.dtype(base)), {graph.shape(rows)[0], width});
  return graph.reshape(graph.scatter_rows(reshape(graph, base, {-1, width}), rows, updates, kind), graph.shape(base));
}

void scatter_nd(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  const Shape shape = layer.input_integers(2);
  const int rank = checked_rank(std::ssize(shape));
  const ValueId base =
      layer.has_input(3) ? graph.broadcast(layer.input(3), shape) : filled(graph, {graph.dtype(layer.input(1)), shape});
  if (element_count(layer.shape(0)) == 0) return layer.emit(base, layer.layout(1));
  const int axes = coordinate_count(layer, 0, rank);
  const ValueId rows = row_numbers(index_input(layer, 0), {shape.begin(), shape.begin() + axes});
  layer.emit(scatter(layer, base, rows, layer.input(1), extent_between(shape, axes, rank)), layer.layout(1));
}

void scatter_elements(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  const Shape shape = layer.shape(0), picks = layer.shape(1);
  const int rank = layer.rank(0), axis = resolve_axis(layer.has_input(3) ? layer.input_integer(3) : 0, rank);
  require(layer.rank(1) == rank, "its data and indices differ in rank");
  const Strides strides = row_major_strides(shape);
  const Term indices = index_input(layer, 1), at = wrapped(indices, indices.number(shape[axis]));
  ValueId rows = (at * strides[axis]).value, updates = layer.input(2);
  for (int other = 0; other < rank; ++other) {
    updates = graph.slice(updates, other, 0, picks[other]);
    if (other != axis)
      rows =
          (Term{graph, positions_along(graph, picks[other], other, rank)} * strides[other] + Term{graph, rows}).value;
  }
  const Term outside = at.apply(ScalarOp::Less, 0) + at.number(shape[axis]).apply(ScalarOp::LessEqual, at);
  layer.emit(scatter(layer, layer.input(0), outside.select(at.number(-1), {graph, rows}).value, updates, 1));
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
  const auto find = [exact](std::span<const Tensor> arguments) {
    const Tensor& flags = arguments[0];
    const Index rank = std::ssize(flags.shape());
    const Tensor coordinates({DType::Int32, {exact ? std::ranges::count(flags.ints(), 1) : flags.size(), rank}});
    const Strides strides = row_major_strides(flags.shape());
    for (Index i = 0, next = 0; i < flags.size(); ++i) {
      for (int axis = 0; axis < rank && flags.ints()[i] != 0; ++axis) {
        coordinates.ints()[next++] = static_cast<std::int32_t>(i / strides[axis] % flags.shape()[axis]);
      }
    }
    return std::vector{coordinates};
  };
  layer.emit(layer.on_host({positive}, find).front());
}

Tensor host_vector(const std::vector<std::int32_t>& values) {
  return Tensor::of_ints({std::ssize(values)}, values);
}

/// Where each distinct value first occurs, in ascending order of value; each element's place among them; their counts.
std::vector<Tensor> find_distinct(std::span<const Tensor> arguments) {
  const Tensor& x = arguments[0];
  const auto key = [&](Index i) {
    return std::pair(x.number(i) != x.number(i), x.number(i) == x.number(i) ? x.number(i) : 0);
  };
  std::map<std::pair<bool, double>, std::vector<std::int32_t>> occurrences;  // NaN sorts last.
  for (std::int32_t i = 0; i < x.size(); ++i) occurrences[key(i)].push_back(i);
  std::vector<std::int32_t> firsts, counts, places(x.size());
  for (const auto& [value, positions] : occurrences) {
    for (const std::int32_t position : positions) places[position] = static_cast<std::int32_t>(firsts.size());
    firsts.push_back(positions.front());
    counts.push_back(static_cast<std::int32_t>(positions.size()));
  }
  return {host_vector(firsts), host_vector(places), host_vector(counts)};
}

/// The distinct values, then what `find_distinct` gives. With only two outputs, the second is the places.
void unique(Layer& layer) {
  const std::vector<ValueId> found = layer.on_host({layer.input(0)}, find_distinct);
  layer.emit(layer.graph.take(reshape(layer.graph, layer.input(0), {-1}), found[0], 0));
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
    return std::vector{host_vector(kept)};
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
