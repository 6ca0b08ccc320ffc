#include "formats/common/movement.h"

#include <algorithm>
#include <numeric>

#include "core/base/arithmetic.h"
#include "core/base/error.h"
#include "core/builder/idioms.h"
#include "core/builder/term.h"

namespace runner {
namespace {

/// Folds a position outside [0, extent) back into it.
Index folded_position(Padding::Fill fill, Index position, Index extent) {
  if (fill == Padding::Fill::Edge || extent == 1) return std::clamp<Index>(position, 0, extent - 1);
  const Index repeats_edge = fill == Padding::Fill::Symmetric ? 1 : 0;
  const Index period = fill == Padding::Fill::Wrap ? extent : 2 * (extent - 1 + repeats_edge);
  position = (position % period + period) % period;
  return position < extent ? position : period - repeats_edge - position;
}

Shape shape_for_blocks(const GraphBuilder& graph, ValueId image, Index block) {
  require(block > 0, "its block size is {}", block);
  require(graph.rank(image) == 4, "its input has rank {}, not 4", graph.rank(image));
  return graph.shape(image);
}

}  // namespace

void Selection::set(int axis, Index start, Index count, Index step) {
  counts[axis] = count;
  slice.starts[axis] = count > 0 ? start : 0;
  slice.steps[axis] = count > 1 ? step : 1;
}

void Selection::set_range(int axis, std::optional<Index> begin, std::optional<Index> end, Index step) {
  require(step != 0, "its step is 0");
  const Index extent = shape[axis], lowest = step > 0 ? 0 : -1, highest = lowest + extent;
  const auto bound = [&](Index position) {
    return std::clamp(position < 0 ? position + extent : position, lowest, highest);
  };
  const Index from = begin ? bound(*begin) : step > 0 ? lowest : highest;
  const Index to = end ? bound(*end) : step > 0 ? highest : lowest;
  set(axis, from, divide_up(std::max<Index>(step > 0 ? to - from : from - to, 0), std::abs(step)), step);
}

ValueId Selection::write(GraphBuilder& graph, ValueId x, ValueId patch) const {
  Strided where{0, row_major_strides(shape)};
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    where.offset += slice.starts[axis] * where.strides[axis];
    where.strides[axis] *= slice.steps[axis];
  }
  return graph.overlay(x, graph.reshape(patch, counts), where);
}

ValueId pad_or_crop(GraphBuilder& graph, ValueId x, const Padding& padding) {
  const int rank = graph.rank(x);
  std::vector<Index> before(rank), after(rank);
  for (int axis = 0; axis < rank; ++axis) {
    const Index lead = padding.before[axis], trail = padding.after[axis];
    const Index whole = graph.shape(x)[axis], size = lead + whole + trail;
    require(size >= 0, "it crops more than the {} elements of axis {}", whole, axis);
    const Index extent = std::max<Index>(whole + std::min<Index>(lead, 0) + std::min<Index>(trail, 0), 0);
    x = graph.slice(x, axis, std::clamp<Index>(-lead, 0, whole), extent);
    before[axis] = std::clamp<Index>(lead, 0, size);
    after[axis] = size - extent - before[axis];
    if (padding.fill == Padding::Fill::Value || before[axis] + after[axis] == 0) continue;
    require(extent > 0, "an empty axis has no edge to repeat");
    x = remap_axis(graph, x, axis, size,
                   [&](Index i) { return folded_position(padding.fill, i - before[axis], extent); });
  }
  if (padding.fill != Padding::Fill::Value) return x;
  if (!padding.value) return graph.pad(x, before, after);
  const ValueId value = graph.reshape(*padding.value, {});
  if (graph.is_constant(value)) return graph.pad(x, before, after, graph.constant_value(value).number(0));
  const ValueId padded = graph.pad(x, before, after);
  if (padded == x) return x;
  const ValueId inside = graph.pad(filled(graph, {DType::Int32, graph.shape(x)}, 1), before, after);
  return graph.cast(graph.apply(ScalarOp::Select, {inside, padded, value}), graph.dtype(x));
}

std::vector<int> all_axes(int rank) {
  std::vector<int> axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

ValueId drop_axes(GraphBuilder& graph, ValueId x, const std::vector<int>& axes) {
  Shape kept;
  for (const int axis : all_axes(graph.rank(x))) {
    if (std::ranges::count(axes, axis) == 0) kept.push_back(graph.shape(x)[axis]);
  }
  return graph.reshape(x, kept);
}

ValueId tiled(GraphBuilder& graph, ValueId x, const std::vector<Index>& repeats) {
  require(std::ssize(repeats) >= graph.rank(x), "{} repeats don't suit rank {}", repeats.size(), graph.rank(x));
  for (int axis = 0; axis < graph.rank(x); ++axis) {
    if (repeats[axis] == 1) continue;
    Shape shape = graph.shape(x);
    const Index outer = extent_between(shape, 0, axis), inner = extent_between(shape, axis, graph.rank(x));
    const bool stretches = shape[axis] == 1;
    shape[axis] *= repeats[axis];
    x = stretches
            ? graph.broadcast(x, shape)
            : graph.reshape(graph.broadcast(graph.reshape(x, {outer, 1, inner}), {outer, repeats[axis], inner}), shape);
  }
  return x;
}

ValueId depth_to_space(GraphBuilder& graph, ValueId image, Index block, bool channels_outermost) {
  const Shape s = shape_for_blocks(graph, image, block);
  image = channels_outermost
              ? graph.permute(reshape(graph, image, {s[0], -1, block, block, s[2], s[3]}), {0, 1, 4, 2, 5, 3})
              : graph.permute(reshape(graph, image, {s[0], block, block, -1, s[2], s[3]}), {0, 3, 4, 1, 5, 2});
  return reshape(graph, image, {s[0], -1, s[2] * block, s[3] * block});
}

ValueId space_to_depth(GraphBuilder& graph, ValueId image, Index block, bool channels_outermost) {
  const Shape s = shape_for_blocks(graph, image, block);
  image = graph.reshape(image, {s[0], s[1], s[2] / block, block, s[3] / block, block});
  image = graph.permute(image, channels_outermost ? std::vector{0, 1, 3, 5, 2, 4} : std::vector{0, 3, 5, 1, 2, 4});
  return reshape(graph, image, {s[0], -1, s[2] / block, s[3] / block});
}

ValueId reverse_prefixes(GraphBuilder& graph, ValueId x, ValueId lengths, Index time_axis, Index batch_axis) {
  const Shape shape = graph.shape(x);
  const int rank = graph.rank(x), axis = resolve_axis(time_axis, rank);
  const Term step{graph, positions_along(graph, shape[axis], axis, rank)};
  const Term length{graph, along_axis(graph, graph.cast(lengths, DType::Int32), resolve_axis(batch_axis, rank), rank)};
  const Term source = step.apply(ScalarOp::Less, length).select(length - step - 1, step);
  return graph.take_along(x, graph.broadcast(source.value, shape), axis);
}

}  // namespace runner
