#include "ops/lowering/blocks/row_source.h"

#include <algorithm>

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

std::optional<RowSource> RowSource::after(const Graph& graph, const Node& node) const {
  const Shape& shape = graph.shape(node.output);
  RowSource result = *this;
  if (const auto* permute = std::get_if<Permute>(&node.op)) {
    result.view_ = view_.permuted(permute->order);
    return result;
  }
  if (is_one_of<Reshape>(node.op)) {
    if (!view_.reshaped(shape)) {
      const auto inner =
          std::find_if(view_.shape.rbegin(), view_.shape.rend(), [](Index extent) { return extent > 1; });
      if (!has_rows_along(static_cast<int>(view_.shape.rend() - inner) - 1)) return std::nullopt;
      result = tabled();
    }
    result.view_ = result.view_.reshaped(shape).value();
    return result;
  }

  const auto* gather = std::get_if<Gather>(&node.op);
  const ConstantPtr picks = gather != nullptr ? graph.constant(node.inputs[1]) : nullptr;
  if (!picks || gather->axis != 0 || !node.epilogue.expression.empty() || view_.rank() != 2 || !has_rows_along(1) ||
      shape[1] != row_length_ || graph.shape(node.inputs[1]) != Shape{shape[0], 1} ||
      !std::ranges::all_of(picks->tensor().ints(), [&](Index row) { return row >= 0 && row < view_.shape[0]; })) {
    return std::nullopt;
  }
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
