#pragma once

#include "core/graph/primitives.h"

namespace runner {

/// Fails with `Fault::BadInput` unless the primitive can make `output` from `inputs` without leaving any of them.
/// Every type's element count must already be in range.
void validate(const Op& op, std::span<const TensorType> inputs, const TensorType& output);

/// The shape that both broadcast to, right-aligned.
Shape broadcast_shapes(const Shape& a, const Shape& b);

}  // namespace runner
