#include "ops/lowering/blocks/blocks.h"

#include "ops/lowering/blocks/expand_depthwise.h"
#include "ops/lowering/blocks/product_pair.h"

namespace runner {

Blocks::Blocks(const Graph& graph, const Target& target, const std::vector<Need>& needs) {
  if (!target.fuse) return;
  const Uses uses(graph);
  // A kernel has one precision.
  const auto is_widened = [&](const Node& node) { return needs[node.output].fp32_product; };
  for (const Node& node : graph.nodes) {
    if (inner_.contains(&node) || excited_.contains(&node)) continue;
    const int reader = uses.sole_reader(node.output);
    const bool can_lead = reader >= 0 && !expansions_.contains(&node) && !pairs_.contains(&node) && !is_widened(node) &&
                          !is_widened(graph.nodes[reader]);
    if (can_lead && can_expand_in_depthwise(graph, node, graph.nodes[reader], target)) {
      inner_.insert(&node);
      expansions_[&graph.nodes[reader]] = &node;
    } else if (can_lead && can_pair_products(graph, node, graph.nodes[reader], target)) {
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

bool Blocks::lower(Lowering& lowering, const Node& node) {
  const auto squeezed = [&](ValueId x) { return squeezed_.contains(x) ? squeezed_.at(x) : nullptr; };
  if (const auto expansion = expansions_.find(&node); expansion != expansions_.end()) {
    SqueezeExcite* block = squeezed(node.output);
    if (add_expand_depthwise(lowering, *expansion->second, node, block)) inner_.insert(block->mean);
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
