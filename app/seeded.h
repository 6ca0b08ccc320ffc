#pragma once

#include "app/options.h"
#include "runtime/engine/engine.h"
#include "runtime/model/model.h"

// Inputs for commands that need none from the user.
namespace runner {

/// Floats lie in [-1, 1), and bytes anywhere in their range. Other integers are 0 or 1, which suits ids and masks.
/// A seed gives the same values on every machine.
Tensor seeded_tensor(const TensorType& type, std::uint64_t seed);

/// The inputs that `path` and the `-i` flags give, or seeded ones if there is neither. An open batch is then 1, and any
/// other open extent must come from a flag.
std::vector<Tensor> given_or_seeded_inputs(const Model& model, const Options& options, const std::string& path,
                                           Engine& engine);

}  // namespace runner
