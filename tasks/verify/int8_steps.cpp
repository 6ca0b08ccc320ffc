#include "tasks/verify/int8_steps.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/base/format.h"
#include "core/base/text.h"
#include "core/graph/uses.h"
#include "core/reference/reference.h"
#include "ops/passes/passes.h"

namespace runner {
namespace {

bool rounds_to_codes(const Graph& graph, const Node& node) {
  const auto* elementwise = std::get_if<Elementwise>(&node.op);
  const DType dtype = graph.dtype(node.output);
  return elementwise != nullptr && (dtype == DType::Int8 || dtype == DType::UInt8) &&
         std::ranges::count(elementwise->expression, ScalarOp::ToInt, &Step::op) > 0;
}

}  // namespace

Tolerance SteppedReference::tolerance_for(const Graph& graph, const Node& node) const {
  if (!rounds_to_codes(graph, node)) return floats_;
  // Sums of codes are exact. Floats bring their own error, as a share of the codes' range.
  constexpr double kLargestCode = 127;
  const bool reads_floats = std::ranges::any_of(
      node.inputs, [&](ValueId input) { return !is_integer(graph.dtype(input)) && graph.constant(input) == nullptr; });
  return {.absolute = 1 + (reads_floats ? std::floor(floats_.of_scale * kLargestCode) : 0)};
}

std::vector<Tensor> SteppedReference::evaluate(const Graph& given, std::span<const Tensor> inputs) {
  Graph graph = given;
  remove_dead_nodes(graph);
  if (engine_.target().int8_activations) quantise_activations(graph, engine_.target());
  const auto rounds = [&](const Node& node) { return rounds_to_codes(graph, node); };
  if (std::ranges::none_of(graph.nodes, rounds)) return HostEvaluator().evaluate(given, inputs);

  const std::vector<ValueId> outputs = graph.outputs;
  std::vector<const Node*> compared;
  graph.outputs.clear();
  for (const Node& node : graph.nodes) {
    if (!rounds(node) && std::ranges::count(outputs, node.output) == 0) continue;
    compared.push_back(&node);
    graph.outputs.push_back(node.output);
  }
  const std::vector<Tensor> on_device = engine_.evaluate(graph, inputs);

  // The host reads each rounding's codes from a new input, which holds the device's.
  Graph stepped = graph;
  std::vector<Tensor> fed(inputs.begin(), inputs.end());
  std::vector<ValueId> read_from(graph.values.size());
  std::iota(read_from.begin(), read_from.end(), 0);
  for (std::size_t i = 0; i < compared.size(); ++i) {
    if (!rounds(*compared[i])) continue;
    ++roundings_;
    read_from[compared[i]->output] = stepped.inputs.emplace_back(static_cast<ValueId>(stepped.values.size()));
    stepped.values.push_back(graph.values[compared[i]->output]);
    fed.push_back(on_device[i]);
  }
  for (Node& node : stepped.nodes) {
    for (ValueId& input : node.inputs) input = read_from[input];
  }
  for (const ValueId output : outputs) stepped.outputs.push_back(read_from[output]);
  const std::vector<Tensor> on_host = HostEvaluator().evaluate(stepped, fed);

  for (std::size_t i = 0; i < compared.size() && difference_.empty(); ++i) {
    const Finding step = compare("", on_device[i], on_host[i], tolerance_for(graph, *compared[i]));
    if (!step.passed) std::tie(first_divergence_, difference_) = std::pair(compared[i]->name, step.detail);
  }
  return {on_host.end() - std::ssize(outputs), on_host.end()};
}

std::optional<Finding> SteppedReference::finding() const {
  if (roundings_ == 0) return std::nullopt;
  if (difference_.empty())
    return Finding{"int8 layers", true,
                   format("{} within a step, given the same inputs", counted(roundings_, "rounding"))};
  return Finding{"int8 layers", false,
                 format("given the same inputs, the first to diverge is '{}': {}", first_divergence_, difference_)};
}

std::vector<bool> follows_int8_layers(const Graph& graph) {
  std::vector<bool> was_rounded(graph.values.size()), follows(graph.values.size());
  for (const Node& node : graph.nodes) {
    const auto any_input = [&](const std::vector<bool>& flags) {
      return std::ranges::any_of(node.inputs, [&](ValueId input) { return flags[input]; });
    };
    was_rounded[node.output] = any_input(was_rounded) || rounds_to_codes(graph, node);
    const bool multiplies_codes = is_one_of<Convolution, MatMul>(node.op) &&
                                  (was_rounded[node.inputs.front()] || graph.dtype(node.inputs.front()) == DType::Int8);
    follows[node.output] = any_input(follows) || multiplies_codes;
  }
  return follows;
}

}  // namespace runner
