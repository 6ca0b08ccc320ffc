#pragma once

#include "formats/common/windows.h"
#include "formats/onnx/layer.h"

// Products with weights, on the kernel that suits how the operands are stored.
namespace runner::from_onnx {

/// Weights whose first axis is that of the outputs, unless they are a matrix that is `by_columns`.
struct Weights {
  Operand operand;
  bool by_columns = false;
};

/// Convolves x, in the shape `image`. Dequantised operands are multiplied as integers where their scales allow it.
ValueId convolve(const Layer& layer, const Operand& x, const Shape& image, const Weights& weights,
                 const ConvolutionPlan& plan, std::optional<ValueId> bias);
/// x [..., K] times a matrix of weights, as a 1x1 convolution over [rows, K, 1, 1].
Operand project(const Layer& layer, const Operand& x, const Weights& weights, std::optional<ValueId> bias = {});
/// As numpy.matmul.
Operand multiply_matrices(const Layer& layer, const Operand& a, const Operand& b);
/// Transposes a matrix. Weights stay a constant, and aren't copied.
ValueId transposed_weights(const Layer& layer, ValueId matrix);

}  // namespace runner::from_onnx
