#pragma once

#include "ops/lowering/blocks/squeeze_excite.h"

// The kernels on shaders/blocks/short_product.glsl. Each saves a small 1x1 convolution the dispatch before or after it,
// and repeats some work for that, so each is for layers that don't fill the device.
namespace runner {

/// Whether one kernel can run a max pool together with the node that alone reads it.
bool can_pool_in_product(const Lowering& lowering, const Node& pool, const Node& product);
void add_pool_product(Lowering& lowering, const Node& pool, const Node& product);

/// The mean of each image's channels, and the 1x1 convolution before or after it.
struct ProductMean {
  const Node *product = nullptr, *mean = nullptr;
  /// The two are linear, so the kernel can still take the product first. Only reshapes lie between them.
  bool mean_comes_first = false;
};
bool can_average_in_product(const Lowering& lowering, const ProductMean& layers);
void add_product_mean(Lowering& lowering, const ProductMean& layers);

/// Whether the convolution whose gate is the block's result can work that out itself. The block has been squeezed.
bool can_excite_in_product(const Lowering& lowering, const SqueezeExcite& block, const Node& product);
void add_excite_product(Lowering& lowering, const SqueezeExcite& block, const Node& product);

}  // namespace runner
