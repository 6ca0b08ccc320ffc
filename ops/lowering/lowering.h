#pragma once

#include <map>

#include "core/graph/uses.h"
#include "ops/lowering/gemm/tiler.h"
#include "ops/lowering/launch.h"
#include "ops/lowering/needs.h"

namespace runner {

/// The state of turning one graph into a program: where each value lies, and the dispatches so far.
/// Each primitive has a `lower(Lowering&, const Node&, const Primitive&)` that works through it.
class Lowering {
 public:
  Lowering(const Graph& graph, const Target& target, std::vector<Need> needs);

  const Graph& graph() const { return graph_; }
  const Uses& uses() const { return uses_; }
  /// With the precision of the current node, and the alternative that was measured to suit it.
  const Target& target() const { return *current_; }
  const Capabilities& device() const { return current_->device; }
  Tiler& tiler() { return tiler_; }
  const Need& need(ValueId value) const { return needs_[value]; }

  /// Where a value lies. A constant is uploaded row-major, four bytes an element.
  View view(ValueId value);
  /// The constant whose elements a buffer holds, or null. A kernel that packs them for itself leaves the buffer unused.
  ConstantPtr constant_in(BufferId buffer) const;
  void set_view(ValueId value, View view) { views_[value] = std::move(view); }

  /// Gives a value memory in which `order`'s last axis is contiguous. Where it can, that is the value's final place in
  /// a concatenation or an output, so the kernel may only write it.
  View place(ValueId value, const Order& order);
  /// `place`s the node's output, and gathers its epilogue.
  Result result(const Node& node, const Order& order);
  /// The same for a node whose results stay inside a kernel: the output has a shape, and no memory.
  Result inner_result(const Node& node);
  /// For kernels that work in any order: the one that readers want, or an output that it ends in, else `otherwise`.
  Order preferred_order(ValueId value, const Order& otherwise) const;

  View scratch(Shape shape, Storage storage, const Order& order, Index alignment = 1);
  /// Weights with this content. `fill` runs later, and only if the device doesn't hold them yet.
  BufferId weights(const Digest& content, Index bytes, std::function<void(std::span<std::byte>)> fill);

  /// The dispatches that are added from now on have this node's name and precision.
  void start(const Node& node);
  /// Afterwards, for a node that shares its kernel with no other: lets tuning choose its `Alternative`.
  void allow_alternatives(const Node& node);
  void add(Dispatch dispatch);
  /// Copies to the outputs whatever was not written there.
  Program finish();

 private:
  void switch_target(Precision precision, const Alternative* alternative);
  BufferId add_buffer(Buffer::Role role, Index bytes);
  View allocate(ValueId value, const Order& order);
  View output_view(std::size_t index) const;
  bool only_fills_an_output(ValueId value) const;
  std::optional<View> final_place(ValueId value, const Order& order);
  std::optional<View> place_among_readers(ValueId value, const Order& order);
  std::optional<View> place_in_concat(ValueId value, const Node& concat, const Order& order);

  const Graph& graph_;
  const Target& target_;
  std::map<std::pair<Precision, const Alternative*>, Target> other_targets_;
  const Target* current_ = &target_;
  Uses uses_;
  std::vector<Need> needs_;
  std::vector<std::optional<View>> views_;
  std::map<ValueId, std::size_t> output_positions_;
  Tiler tiler_;
  std::map<Digest, BufferId> weights_;
  std::map<BufferId, ConstantPtr> constants_;
  struct ConcatPart {
    Index start = 0;  ///< Of its first appearance.
    int count = 0;
  };
  std::map<ValueId, std::map<ValueId, ConcatPart>> concat_parts_;
  Program program_;
  std::string layer_, layer_problem_;
  int nesting_ = 0;
};

/// Adds the element-wise kernel: `result`'s expression, with `source` as its input 0. With no expression it copies.
void map_elements(Lowering& lowering, const View& source, const Result& result, Access access = Access::Write);
void copy(Lowering& lowering, const View& source, const View& destination, Access access = Access::Write);
/// A new copy in scratch memory.
View copied(Lowering& lowering, const View& source, Storage storage, const Order& order, Index alignment = 1);
/// The view itself if it is row-major, else a copy that is.
View as_row_major(Lowering& lowering, const View& source);

}  // namespace runner
