#pragma once

#include <set>

#include "ops/lowering/blocks/expand_depthwise.h"
#include "ops/lowering/blocks/folded_reads.h"
#include "ops/lowering/blocks/squeeze_excite.h"

namespace runner {

/// The chains of nodes in a graph that share kernels. A chain's kernel takes the turn of its last node.
class Blocks {
 public:
  Blocks(const Graph& graph, const Target& target, const std::vector<Need>& needs);

  /// False if the node is in no chain, and so must be lowered alone.
  bool lower(Lowering& lowering, const Node& node);

 private:
  bool is_in_chain(const Node& node) const;

  FoldedReads reads_;
  std::set<const Node*> inner_;                   ///< Those that a later node's kernel computes.
  std::map<const Node*, Expansion> expansions_;   ///< By their depthwise convolution.
  std::map<const Node*, const Node*> pairs_;      ///< By a 1x1 convolution, the larger one before it.
  std::map<const Node*, SqueezeExcite> excited_;  ///< By their last node.
  std::map<ValueId, SqueezeExcite*> squeezed_;    ///< By their input.
};

}  // namespace runner
