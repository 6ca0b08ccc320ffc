#include <algorithm>
#include <optional>

#include "core/base/arithmetic.h"
#include "core/base/error.h"
#include "core/base/parallel.h"
#include "core/reference/compute.h"
#include "core/reference/reference.h"

namespace runner {
namespace {

/// Decodes into a tensor of its own, so that a model's weights are never all expanded at once.
Tensor decode(const Value& value) {
  if (is_integer(value.type.dtype) || std::holds_alternative<Tensor>(value.constant->encoding())) {
    return value.constant->tensor().reshaped(value.type.shape);
  }
  Tensor tensor(value.type);
  value.constant->read(0, tensor.floats());
  return tensor;
}

}  // namespace

void host::for_each_index(Index count, Index cost, const std::function<void(Index)>& work) {
  constexpr Index kStepsPerTask = Index{1} << 17;
  const Index per_task = divide_up(kStepsPerTask, std::max<Index>(cost, 1));
  const auto run_task = [&](std::size_t task) {
    const Index first = static_cast<Index>(task) * per_task;
    for (Index index = first; index < std::min(count, first + per_task); ++index) work(index);
  };
  count <= per_task ? run_task(0) : parallel_for(divide_up(count, per_task), run_task);
}

Tensor reference(const Op& op, std::span<const Tensor> inputs, const TensorType& output) {
  Tensor result(output);
  if (result.size() > 0) std::visit([&](const auto& primitive) { host::compute(primitive, inputs, result); }, op);
  return result;
}

std::vector<Tensor> HostEvaluator::evaluate(const Graph& graph, std::span<const Tensor> inputs) {
  require(inputs.size() == graph.inputs.size(), "expected {} inputs, not {}", graph.inputs.size(), inputs.size());
  std::vector<std::optional<Tensor>> values(graph.values.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const TensorType& type = graph.type(graph.inputs[i]);
    require(inputs[i].shape() == type.shape && is_integer(inputs[i].dtype()) == is_integer(type.dtype),
            "input {} must be {} {}, not {} {}", i, to_string(type.dtype), to_string(type.shape),
            to_string(inputs[i].dtype()), to_string(inputs[i].shape()));
    values[graph.inputs[i]] = inputs[i];
  }

  std::vector<int> uses_left(graph.values.size());
  for (const ValueId x : graph.outputs) ++uses_left[x];
  for (const Node& node : graph.nodes) {
    if (!node.epilogue.expression.empty()) fail(Fault::Internal, "{}: the reference takes no epilogue", node.name);
    for (const ValueId x : node.inputs) ++uses_left[x];
  }
  const auto use = [&](const std::vector<ValueId>& ids) {
    std::vector<Tensor> tensors;
    for (const ValueId x : ids) {
      if (!values[x]) values[x] = decode(graph.values[x]);
      tensors.push_back(*values[x]);
      if (--uses_left[x] == 0) values[x].reset();
    }
    return tensors;
  };
  for (const Node& node : graph.nodes) {
    values[node.output] = reference(node.op, use(node.inputs), graph.type(node.output));
  }
  return use(graph.outputs);
}

}  // namespace runner
