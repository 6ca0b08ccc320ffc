#include "ops/lowering/blocks/blocks.h"

#include "ops/lowering/blocks/expand_depthwise.h"
#include "ops/lowering/blocks/product_pair.h"

namespace runner {

Blocks::Blocks(const Graph& graph, const Target& target, const std::vector<Need>& needs)
    : reads_(graph, [this](const Node& product) { return !is_in_chain(product); }) {
  if (!target.fuse) return;
  const Uses uses(graph);
  // A kernel has one precision.
  const auto is_widened = [&](const Node& node) { return needs[node.output].fp32_product; };
  for (const Node& node : graph.nodes) {
    if (inner_.contains(&node) || excited_.contains(&node)) continue;
    // The first reader's turn comes soon enough for the others too, if its kernel also stores what they read.
    const int reader = uses.readers(node.output).empty() ? -1 : uses.readers(node.output).front();
    const bool is_private = uses.sole_reader(node.output) >= 0;
    const bool can_lead = reader >= 0 && !expansions_.contains(&node) && !pairs_.contains(&node) && !is_widened(node) &&
                          !is_widened(graph.nodes[reader]);
    if (can_lead && can_expand_in_depthwise(graph, node, graph.nodes[reader], target) &&
        (is_private || can_keep_expansion(graph.nodes[reader], graph))) {
      inner_.insert(&node);
      expansions_[&graph.nodes[reader]] = {&node, !is_private};
    } else if (can_lead && is_private && can_pair_products(graph, node, graph.nodes[reader], target)) {
      inner_.insert(&node);
      pairs_[&graph.nodes[reader]] = &node;
    } else if (const auto block = find_squeeze_excite(graph, uses, node, target);
               block && !squeezed_.contains(node.inputs[0]) && !is_widened(*block->first) &&
               !is_widened(*block->second)) {
      inner_.insert(block->first);
      inner_.insert(block->reshapes.begin(), block->reshapes.end());
      squeezed_[node.inputs[0]] = &(excited_[block->second] = *block);
    }
  }
}

bool Blocks::is_in_chain(const Node& node) const {
  return inner_.contains(&node) || pairs_.contains(&node) || excited_.contains(&node);
}

bool Blocks::lower(Lowering& lowering, const Node& node) {
  if (!is_in_chain(node) && reads_.lower(lowering, node)) return true;
  const auto squeezed = [&](ValueId x) { return squeezed_.contains(x) ? squeezed_.at(x) : nullptr; };
  if (const auto expansion = expansions_.find(&node); expansion != expansions_.end()) {
    SqueezeExcite* block = expansion->second.is_kept ? nullptr : squeezed(node.output);
    if (add_expand_depthwise(lowering, expansion->second, node, block)) inner_.insert(block->mean);
  } else if (const auto pair = pairs_.find(&node); pair != pairs_.end()) {
    add_product_pair(lowering, *pair->second, node);
  } else if (const auto excited = excited_.find(&node); excited != excited_.end()) {
    add_excite(lowering, excited->second);
  } else if (!inner_.contains(&node)) {
    SqueezeExcite* block = is_one_of<Reduce>(node.op) ? squeezed(node.inputs[0]) : nullptr;
    if (block == nullptr || block->mean != &node) return false;
    add_squeeze(lowering, *block);
  }
  return true;
}

}  // namespace runner
