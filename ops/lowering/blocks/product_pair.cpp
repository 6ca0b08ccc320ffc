#include "ops/lowering/blocks/product_pair.h"

#include "ops/lowering/blocks/chain.h"
#include "ops/lowering/gemm/product.h"
#include "ops/lowering/quads.h"
#include "ops/lowering/windows/window.h"

namespace runner {

bool can_pair_products(const Graph& graph, const Node& first, const Node& second, const Target& target) {
  const auto* convolution = std::get_if<Convolution>(&first.op);
  if (!quads::take_floats(target) || convolution == nullptr || convolution->groups != 1 || convolution->transposed ||
      convolution->window.size == Pair{1, 1} || is_integer(graph.dtype(first.inputs[0])) ||
      !is_pointwise(graph, second) || !reads_only_as_input(second, first.output) ||
      !can_share_kernel(graph, {&first, &second}, 3, target)) {
    return false;
  }
  const Shape &w = graph.shape(first.inputs[1]), &y = graph.shape(second.output);
  const ProductSize size{.rows = y[0] * y[2] * y[3],
                         .columns = w[0],
                         .depth = w[1] * w[2] * w[3],
                         .gathers = true,  // It may, and that takes the most registers.
                         .taps = w[2] * w[3],
                         .w_fragments = true,
                         .next_columns = y[1]};
  if (size.columns % 32 != 0 || size.next_columns % 32 != 0 || w[1] % 8 != 0) return false;
  // It saves a dispatch, but every workgroup reads all the weights of both layers.
  constexpr Index kMostColumns = 64, kMostRowsForAUnit = 64;
  const bool pays = size.columns <= kMostColumns && size.rows <= kMostRowsForAUnit * target.device.compute_units;
  return pays && !pair_tilings(size, target.device).empty();
}

void add_product_pair(Lowering& lowering, const Node& first, const Node& second) {
  Product product = as_product(lowering, first, lowering.inner_result(first));
  const View w = lowering.view(second.inputs[1]);
  product.next = {w.reshaped({1, 1, w.shape[0], 1, 1, w.shape[1]}).value(),
                  lowering.result(second, kChannelsLast).permuted(kChannelsLast)};
  add_product(lowering, std::move(product));
}

}  // namespace runner
