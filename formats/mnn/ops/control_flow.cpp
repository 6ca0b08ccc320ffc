// If and While. A branch is traced when it is taken, and a loop is unrolled. A condition that constants don't settle
// is a host step.
#include <algorithm>

#include "core/builder/idioms.h"
#include "core/model/limits.h"
#include "formats/common/unrolling.h"
#include "formats/mnn/operators.h"
#include "formats/mnn/ops/lowered.h"

namespace runner::from_mnn {
namespace {

using NameLists = List<flatbuffers::Offset<mnn::Names>>;
using Bindings = std::unordered_map<std::string_view, Operand>;

std::vector<Operand> call(const Layer& layer, const Scope& scope, std::span<const Operand> inputs) {
  std::vector<Operand> outputs = layer.tracer.run(scope, scope.schedule, inputs, scope.outputs);
  layer.graph.spend(std::ssize(layer.name()) / 16);
  layer.graph.set_layer(std::string(layer.name()));
  return outputs;
}

/// Gives each of the layer's inputs the names that it has in subgraphs.
Bindings name_inputs(const Layer& layer, const NameLists* names) {
  Bindings bindings;
  for (int input = 0; input < size_of(names); ++input) {
    for (const flatbuffers::String* name : each(names->Get(input)->names())) {
      layer.tracer.steps.count();
      bindings[text(name)] = layer.operand(input);
    }
  }
  return bindings;
}

const Operand& named(const Bindings& bindings, std::string_view name) {
  const auto found = bindings.find(name);
  require(found != bindings.end(), "nothing gives its subgraph's tensor '{}'", name);
  return found->second;
}

/// Gives the outputs by name.
Bindings call_by_name(const Layer& layer, const Scope& scope, const Bindings& bindings) {
  std::vector<Operand> inputs;
  inputs.reserve(scope.inputs.size());
  for (const int tensor : scope.inputs) inputs.push_back(named(bindings, scope.tensor_names[tensor]));
  const std::vector<Operand> outputs = call(layer, scope, inputs);
  Bindings results;
  for (std::size_t i = 0; i < outputs.size(); ++i) results[scope.tensor_names[scope.outputs[i]]] = outputs[i];
  return results;
}

/// `live` are the values that the loop goes on with.
bool holds(const Layer& layer, const Operand& condition, std::span<const ValueId> live = {}) {
  const Tensor value = layer.tracer.values_of({&condition.value, 1}, layer.name(), live).front();
  require(value.size() > 0, "its condition is empty");
  return value.number(0) > 0;
}

ValueId next_value(const GraphBuilder& graph) {
  return static_cast<ValueId>(graph.graph().values.size());
}

void branch(Layer& layer) {
  const auto& parameters = layer.parameters<mnn::If>();
  const bool first = holds(layer, layer.operand(0));
  const Scope& scope = layer.file.subgraph(text(first ? parameters.then_graph() : parameters.else_graph()));
  const Bindings results = call_by_name(layer, scope, name_inputs(layer, parameters.input_names()));
  for (int output = 0; output < layer.output_count(); ++output) {
    if (parameters.output_names() == nullptr) {
      require(output < std::ssize(scope.outputs), "its branch has only {} outputs", scope.outputs.size());
      layer.outputs.push_back(named(results, scope.tensor_names[scope.outputs[output]]));
    } else {
      const auto* names = item(parameters.output_names(), output, "its list of outputs")->names();
      layer.outputs.push_back(named(results, text(item(names, first ? 0 : 1, "an output's list of names"))));
    }
  }
}

/// Whether an ONNX body gives back the condition that it took, so that only the trip limit ends the loop.
bool keeps_condition(const Scope& body) {
  int tensor = body.outputs.front();
  for (auto op = body.schedule.ops.rbegin(); op != body.schedule.ops.rend(); ++op) {
    const auto& outputs = each((*op)->outputs());
    if ((*op)->parameters_as_Loop() != nullptr) return false;  // It may write to any of its tensors.
    if (std::find(outputs.begin(), outputs.end(), tensor) == outputs.end()) continue;
    if ((*op)->type() != OpType::Identity || outputs.size() != 1 || size_of((*op)->inputs()) != 1) return false;
    tensor = (*op)->inputs()->Get(0);
  }
  return tensor == body.inputs[1];
}

/// The body takes (trip, condition, carried...) and gives (condition, carried..., scanned...).
void onnx_loop(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  const Scope& body = layer.file.subgraph(text(layer.parameters<mnn::While>().body_graph()));
  require(layer.input_count() >= 2, "it needs a trip limit and a condition");
  const Index limit = layer.has_input(0) ? layer.input_integer(0) : kMaxElements;
  const int carried = layer.input_count() - 2;
  std::vector<Operand> state(layer.inputs.begin(), layer.inputs.end());
  if (!layer.has_input(1)) state[1] = {graph.scalar(1, DType::Int32)};
  std::vector<std::vector<ValueId>> scans(std::max(layer.output_count() - carried, 0));
  require(body.outputs.size() > carried + scans.size(), "its body has only {} outputs", body.outputs.size());

  const ValueId first_made = next_value(graph);
  std::vector<ValueId> live;
  std::vector<Layout> scan_layouts(scans.size());
  for (Index trip = 0; trip < limit && holds(layer, state[1], live); ++trip) {
    check_trips(trip);
    state[0] = {graph.scalar(static_cast<double>(trip), DType::Int32)};
    const std::vector<Operand> results = call(layer, body, state);
    if (trip == 0 && keeps_condition(body)) check_counted_loop(limit, std::ssize(body.schedule.ops));
    std::copy_n(results.begin(), 1 + carried, state.begin() + 1);
    for (std::size_t scan = 0; scan < scans.size(); ++scan) {
      scans[scan].push_back(results[1 + carried + scan].value);
      layer.tracer.host.expect_reader(scans[scan].back());
      scan_layouts[scan] = results[1 + carried + scan].layout;
    }
    live.clear();
    for (const Operand& result : results) live.push_back(result.value);
    layer.tracer.host.forget(first_made, live);
  }
  layer.outputs.assign(state.begin() + 2, state.end());
  for (std::size_t scan = 0; scan < scans.size(); ++scan) {
    layer.emit(scans[scan].empty() ? graph.constant(Tensor()) : stack(graph, scans[scan], 0), scan_layouts[scan]);
  }
}

/// Tensors match by name across the condition, the body and the op.
void tensorflow_loop(Layer& layer) {
  const auto& parameters = layer.parameters<mnn::While>();
  const Scope& test = layer.file.subgraph(text(parameters.condition_graph()));
  const Scope& body = layer.file.subgraph(text(parameters.body_graph()));
  require(!test.outputs.empty(), "its condition has no output");
  Bindings state = name_inputs(layer, parameters.input_names()), results;

  const ValueId first_made = next_value(layer.graph);
  for (Index trip = 0;; ++trip) {
    Bindings tested = call_by_name(layer, test, state);
    std::vector<ValueId> live;
    for (const auto& [name, operand] : state) live.push_back(operand.value);
    if (!holds(layer, named(tested, test.tensor_names[test.outputs[0]]), live)) break;
    check_trips(trip);
    for (const auto& [name, operand] : tested) live.push_back(operand.value);
    layer.tracer.host.forget(first_made, live);
    layer.tracer.count_rereading(layer.op);
    results = call_by_name(layer, body, state);
    results.merge(tested);
    for (const mnn::Names* update : each(parameters.updates())) {
      layer.tracer.steps.count();
      const auto result = results.find(text(item(update->names(), 0, "an update")));
      if (result != results.end()) state[text(item(update->names(), 1, "an update"))] = result->second;
    }
  }
  for (int output = 0; output < layer.output_count(); ++output) {
    const std::string_view name = text(item(parameters.output_names(), output, "its list of outputs"));
    layer.outputs.push_back(named(state.contains(name) ? state : results, name));
  }
}

void loop(Layer& layer) {
  if (layer.op.parameters_as_Loop() != nullptr) return command_loop(layer);
  layer.parameters<mnn::While>().condition_graph() == nullptr ? onnx_loop(layer) : tensorflow_loop(layer);
}

constexpr Operator kControlFlowOps[] = {
    {OpType::If, branch, "A host step, unless shapes and constants settle the condition."},
    {OpType::While, loop, "Unrolled. A host step on each trip, unless shapes and constants settle the condition."},
};

}  // namespace

Family control_flow_family() {
  return {"Control flow", kControlFlowOps};
}

}  // namespace runner::from_mnn
