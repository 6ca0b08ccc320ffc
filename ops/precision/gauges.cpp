#include "ops/precision/gauges.h"

#include <algorithm>
#include <optional>

#include "core/graph/uses.h"

namespace runner {
namespace {

/// The host reads this many elements sooner than the device would reduce them.
constexpr Index kWorthReducing = 256;

/// The axis along which a tensor's items lie, each taking `rows` of it in turn.
struct ItemAxis {
  int axis = 0;
  Index rows = 1;
};

std::optional<ItemAxis> find_item_axis(const Shape& shape, Index stride, Index items) {
  const Strides strides = row_major_strides(shape);
  for (int axis = 0; stride > 0 && axis < std::ssize(shape); ++axis) {
    if (strides[axis] == 0 || stride % strides[axis] != 0) continue;
    const Index rows = stride / strides[axis];
    if (shape[axis] % (rows * items) == 0) return ItemAxis{axis, rows};
  }
  return std::nullopt;
}

/// What a node's result inherits from one of the values that it reads.
Owners inherited(const Graph& graph, const Node& node, ValueId source, const Owners& owners, Index items) {
  if (owners.stride == 0 || is_one_of<Reshape>(node.op)) return owners;
  const Shape &from = graph.shape(source), &to = graph.shape(node.output);
  const std::optional<ItemAxis> found = find_item_axis(from, owners.stride, items);
  if (!found) return {.mixed = true};
  auto [axis, rows] = *found;
  const Index extent = from[axis];
  if (const auto* permute = std::get_if<Permute>(&node.op)) {
    axis = static_cast<int>(std::ranges::find(permute->order, axis) - permute->order.begin());
  }
  if (axis < std::ssize(to) && to[axis] == extent) return {.stride = rows * row_major_strides(to)[axis]};
  if (const auto* slice = std::get_if<Slice>(&node.op); slice != nullptr && slice->steps[axis] == 1) {
    const Index start = slice->starts[axis];
    if (start % rows + to[axis] <= rows) return {.item = start / rows % items};
  }
  return {.mixed = true};
}

std::vector<Owners> find_owners(const Graph& graph, Index items) {
  std::vector<Owners> owners(graph.values.size());
  if (items == 1) return owners;
  const auto stacked = [&](ValueId value) {
    const Index count = element_count(graph.shape(value));
    return count % items == 0 ? Owners{.stride = count / items} : Owners{.mixed = true};
  };
  for (const ValueId input : graph.inputs) owners[input] = stacked(input);
  for (const Node& node : graph.nodes) {
    Owners& result = owners[node.output];
    for (const ValueId source : values_read(node)) {
      const Owners found = inherited(graph, node, source, owners[source], items);
      if (found.stride > 0) {
        result = found;
        break;
      }
      const bool disagrees = result.item >= 0 && found.item >= 0 && found.item != result.item;
      result = found.mixed || result.mixed || disagrees ? Owners{.mixed = true} : found.item >= 0 ? found : result;
    }
  }
  for (const ValueId output : graph.outputs) owners[output] = stacked(output);
  return owners;
}

/// The largest and the least elements of each item. `owners` become theirs.
ValueId add_extremes(Graph& graph, ValueId value, Owners& owners, Index items, const std::string& layer) {
  const Shape whole = graph.shape(value);
  const std::optional<ItemAxis> along = find_item_axis(whole, owners.stride, items);
  Shape shape(whole.size(), 1);
  if (along) shape[along->axis] = whole[along->axis];
  if (element_count(whole) <= kWorthReducing || shape == whole) return value;

  if (owners.stride > 0) owners = along ? Owners{.stride = along->rows} : Owners{.mixed = true};
  std::vector<ValueId> extremes;
  for (const Reduce::Kind kind : {Reduce::Kind::Max, Reduce::Kind::Min}) {
    extremes.push_back(append_node(graph, Reduce{kind}, {value}, {DType::Float32, shape}, layer));
  }
  const int axis = along ? along->axis : 0;
  shape[axis] *= 2;
  return append_node(graph, Concat{axis}, extremes, {DType::Float32, shape}, layer);
}

}  // namespace

void add_gauge_outputs(Graph& graph, Index items, std::span<const ValueId> values, std::span<Gauge> gauges) {
  if (values.empty()) return;
  const std::vector<Owners> owners = find_owners(graph, items);
  const std::size_t own_outputs = graph.outputs.size();
  std::vector<int> positions(graph.values.size(), -1);
  const Uses uses(graph);
  for (std::size_t i = 0; i < own_outputs - graph.resident_outputs.size(); ++i) {
    // An output that the graph goes on to reduce may never reach the host.
    if (uses.readers(graph.outputs[i]).empty()) positions[graph.outputs[i]] = static_cast<int>(i);
  }
  for (std::size_t i = 0; i < values.size(); ++i) {
    Gauge& gauge = gauges[i];
    gauge.owners = owners[values[i]];
    gauge.output = positions[values[i]] >= 0 ? positions[values[i]] : graph.outputs.size();
    if (gauge.output >= own_outputs) {
      graph.outputs.push_back(add_extremes(graph, values[i], gauge.owners, items, gauge.remedy.layer));
    }
  }
}

}  // namespace runner
