#pragma once

#include <set>

#include "ops/lowering/blocks/expand_depthwise.h"
#include "ops/lowering/blocks/folded_reads.h"
#include "ops/lowering/blocks/squeeze_excite.h"

namespace runner {

/// The chains of nodes in a graph that share kernels. A chain's kernel takes the turn of its last node.
class Blocks {
 public:
  explicit Blocks(Lowering& lowering);

  /// False if the node is in no chain, and so must be lowered alone.
  bool lower(const Node& node);

 private:
  bool is_in_chain(const Node& node) const { return inner_.contains(&node) || kernels_.contains(&node); }
  /// Whether a chain may take the node. A kernel has one precision.
  bool is_free(const Node& node) const;
  void chain(std::vector<const Node*> inner, const Node& last, std::function<void()> add_kernel);

  bool chain_with_two_readers(const Node& node);
  bool chain_with_each_reader(const Node& node);
  void chain_with_reader(const Node& node);
  bool chain_squeeze_excite(const Node& mean);
  void chain_mean(const Node& mean);

  void expand(const Expansion& expansion, const Node& last);
  void excite(const SqueezeExcite& block);

  Lowering& lowering_;
  const Graph& graph_;
  const Uses& uses_;
  FoldedReads reads_;
  std::set<const Node*> inner_;                           ///< Those that a later node's kernel computes.
  std::map<const Node*, std::function<void()>> kernels_;  ///< By their last node.
  std::map<ValueId, SqueezeExcite> squeezed_;             ///< By their input.
};

}  // namespace runner
