// A branch is traced when it is taken, and a loop is unrolled. A condition that constants don't settle is a host step.
// Sequences exist only while tracing, as lists of operands.
#include <algorithm>
#include <utility>

#include "formats/onnx/operators.h"
#include "formats/onnx/tensors.h"

namespace runner::from_onnx {
namespace {

using Items = std::vector<Operand>;

/// `live` are the values that a loop goes on with.
bool holds(const Layer& layer, const Operand& condition, std::span<const ValueId> live = {}) {
  const Tensor value = layer.on_host(layer.tracer.value_of(condition), live);
  require(value.size() == 1, "its condition has {} values", value.size());
  return value.number(0) != 0;
}

void branch(Layer& layer) {
  layer.outputs = layer.call(layer.subgraph(holds(layer, layer.operand(0)) ? "then_branch" : "else_branch"), {});
}

/// What a loop's trips give for one of its outputs.
struct Scanned {
  std::vector<ValueId> steps;
  ElementType type = ElementType::Float32;

  void add(const Layer& layer, const Operand& step) {
    layer.tracer.host.expect_reader(steps.emplace_back(layer.tracer.value_of(step)));
    type = step.type;
  }

  /// With no trip, only the body's declaration tells the type and the other axes.
  void emit(Layer& layer, const Port& declared, Index axis) const {
    GraphBuilder& graph = layer.graph;
    if (!steps.empty()) return layer.emit(stack(graph, steps, resolve_axis(axis, graph.rank(steps[0]) + 1)), type);
    Shape shape = declared.shape.value_or(Shape());
    std::ranges::replace(shape, -1, 0);
    shape.insert(shape.begin() + resolve_axis(axis, static_cast<int>(shape.size()) + 1), 0);
    layer.emit(filled(graph, {DType::Float32, shape}), find_type(declared.type_code).value_or(type));
  }
};

/// Whether a body gives back the condition that it took, so that only the trip limit ends the loop.
bool keeps_condition(const Scope& body) {
  Name name = body.outputs.front().name;
  for (auto entry = body.schedule.entries.rbegin(); entry != body.schedule.entries.rend(); ++entry) {
    const FileNode& node = *entry->node;
    if (node.type == "Identity" && node.outputs == std::vector{name} && node.inputs.size() == 1) name = node.inputs[0];
  }
  return name == body.inputs[1].name;
}

/// The body takes (trip, condition, carried...) and gives (condition, carried..., scanned...).
void loop(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  const Scope& body = layer.subgraph("body");
  const Index limit = layer.has_input(0) ? layer.input_integer(0) : kMaxElements;
  Items state = layer.inputs;
  state.resize(std::max<std::size_t>(state.size(), 2));
  if (!layer.has_input(1)) state[1] = {graph.scalar(1, DType::Int32), ElementType::Bool};
  const std::size_t first_scan = state.size() - 1;
  require(body.outputs.size() >= first_scan, "its body has only {} outputs", body.outputs.size());
  std::vector<Scanned> scans(body.outputs.size() - first_scan);

  const auto first_made = static_cast<ValueId>(graph.graph().values.size());
  std::vector<ValueId> live;
  for (Index trip = 0; trip < limit && holds(layer, state[1], live); ++trip) {
    check_trips(trip);
    state[0] = {graph.scalar(static_cast<double>(trip), DType::Int32), ElementType::Int64};
    const Items results = layer.call(body, state);
    if (trip == 0 && keeps_condition(body)) check_counted_loop(limit, std::ssize(body.schedule.entries));
    std::copy_n(results.begin(), first_scan, state.begin() + 1);
    for (std::size_t scan = 0; scan < scans.size(); ++scan) scans[scan].add(layer, results[first_scan + scan]);
    live.clear();
    for (const Operand& result : results) add_values(result, live);
    graph.spend(std::ssize(live) / 16);
    layer.tracer.host.forget(first_made, live);
  }
  layer.outputs.assign(state.begin() + 2, state.end());
  for (std::size_t scan = 0; scan < scans.size(); ++scan) scans[scan].emit(layer, body.outputs[first_scan + scan], 0);
}

/// The body takes (carried..., a step of each scanned input) and gives (carried..., scanned...).
void scan(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  const Scope& body = layer.subgraph("body");
  const Index count = layer.integer("num_scan_inputs");
  require(count > 0 && count <= layer.input_count() && std::ssize(body.outputs) >= layer.input_count() - count,
          "it can't scan {} inputs", count);
  const int carried = layer.input_count() - static_cast<int>(count);
  std::vector<Scanned> scans(body.outputs.size() - carried);
  const auto list = [&](std::string_view attribute, std::size_t size) {
    std::vector<Index> values = layer.integers(attribute);
    values.resize(size);
    return values;
  };
  std::vector<Index> axes = list("scan_input_axes", count);
  for (int i = 0; i < count; ++i) axes[i] = resolve_axis(axes[i], layer.rank(carried + i));
  const std::vector<Index> backwards = list("scan_input_directions", count);
  const Index trips = layer.shape(carried)[axes[0]];
  check_counted_loop(trips, std::ssize(body.schedule.entries));

  Items state = layer.inputs;
  for (Index trip = 0; trip < trips; ++trip) {
    for (int i = 0; i < count; ++i) {
      require(layer.shape(carried + i)[axes[i]] == trips, "its scanned inputs differ in length");
      state[carried + i] = {element_at(graph, layer.input(carried + i), static_cast<int>(axes[i]),
                                       backwards[i] != 0 ? trips - 1 - trip : trip),
                            layer.type(carried + i)};
    }
    const Items results = layer.call(body, state);
    std::copy_n(results.begin(), carried, state.begin());
    for (std::size_t i = 0; i < scans.size(); ++i) scans[i].add(layer, results[carried + i]);
  }
  layer.outputs.assign(state.begin(), state.begin() + carried);
  const std::vector<Index> output_axes = list("scan_output_axes", scans.size()),
                           reversed = list("scan_output_directions", scans.size());
  for (std::size_t i = 0; i < scans.size(); ++i) {
    if (reversed[i] != 0) std::ranges::reverse(scans[i].steps);
    scans[i].emit(layer, body.outputs[carried + i], output_axes[i]);
  }
}

std::string unsupported_scan(const FileNode& node) {
  return node.opset < 9 ? "of opset 8" : "";
}

const Items& items_of(const Layer& layer, int input = 0) {
  require(layer.operand(input).items != nullptr, "its input {} is not a sequence", input);
  return *layer.operand(input).items;
}

void emit_sequence(Layer& layer, Items items) {
  require(std::ranges::none_of(items, [](const Operand& item) { return item.items != nullptr; }),
          "a sequence holds a sequence");
  layer.graph.spend(std::ssize(items));
  layer.outputs.push_back({.items = std::make_shared<const Items>(std::move(items))});
}

/// The input, or else `last`. A negative one counts from the end of the sequence.
Index position_in(const Layer& layer, int input, Index last) {
  const Index size = std::ssize(items_of(layer)), position = layer.has_input(input) ? layer.input_integer(input) : last;
  require(position >= -size && position <= last && last >= 0, "position {} is out of range for a sequence of {}",
          position, size);
  return position < 0 ? position + size : position;
}

void sequence_of_inputs(Layer& layer) {
  emit_sequence(layer, layer.inputs);
}

void sequence_insert(Layer& layer) {
  Items items = items_of(layer);
  items.insert(items.begin() + position_in(layer, 2, std::ssize(items)), layer.operand(1));
  emit_sequence(layer, std::move(items));
}

void sequence_erase(Layer& layer) {
  Items items = items_of(layer);
  items.erase(items.begin() + position_in(layer, 1, std::ssize(items) - 1));
  emit_sequence(layer, std::move(items));
}

void sequence_at(Layer& layer) {
  layer.outputs.push_back(items_of(layer)[position_in(layer, 1, std::ssize(items_of(layer)) - 1)]);
}

void sequence_length(Layer& layer) {
  layer.emit(layer.graph.scalar(static_cast<double>(items_of(layer).size()), DType::Int32), ElementType::Int64);
}

void join_sequence(Layer& layer) {
  const Items& items = items_of(layer);
  require(!items.empty(), "its sequence is empty");
  layer.tracer.steps.count_op(std::ssize(items));
  std::vector<ValueId> parts;
  for (const Operand& item : items) parts.push_back(layer.tracer.value_of(item));
  const auto axis = static_cast<int>(layer.integer("axis"));
  layer.emit(layer.flag("new_axis") ? stack(layer.graph, parts, axis) : layer.graph.concat(parts, axis), items[0].type);
}

void split_into_sequence(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  const int axis = layer.axis(0);
  const Index extent = layer.shape(0)[axis];
  const bool listed = layer.has_input(1) && layer.rank(1) > 0,
             drops = !layer.has_input(1) && !layer.flag("keepdims", true);
  const std::vector<Index> sizes = layer.has_input(1) ? layer.input_integers(1) : std::vector<Index>{1};
  Items items;
  Index start = 0;
  while (listed ? items.size() < sizes.size() : start < extent) {
    layer.tracer.steps.count();
    const Index size = listed ? sizes[items.size()] : std::min(sizes[0], extent - start);
    const ValueId part = graph.slice(layer.input(0), axis, std::exchange(start, start + size), size);
    items.push_back({drops ? element_at(graph, part, axis, 0) : part, layer.type(0)});
  }
  require(start == extent, "its parts don't make up {} elements", extent);
  emit_sequence(layer, std::move(items));
}

void optional_of(Layer& layer) {
  layer.outputs.push_back(layer.has_input(0) ? layer.operand(0) : Operand());
}

void optional_is_present(Layer& layer) {
  layer.emit(layer.graph.scalar(layer.has_input(0) ? 1 : 0, DType::Int32), ElementType::Bool);
}

void optional_content(Layer& layer) {
  layer.outputs.push_back(layer.operand(0));
}

constexpr Operator kControlFlowOps[] = {
    {"If", branch, "Only the branch that is taken runs."},
    {"Loop", loop, "Unrolled."},
    {"Scan", scan, "Unrolled. From opset 9 on.", unsupported_scan},
    {"SequenceEmpty", sequence_of_inputs},
    {"SequenceConstruct", sequence_of_inputs},
    {"SequenceInsert", sequence_insert},
    {"SequenceErase", sequence_erase},
    {"SequenceAt", sequence_at},
    {"SequenceLength", sequence_length},
    {"ConcatFromSequence", join_sequence},
    {"SplitToSequence", split_into_sequence},
    {"Optional", optional_of},
    {"OptionalHasElement", optional_is_present},
    {"OptionalGetElement", optional_content},
};

}  // namespace

Family control_flow_family() {
  return {"Control flow and sequences", kControlFlowOps};
}

}  // namespace runner::from_onnx
