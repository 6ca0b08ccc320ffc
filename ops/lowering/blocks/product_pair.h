#pragma once

#include "ops/lowering/lowering.h"

namespace runner {

/// Whether a convolution and the 1x1 one that alone reads it should be one kernel: shaders/blocks/product_pair.comp.
bool can_pair_products(const Graph& graph, const Node& first, const Node& second, const Target& target);
void add_product_pair(Lowering& lowering, const Node& first, const Node& second);

}  // namespace runner
