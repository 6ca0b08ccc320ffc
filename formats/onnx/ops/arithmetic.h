#pragma once

#include "formats/onnx/layer.h"

namespace runner::from_onnx {

/// Integers wrapped into the range of a narrower type, and floats truncated first. For bool: whether it isn't 0.
ValueId fitted(GraphBuilder& graph, ValueId x, ElementType type);
/// x + addend. A product's bias goes next to its kernel, where the passes look for it.
Operand with_addend(const Layer& layer, const Operand& x, ValueId addend);

}  // namespace runner::from_onnx
