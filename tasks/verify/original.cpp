#include "tasks/verify/original.h"

#include <algorithm>

#include "core/base/error.h"
#include "core/reference/reference.h"
#include "tasks/files/tensor_file.h"

namespace runner {

std::vector<Tensor> inputs_for_original(const Model& original, const Model& model, std::span<const Tensor> inputs) {
  const std::vector<ModelInput>&theirs = original.summary().inputs, &ours = model.summary().inputs;
  const auto is_shared = [&](const ModelInput& input) {
    return std::ranges::count(ours, input.name, &ModelInput::name) > 0;
  };
  const bool in_order = theirs.size() == ours.size() && std::ranges::none_of(theirs, is_shared);
  std::vector<Tensor> tensors;
  for (const ModelInput& input : theirs) {
    require(in_order || is_shared(input), "it takes {}, and the checked model takes {}", describe_inputs(theirs),
            describe_inputs(ours));
    const Tensor& given =
        inputs[in_order ? std::ssize(tensors) : std::ranges::find(ours, input.name, &ModelInput::name) - ours.begin()];
    // The converter gives a scalar an axis.
    const bool is_scalar = input.shape.empty() && given.size() == 1;
    tensors.push_back(converted(is_scalar ? given.reshaped({}) : given, input.dtype));
  }
  return tensors;
}

std::vector<Expectation> expectations_from(const Model& original, const Model& model, std::span<const Tensor> inputs,
                                           std::span<const std::string> wanted) {
  const std::vector<std::string>&theirs = original.summary().outputs, &ours = model.summary().outputs;
  const auto run = [&](std::span<const std::string> names) {
    HostEvaluator host;
    return original.run(host, inputs_for_original(original, model, inputs), names).outputs;
  };
  if (wanted.empty() && theirs.size() == 1 && ours.size() == 1) return {expecting(ours.front(), run({}).front())};

  std::vector<std::string> names = wanted.empty() ? theirs : std::vector(wanted.begin(), wanted.end()), shared;
  for (const std::string& name : ours) {
    if (wanted.empty() && std::ranges::count(names, name) == 0) names.push_back(name);
  }
  std::vector<Expectation> expectations;
  for (const std::string& name : names) {
    const bool is_ours = std::ranges::count(ours, name) > 0 || has_tensor(model, name);
    if (is_ours && (std::ranges::count(theirs, name) > 0 || has_tensor(original, name))) {
      shared.push_back(name);
    } else {
      expectations.push_back(
          {name, {}, format("the {} model has no tensor of this name", is_ours ? "expected" : "checked")});
    }
  }
  const std::vector<Tensor> values = shared.empty() ? std::vector<Tensor>{} : run(shared);
  for (std::size_t i = 0; i < shared.size(); ++i) expectations.push_back(expecting(shared[i], values[i]));
  return expectations;
}

}  // namespace runner
