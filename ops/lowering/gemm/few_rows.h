#pragma once

#include "ops/lowering/gemm/product.h"

namespace runner {

/// Whether tiles would be mostly empty, and the device has the kernels of shaders/gemm/few_rows.glsl instead.
bool are_few_rows(const Capabilities& device, Index rows, Index channels);
/// Whether those kernels take the product.
bool has_few_rows(const Lowering& lowering, const Product& product);

/// Completes a launch of one of them, whose operands and result are bound.
Dispatch few_rows_dispatch(const Target& target, const Product& product, Launch& launch);

}  // namespace runner
