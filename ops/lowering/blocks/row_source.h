#pragma once

#include "ops/lowering/lowering.h"

namespace runner {

/// Where the rows of a value lie, if they were only shuffled since they were stored. A row is a run of adjacent
/// elements. While strides can say it, it is a view. After that it takes a table, which is only worked out for a new
/// size.
class RowSource {
 public:
  RowSource(View stored, Index row_length) : stored_(stored), view_(std::move(stored)), row_length_(row_length) {}

  Index row_length() const { return row_length_; }
  bool needs_table() const { return static_cast<bool>(origin_); }
  /// Whether `axis` runs along the rows, and they can be loaded 16 bytes at a time.
  bool has_rows_along(int axis) const { return view_.shape[axis] == row_length_ && view_.has_vectors(axis, 8); }

  /// What a reshape, a permute or a gather of constant rows makes of it. None for any other node.
  std::optional<RowSource> after(const Graph& graph, const Node& node) const;

  struct Views {
    View x;
    std::optional<View> origins;  ///< As in `Product`.
  };
  /// For a product whose axes are in this order, the last of which `has_rows_along`.
  Views bind(Lowering& lowering, const Order& order) const;

 private:
  /// The same with a table of its rows in their present order, along which it is then dense.
  RowSource tabled() const;
  std::optional<RowSource> reshaped(const Shape& shape) const;

  View stored_;
  View view_;  ///< Of the memory, or with a table, of the rows that it lists as if they lay end to end.
  Index row_length_;
  std::function<Index(Index row)> origin_;  ///< In elements from the start of `stored_`.
  Digest recipe_;                           ///< Stands for `origin_`.
};

}  // namespace runner
