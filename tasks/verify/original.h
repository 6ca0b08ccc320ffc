#pragma once

#include "tasks/verify/test_case.h"

// A converted model beside the one that it was converted from, which the host reference runs.
namespace runner {

/// A model's inputs as `original` takes them: by name, or in order if no name is shared.
std::vector<Tensor> inputs_for_original(const Model& original, const Model& model, std::span<const Tensor> inputs);

/// What `original` gives for the `wanted` tensors, or else for the outputs of either model.
std::vector<Expectation> expectations_from(const Model& original, const Model& model, std::span<const Tensor> inputs,
                                           std::span<const std::string> wanted);

}  // namespace runner
