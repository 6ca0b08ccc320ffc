#include "formats/common/indexing.h"

#include <algorithm>
#include <limits>

#include "formats/common/picking.h"
#include "formats/onnx/operators.h"

namespace runner::from_onnx {
namespace {

/// Input 1, as positions on an axis of input 0. Those that are known are checked.
ValueId positions_on(const Layer& layer, int axis) {
  const Index extent = layer.shape(0)[axis];
  const Term given = layer.indices(1);
  if (layer.graph.is_constant(given.value)) {
    const Tensor known = layer.graph.constant_value(given.value);
    layer.graph.spend(known.size() / 16);
    bool has_negative = false;
    for (const Index index : known.ints()) {
      require(index >= -extent && index < extent, "index {} is out of range for an axis of {}", index, extent);
      has_negative |= index < 0;
    }
    if (!has_negative) return given.value;
  }
  return wrapped(given, extent).value;
}

void gather(Layer& layer) {
  const int axis = layer.axis(0);
  layer.emit(layer.graph.take(layer.input(0), positions_on(layer, axis), axis));
}

void gather_elements(Layer& layer) {
  const int axis = layer.axis(0);
  layer.emit(layer.graph.take_along(layer.input(0), positions_on(layer, axis), axis));
}

void gather_nd(Layer& layer) {
  layer.emit(take_at(layer.input(0), layer.indices(1), resolve_axis(layer.integer("batch_dims", 0), layer.rank(0))));
}

/// `scatter` takes a base, updates and how they combine.
void emit_scattered(Layer& layer, const std::function<ValueId(ValueId, ValueId, Scatter::Kind)>& scatter) {
  using Kind = Scatter::Kind;
  constexpr Kind kKinds[] = {Kind::Replace, Kind::Add, Kind::Multiply, Kind::Max, Kind::Min};
  const int reduction = layer.choice("reduction", {"none", "add", "mul", "max", "min", "mean"});
  if (reduction < std::ssize(kKinds)) return layer.emit(scatter(layer.input(0), layer.input(2), kKinds[reduction]));

  GraphBuilder& graph = layer.graph;
  const bool integers = is_integer(held_as(layer.type(0)));
  const auto ones = [&](int input) { return filled(graph, {DType::Int32, layer.shape(input)}, 1); };
  const ValueId sums = scatter(integers ? layer.indices(0).value : layer.input(0), layer.input(2), Kind::Add);
  layer.emit(
      graph.apply(integers ? ScalarOp::FloorDivide : ScalarOp::Divide, {sums, scatter(ones(0), ones(2), Kind::Add)}));
}

void scatter_elements(Layer& layer) {
  emit_scattered(layer, [&](ValueId base, ValueId updates, Scatter::Kind kind) {
    return scatter_along(base, layer.indices(1), updates, layer.axis(0), kind);
  });
}

void scatter_nd(Layer& layer) {
  emit_scattered(layer, [&](ValueId base, ValueId updates, Scatter::Kind kind) {
    return scatter_at(base, layer.indices(1), updates, kind);
  });
}

void update_cache(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  const int axis = layer.axis(-2), rank = layer.rank(0);
  const Shape update = layer.shape(1, rank);
  ValueId at = positions_along(graph, update[axis], axis, rank);
  if (layer.has_input(2)) at = graph.apply(ScalarOp::Add, {at, along_axis(graph, layer.indices(2).value, 0, rank)});
  if (layer.choice("mode", {"linear", "circular"}) == 1)
    at = graph.apply_scalar(ScalarOp::Modulo, at, layer.shape(0)[axis]);
  layer.emit(scatter_along(layer.input(0), {graph, graph.broadcast(at, update)}, layer.input(1), axis,
                           Scatter::Kind::Replace));
}

void one_hot(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  const Index depth = layer.input_integer(1);
  const auto value = [&](Index which) {
    return Term{graph, element_at(graph, graph.reshape(layer.input(2), {2}), 0, which)};
  };
  const Term chosen = is_chosen(wrapped(layer.indices(0), depth), depth, layer.integer("axis", -1));
  layer.emit(chosen.select(value(1), value(0)), layer.type(2));
}

/// A row of coordinates for each element that isn't 0. Comparing on the device keeps a small float from rounding to 0.
ValueId nonzero_places(const Layer& layer, ValueId x) {
  const auto find = [](std::span<const Tensor> flags) { return std::vector{nonzero_coordinates(flags[0], false)}; };
  if (layer.graph.rank(x) == 0) x = layer.graph.reshape(x, {1});
  return layer.compute({layer.graph.apply_scalar(ScalarOp::NotEqual, x, 0)}, find).front();
}

void nonzero(Layer& layer) {
  layer.emit(transpose(layer.graph, nonzero_places(layer, layer.input(0))), ElementType::Int64);
}

/// Input 0 and its axis, or all of it as a vector if it has none.
std::pair<ValueId, int> axis_or_flattened(const Layer& layer) {
  if (layer.has("axis")) return {layer.input(0), layer.axis({})};
  return {reshape(layer.graph, layer.input(0), {-1}), 0};
}

void compress(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  const auto [x, axis] = axis_or_flattened(layer);
  const ValueId flags = graph.slice(layer.input(1), 0, 0, std::min(layer.shape(1, 1)[0], graph.shape(x)[axis]));
  layer.emit(graph.take(x, element_at(graph, nonzero_places(layer, flags), 1, 0), axis));
}

void unique(Layer& layer) {
  const auto [x, axis] = axis_or_flattened(layer);
  const auto find = [sorted = layer.flag("sorted", true)](std::span<const Tensor> rows) {
    return distinct_rows(rows[0], sorted);
  };
  const std::vector<ValueId> found = layer.compute({move_axis(layer.graph, x, axis, 0)}, find);
  layer.emit(layer.graph.take(x, found[0], axis));
  for (const ValueId list : found) layer.emit(list, ElementType::Int64);
}

void suppress_non_maxima(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  const Shape scores = layer.shape(1, 3);
  require(layer.shape(0) == Shape{scores[0], scores[2], 4}, "its boxes don't suit scores of shape {}",
          to_string(scores));
  ValueId boxes = layer.floats(0).value;
  if (layer.flag("center_point_box")) {
    const Term centre{graph, graph.slice(boxes, 2, 0, 2)}, reach = Term{graph, graph.slice(boxes, 2, 2, 2)} * 0.5;
    boxes = graph.concat({(centre - reach).value, (centre + reach).value}, 2);
  }
  const auto setting = [&](int input, double otherwise) {
    return layer.has_input(input) && element_count(layer.shape(input)) > 0 ? layer.input_number(input) : otherwise;
  };
  const Suppression rule{truncated(setting(2, 0)), static_cast<float>(setting(3, 0)),
                         static_cast<float>(setting(4, -std::numeric_limits<double>::infinity()))};
  const auto choose = [rule](std::span<const Tensor> values) {
    return std::vector{suppress_each_class(values[0], values[1], rule)};
  };
  layer.emit(layer.compute({boxes, layer.floats(1).value}, choose).front(), ElementType::Int64);
}

constexpr std::string_view kHostStep = "A host step.";

constexpr Operator kIndexingOps[] = {
    {"Gather", gather},
    {"GatherElements", gather_elements},
    {"GatherND", gather_nd},
    {"Scatter", scatter_elements},
    {"ScatterElements", scatter_elements},
    {"ScatterND", scatter_nd},
    {"TensorScatter", update_cache},
    {"OneHot", one_hot},
    {"NonZero", nonzero, kHostStep},
    {"Compress", compress, kHostStep},
    {"Unique", unique, kHostStep},
    {"NonMaxSuppression", suppress_non_maxima, kHostStep},
};

}  // namespace

Family indexing_family() {
  return {"Indexing and selection", kIndexingOps};
}

}  // namespace runner::from_onnx
