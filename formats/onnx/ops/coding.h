#pragma once

#include "formats/onnx/ops/products.h"

// Quantised tensors. A dequantised one remembers its codes, so that a product can use them in place of its floats.
namespace runner::from_onnx {

/// A code q stands for `(q - zero) * scale`.
struct Quantisation {
  Operand scale, zero;  ///< The zero may be left out.
  Index axis = 1;       ///< Along which they vary, unless there is only one.
  Index block = 0;      ///< If positive, they have the tensor's rank, and each serves this many along the axis.
};

Operand quantised(const Layer& layer, ValueId x, const Quantisation& how, ElementType type);
Operand dequantised(const Layer& layer, const Operand& codes, const Quantisation& how);

/// What is taken off codes of this type to make them signed.
int sign_offset(ElementType type);
/// Codes of up to 8 bits as Int8, less their `sign_offset`. Only stored ones can be taken `by_columns`.
ValueId signed_codes(const Layer& layer, const Weights& codes);

/// Dequantised weights as floats that keep their codes, with the outputs first. None if their scales don't allow it.
std::optional<ValueId> coded_weights(const Layer& layer, const Weights& weights);
/// As `convolve`, in integers. None unless both operands were dequantised in a way that allows it.
std::optional<ValueId> convolve_coded(const Layer& layer, const Operand& x, const Shape& image, const Weights& weights,
                                      const ConvolutionPlan& plan, std::optional<ValueId> bias);

}  // namespace runner::from_onnx
