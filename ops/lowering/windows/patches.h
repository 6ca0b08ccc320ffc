#pragma once

#include "ops/lowering/gemm/product.h"

namespace runner {

/// Whether shaders/windows/patches.comp can run a convolution, and is faster there than an implicit GEMM.
bool suits_patches(const Lowering& lowering, const Product& product);
void add_patches(Lowering& lowering, const Product& product);

}  // namespace runner
