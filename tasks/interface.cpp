#include "tasks/interface.h"

#include <algorithm>

namespace runner {
namespace {

/// Takes a trace past its host steps at no cost.
class BlankEvaluator : public Evaluator {
 public:
  std::vector<Tensor> evaluate(const Graph& graph, std::span<const Tensor> /*inputs*/) override {
    std::vector<Tensor> outputs;
    outputs.reserve(graph.outputs.size());
    for (const ValueId output : graph.outputs) outputs.emplace_back(graph.type(output));
    return outputs;
  }
};

/// With `size` for each open extent but a batch's, which is `rows`.
std::optional<Model::Result> blank_run(const Model& model, Index rows, Index size) {
  try {
    std::vector<Tensor> inputs;
    for (const ModelInput& input : model.summary().inputs) {
      Shape shape = input.shape;
      if (shape.size() > 1 && shape.front() < 0) shape.front() = rows;
      std::ranges::replace(shape, -1, size);
      inputs.emplace_back(TensorType{input.dtype, shape});
    }
    BlankEvaluator evaluator;
    return model.run(evaluator, inputs);
  } catch (const Error&) {
    return std::nullopt;
  }
}

std::vector<Declaration> traced_outputs(const Model& model) {
  // Pictures often need a multiple of 32. Sequences may need every open extent to be the same.
  for (const Index size : {64, 1, 1024}) {
    const std::optional<Model::Result> small = blank_run(model, 1, size);
    if (!small) continue;
    const std::optional<Model::Result> large = blank_run(model, 2, 2 * size);
    std::vector<Declaration> declarations;
    for (const Tensor& output : small->outputs) {
      Shape shape = output.shape();
      const Shape other =
          large && large->trace.host_steps.empty() ? large->outputs[declarations.size()].shape() : Shape();
      for (std::size_t axis = 0; axis < shape.size(); ++axis) {
        if (other.size() != shape.size() || other[axis] != shape[axis]) shape[axis] = -1;
      }
      declarations.push_back({element_type_of(output.dtype()), shape});
    }
    return declarations;
  }
  return std::vector<Declaration>(model.summary().outputs.size());
}

}  // namespace

std::vector<Port> input_ports(const Model& model) {
  const ModelSummary& summary = model.summary();
  std::vector<Port> ports;
  for (const ModelInput& input : summary.inputs) {
    const auto found = summary.declarations.find(input.name);
    const bool is_declared = found != summary.declarations.end();
    ports.push_back({input.name, is_declared ? found->second : Declaration{element_type_of(input.dtype), input.shape}});
  }
  return ports;
}

std::vector<Port> output_ports(const Model& model) {
  const ModelSummary& summary = model.summary();
  std::vector<Declaration> traced;
  std::vector<Port> ports;
  for (const std::string& name : summary.outputs) {
    const auto found = summary.declarations.find(name);
    if (found == summary.declarations.end() && traced.empty()) traced = traced_outputs(model);
    ports.push_back({name, found != summary.declarations.end() ? found->second : traced[ports.size()]});
  }
  return ports;
}

}  // namespace runner
