#pragma once

#include "core/graph/tensor.h"

namespace runner {

/// Floats lie in [-1, 1), and bytes anywhere in their range. Other integers are 0 or 1, which suits ids and masks.
/// A seed gives the same values on every machine.
Tensor seeded_tensor(const TensorType& type, std::uint64_t seed);

}  // namespace runner
