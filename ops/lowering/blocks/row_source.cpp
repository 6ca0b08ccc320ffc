#include "ops/lowering/blocks/row_source.h"

#include <algorithm>

#include "ops/passes/picked_rows.h"

namespace runner {

RowSource RowSource::tabled() const {
  RowSource result = *this;
  result.view_ = lay_out(view_.shape, view_.storage, row_major(view_.shape.size()));
  result.recipe_ = Hasher().add(recipe_, view_.shape, view_.strides).finish();
  result.origin_ = [earlier = origin_, view = view_, length = row_length_](Index row) {
    Index offset = 0;
    Index element = row * length;
    for (int axis = view.rank() - 1; axis >= 0; --axis) {
      offset += element % view.shape[axis] * view.strides[axis];
      element /= view.shape[axis];
    }
    return earlier ? earlier(offset / length) : offset;
  };
  return result;
}

std::optional<RowSource> RowSource::reshaped(const Shape& shape) const {
  RowSource result = *this;
  if (std::optional<View> same_memory = view_.reshaped(shape)) {
    result.view_ = std::move(*same_memory);
    return result;
  }
  for (int to = static_cast<int>(shape.size()) - 1; to >= 0; --to) {
    const int from = shape[to] == row_length_ ? axis_before_reshape(view_.shape, shape, to) : -1;
    if (from < 0 || !has_rows_along(from)) continue;
    // With the rows' axis last on both sides, the reshape leaves the rows in their order.
    const Order rows_last = axis_last(shape.size(), to);
    result.view_ = view_.permuted(axis_last(view_.shape.size(), from));
    result = result.tabled();
    result.view_ = lay_out(shape, view_.storage, rows_last);
    return result;
  }
  return std::nullopt;
}

std::optional<RowSource> RowSource::after(const Graph& graph, const Node& node) const {
  const Shape& shape = graph.shape(node.output);
  RowSource result = *this;
  if (const auto* permute = std::get_if<Permute>(&node.op)) {
    result.view_ = view_.permuted(permute->order);
    return result;
  }
  if (is_one_of<Reshape>(node.op)) return reshaped(shape);

  const ConstantPtr picks = picked_rows(graph, node);
  if (!picks || !has_rows_along(1)) return std::nullopt;
  result = tabled();
  result.view_.shape = shape;
  result.recipe_ = Hasher().add(result.recipe_, picks->digest()).finish();
  result.origin_ = [earlier = result.origin_, picks](Index row) { return earlier(picks->tensor().ints()[row]); };
  return result;
}

RowSource::Views RowSource::bind(Lowering& lowering, const Order& order) const {
  RowSource ordered = *this;
  ordered.view_ = view_.permuted(order);
  if (!needs_table()) return {ordered.view_};
  ordered = ordered.tabled();

  const Shape& shape = ordered.view_.shape;
  Shape column = shape, row(shape.size(), 1);
  std::swap(column.back(), row.back());
  const Index count = element_count(column);
  View origins = lay_out(column, Storage::Int32, row_major(column.size()));
  origins.buffer =
      lowering.weights(ordered.recipe_, 4 * count, [count, origin = ordered.origin_](std::span<std::byte> memory) {
        std::ranges::fill(memory, std::byte{0});
        for (Index i = 0; i < count; ++i)
          reinterpret_cast<std::int32_t*>(memory.data())[i] = static_cast<std::int32_t>(origin(i));
      });
  const View first_row{stored_.buffer, stored_.storage, stored_.offset, row, row_major_strides(row)};
  return {first_row.broadcast(shape), origins.broadcast(shape)};
}

}  // namespace runner
