#pragma once

#include <set>

#include "ops/lowering/blocks/folded_norm.h"
#include "ops/lowering/blocks/row_source.h"

namespace runner {

/// Layer norms, gates and shuffles of rows, which products can do as they read. A norm that something else reads too,
/// such as a residual sum, still runs, but beside its products and not before them.
class FoldedReads {
 public:
  /// `is_alone` tells whether a product shares its kernel with no other.
  FoldedReads(const Graph& graph, const Uses& uses, std::function<bool(const Node&)> is_alone)
      : graph_(graph), uses_(uses), is_alone_(std::move(is_alone)) {}

  /// False if the node must be lowered as usual.
  bool lower(Lowering& lowering, const Node& node);

 private:
  struct Read {
    RowSource rows;
    std::optional<FoldedNorm> norm;
    std::optional<RowSource> gate;
    bool suits_tiles = false;

    std::optional<Read> after(const Graph& graph, const Node& move) const;
  };
  /// What lies between a value and the kernels that read it.
  struct Readers {
    std::map<const Node*, Read> products;
    std::set<const Node*> moves;
    bool are_all = true;
  };

  static std::optional<Read> read_through(Lowering& lowering, const Node& node);
  bool can_fold(const Lowering& lowering, const Node& product, const Read& read) const;
  void find_readers(const Lowering& lowering, ValueId value, const Read& read, Readers& readers) const;
  bool is_worth_folding(const Lowering& lowering, const Node& norm, const Readers& readers) const;
  void fold(const Lowering& lowering, const Node& first, const Read& read);
  std::optional<Node> pass_on_gate(Lowering& lowering, const Node& node);
  static void add_folded(Lowering& lowering, const Node& node, const Read& read);

  const Graph& graph_;
  const Uses& uses_;
  const std::function<bool(const Node&)> is_alone_;
  std::map<const Node*, Read> reads_;  ///< By their product.
  std::set<const Node*> unneeded_;
};

}  // namespace runner
