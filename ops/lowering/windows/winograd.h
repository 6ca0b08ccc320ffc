#pragma once

#include "ops/lowering/gemm/product.h"

namespace runner {

/// The side of the block of outputs that Winograd's algorithm should compute at once: 2, 4, or 0 not to use it.
Index winograd_block(const Lowering& lowering, const Product& product, bool has_matrices);

/// Adds a 3x3 convolution as an input transform, a product for each point of a patch, and an output transform.
void add_winograd(Lowering& lowering, const Product& product, Index block);

}  // namespace runner
