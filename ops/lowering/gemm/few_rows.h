#pragma once

#include "ops/lowering/gemm/product.h"

namespace runner {

/// Whether the product suits shaders/gemm/product_few_rows.comp, which tiles would mostly fill with nothing.
bool has_few_rows(const Lowering& lowering, const Product& product);

/// Completes a launch of that kernel, whose operands and result are bound.
Dispatch few_rows_dispatch(const Target& target, const Product& product, Launch& launch);

}  // namespace runner
