#include "ops/lowering/blocks/blocks.h"

#include <algorithm>

#include "ops/lowering/blocks/bottleneck.h"
#include "ops/lowering/blocks/chain.h"
#include "ops/lowering/blocks/inverted_residual.h"
#include "ops/lowering/blocks/product_pair.h"
#include "ops/lowering/blocks/short_products.h"

namespace runner {

Blocks::Blocks(Lowering& lowering)
    : lowering_(lowering),
      graph_(lowering.graph()),
      uses_(lowering.uses()),
      reads_(graph_, uses_, [this](const Node& product) { return !is_in_chain(product); }) {
  if (!lowering.target().fuse) return;
  for (const Node& node : graph_.nodes) {
    if (!is_free(node)) continue;
    if (!is_image_mean(graph_, node)) {
      chain_with_reader(node);
    } else if (!chain_squeeze_excite(node)) {
      chain_mean(node);
    }
  }
}

bool Blocks::is_free(const Node& node) const {
  return !is_in_chain(node) && !lowering_.need(node.output).fp32_product;
}

void Blocks::chain(std::vector<const Node*> inner, const Node& last, std::function<void()> add_kernel) {
  inner_.insert(inner.begin(), inner.end());
  kernels_[&last] = std::move(add_kernel);
}

/// For a node that an element-wise one reads, and then a depthwise one, as where a GhostNet adds its shortcut.
bool Blocks::chain_with_two_readers(const Node& node) {
  const std::span<const int> readers = uses_.readers(node.output);
  if (readers.size() != 2 || uses_.is_output[node.output]) return false;
  const Node &finish = graph_.nodes[readers[0]], &last = graph_.nodes[readers[1]];
  const std::span<const int> waiting = uses_.readers(finish.output);
  const Expansion expansion{&node, true, &finish};
  if (!is_one_of<Elementwise>(finish.op) || graph_.shape(finish.output) != graph_.shape(node.output) ||
      (!waiting.empty() && waiting.front() <= readers[1]) || !is_free(finish) || !is_free(last) ||
      !can_expand_in_depthwise(graph_, expansion, last, lowering_.target())) {
    return false;
  }
  chain({&node, &finish}, last, [this, expansion, &last] { expand(expansion, last); });
  return true;
}

/// For a node that is in the kernel of every one of its readers.
bool Blocks::chain_with_each_reader(const Node& node) {
  const std::span<const int> readers = uses_.readers(node.output);
  if (!is_bottleneck(lowering_, node) || !std::ranges::all_of(readers, [&](int i) { return is_free(graph_.nodes[i]); }))
    return false;
  for (const int position : readers) {
    const Node& reader = graph_.nodes[position];
    chain({&node}, reader, [&] { add_bottleneck(lowering_, node, reader); });
  }
  return true;
}

void Blocks::chain_with_reader(const Node& node) {
  if (!is_one_of<Convolution, Pool>(node.op) || uses_.readers(node.output).empty()) return;
  if (chain_with_two_readers(node) || chain_with_each_reader(node)) return;
  // The first reader's turn comes soon enough for the others too, if its kernel also stores what they read.
  const Node& reader = graph_.nodes[uses_.readers(node.output).front()];
  if (!is_free(reader)) return;
  const Expansion expansion{&node, uses_.sole_reader(node.output) < 0};
  if (const auto block = find_inverted_residual(graph_, uses_, node, lowering_.target());
      block && is_free(*block->projection)) {
    chain({&node, &reader}, *block->projection, [this, layers = *block] { add_inverted_residual(lowering_, layers); });
  } else if (can_expand_in_depthwise(graph_, expansion, reader, lowering_.target())) {
    chain({&node}, reader, [this, expansion, &reader] { expand(expansion, reader); });
  } else if (expansion.is_kept) {
    return;
  } else if (can_pair_products(graph_, node, reader, lowering_.target())) {
    chain({&node}, reader, [&] { add_product_pair(lowering_, node, reader); });
  } else if (can_pool_in_product(lowering_, node, reader)) {
    chain({&node}, reader, [&] { add_pool_product(lowering_, node, reader); });
  }
}

bool Blocks::chain_squeeze_excite(const Node& mean) {
  const std::optional<SqueezeExcite> found = find_squeeze_excite(graph_, uses_, mean, lowering_.target());
  if (!found || squeezed_.contains(mean.inputs[0]) || !is_free(*found->first) || !is_free(*found->second)) return false;
  SqueezeExcite& block = squeezed_[mean.inputs[0]] = *found;
  chain({}, mean, [&] { add_squeeze(lowering_, block); });
  inner_.insert(block.first);
  chain(block.reshapes, *block.second, [&] { excite(block); });
  return true;
}

void Blocks::chain_mean(const Node& mean) {
  const ValueId x = mean.inputs[0];
  if (uses_.producer[x] >= 0 && uses_.sole_reader(x) >= 0) {
    const ProductMean layers{&graph_.nodes[uses_.producer[x]], &mean};
    if (is_free(*layers.product) && can_average_in_product(lowering_, layers)) {
      chain({layers.product}, mean, [this, layers] { add_product_mean(lowering_, layers); });
      return;
    }
  }
  std::vector<const Node*> inner{&mean};
  const ProductMean layers{next_dense_layer(graph_, uses_, mean.output, inner), &mean, true};
  if (layers.product != nullptr && is_free(*layers.product) && can_average_in_product(lowering_, layers)) {
    chain(inner, *layers.product, [this, layers] { add_product_mean(lowering_, layers); });
  }
}

void Blocks::expand(const Expansion& expansion, const Node& last) {
  const auto found = expansion.is_kept ? squeezed_.end() : squeezed_.find(last.output);
  SqueezeExcite* block = found == squeezed_.end() ? nullptr : &found->second;
  if (add_expand_depthwise(lowering_, expansion, last, block)) inner_.insert(block->mean);
}

/// Only now is it known how many shares there are, and so whether the gated convolution can add them up.
void Blocks::excite(const SqueezeExcite& block) {
  std::vector<const Node*> reshapes;
  ValueId gate = block.second->output;
  const Node* product = sole_reader_past_reshapes(graph_, uses_, gate, reshapes);
  if (product != nullptr && is_one_of<Convolution>(product->op) && product->inputs.size() == 3 &&
      product->inputs[2] == gate && std::ranges::count(values_read(*product), gate) == 1 && is_free(*product) &&
      can_excite_in_product(lowering_, block, *product)) {
    chain(reshapes, *product, [this, &block, product] { add_excite_product(lowering_, block, *product); });
  } else {
    add_excite(lowering_, block);
  }
}

bool Blocks::lower(const Node& node) {
  if (inner_.contains(&node)) return true;
  const auto kernel = kernels_.find(&node);
  if (kernel == kernels_.end()) return reads_.lower(lowering_, node);
  kernel->second();
  return true;
}

}  // namespace runner
