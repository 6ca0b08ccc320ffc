#pragma once

#include "core/graph/expression.h"
#include "core/graph/tensor.h"

namespace runner {

/// A number's bits as an element of `dtype`. Integers truncate and saturate, and NaN gives 0.
std::uint32_t to_word(double value, DType dtype);

/// One scalar op, other than a leaf, on the bits of its operands.
std::uint32_t apply_scalar_op(ScalarOp op, bool on_integers, std::uint32_t a, std::uint32_t b, std::uint32_t c = 0);

}  // namespace runner
