#include "tasks/tensor_runner.h"

#include <algorithm>

#include "core/base/error.h"
#include "tasks/files/tensor_file.h"
#include "tasks/input/sample.h"

namespace runner {
namespace {

/// Each list of wanted tensors is compiled for itself.
constexpr std::size_t kKeptLists = 8;

Tensor as_input(const ModelInput& input, const Tensor& values) {
  if (!takes_shape(input, values.shape())) {
    fail(Fault::BadInput, {"shape", " ({} overrides that)"}, "the array is {}, and input '{}' takes {}",
         to_string(values.shape()), input.name, describe_shape(input.shape));
  }
  if (values.dtype() == input.dtype) return values;
  return naming_errors(format("input '{}'", input.name), [&] { return converted(values, input.dtype); });
}

}  // namespace

TensorRunner::TensorRunner(ModelPtr model, const DevicePool& devices, Sequence* sequence,
                           const std::map<std::string, Shape>& shapes)
    : model_(std::move(model)),
      stateful_(dynamic_cast<const StatefulModel*>(model_.get())),
      devices_(devices),
      sequence_(sequence),
      inputs_(model_->summary().inputs) {
  if (stateful_ != nullptr) {
    for (const StateLink& link : stateful_->links()) inputs_.push_back(stateful_->input_of(link));
  }
  for (ModelInput& input : inputs_) {
    if (const auto given = shapes.find(input.name); given != shapes.end()) input.shape = given->second;
  }
}

Model::Result TensorRunner::run_without_state(std::span<const Tensor> inputs, std::span<const std::string> wanted) {
  DevicePool::Member& member = *devices_.members().front();
  const std::scoped_lock lock(member.mutex);
  const auto found = std::ranges::find_if(
      sessions_, [&](const NamedSession& each) { return std::ranges::equal(each.wanted, wanted); });
  if (found != sessions_.end()) {
    sessions_.splice(sessions_.begin(), sessions_, found);
  } else {
    sessions_.emplace_front(model_, member.engine, std::vector(wanted.begin(), wanted.end()));
    if (sessions_.size() > kKeptLists) sessions_.pop_back();
  }
  return sessions_.front().session.run(inputs);
}

std::vector<Tensor> TensorRunner::run(std::span<const NamedTensor> feeds, std::span<const std::string> wanted) {
  const ModelSummary& summary = model_->summary();
  std::vector<std::optional<Tensor>> given(inputs_.size());
  for (const auto& [name, values] : feeds) {
    const auto input = std::ranges::find(inputs_, name, &ModelInput::name);
    if (input == inputs_.end()) {
      fail(Fault::Usage, "'{}' names no input of the model, which has {}", name, describe_inputs(inputs_));
    }
    given[input - inputs_.begin()] = as_input(*input, values);
  }
  std::vector<Tensor> inputs;
  for (const ModelInput& input : summary.inputs) {
    if (!given[inputs.size()]) fail(Fault::Usage, "there is no array for input {}", describe_inputs({&input, 1}));
    inputs.push_back(*given[inputs.size()]);
  }

  const std::span<const std::string> names = wanted.empty() ? std::span(summary.outputs) : wanted;
  Model::Result result;
  if (sequence_ == nullptr) {
    result = run_without_state(inputs, std::ranges::equal(names, summary.outputs) ? names.first(0) : names);
  } else {
    sequence_->with_session(sequence_->take_turn(), [&](StatefulSession& session) {
      for (std::size_t index = inputs.size(); index < given.size(); ++index) {
        if (given[index]) session.set_state(index - inputs.size(), *given[index]);
      }
      result = session.run(inputs, names);
    });
  }
  std::vector<Tensor> outputs = std::move(result.outputs);
  for (std::size_t index = 0; index < outputs.size(); ++index) {
    // With host steps, a result may be a feed itself.
    outputs[index] =
        summary.as_declared(names[index], result.trace.host_steps.empty() ? outputs[index] : copy_of(outputs[index]));
  }
  return outputs;
}

}  // namespace runner
