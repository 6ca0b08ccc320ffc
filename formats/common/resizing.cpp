#include "formats/common/resizing.h"

#include <algorithm>
#include <cmath>

#include "core/base/error.h"
#include "core/builder/idioms.h"

namespace runner {
namespace {

double filter_weight(const AxisFilter& filter, double distance) {
  const double d = std::abs(distance) / filter.stretch;
  if (!filter.cubic) return std::max(1 - d, 0.0);
  const double a = *filter.cubic;
  return d <= 1 ? ((a + 2) * d - (a + 3)) * d * d + 1 : d < 2 ? a * (((d - 5) * d + 8) * d - 4) : 0;
}

}  // namespace

ValueId resize_axes(GraphBuilder& graph, ValueId x, Resize::Filter filter, const std::vector<AxisMapping>& axes) {
  const auto resize_planes = [&](ValueId image, const AxisMapping& rows, const AxisMapping& columns) {
    if (filter != Resize::Filter::Floor) image = graph.cast(image, DType::Float32);
    return graph.resize(image, {filter, {rows.step, columns.step}, {rows.offset, columns.offset}},
                        {rows.extent, columns.extent});
  };
  // Filters are separable, so axes other than an image's last two go one at a time.
  const int rank = graph.rank(x), single_axes = rank == 4 ? 2 : rank;
  if (single_axes < rank && !(axes[2].keeps(graph.shape(x)[2]) && axes[3].keeps(graph.shape(x)[3])))
    x = resize_planes(x, axes[2], axes[3]);
  for (int axis = 0; axis < single_axes; ++axis) {
    Shape shape = graph.shape(x);
    if (axes[axis].keeps(shape[axis])) continue;
    const Index inner = extent_between(shape, axis + 1, rank);
    x = resize_planes(graph.reshape(x, {1, extent_between(shape, 0, axis), shape[axis], inner}), axes[axis], {inner});
    shape[axis] = axes[axis].extent;
    x = graph.reshape(x, shape);
  }
  return x;
}

/// Gathers each output's taps along a new axis, and sums them with their weights.
ValueId filter_axis(GraphBuilder& graph, ValueId x, int axis, const AxisMapping& mapping, const AxisFilter& filter) {
  Shape shape = graph.shape(x);
  if (mapping.keeps(shape[axis])) return x;
  const Index last = std::max<Index>(shape[axis] - 1, 0);
  const Index reach = std::max<Index>(truncated(std::ceil((filter.cubic ? 2 : 1) * filter.stretch)), 1),
              taps = 2 * reach;
  const auto pixel = [&](Index i) { return truncated(std::floor(mapping.source(i / taps))) + 1 - reach + i % taps; };
  const auto weight = [&](Index i) {
    const bool excluded = filter.excludes_outside && (pixel(i) < 0 || pixel(i) > last);
    return excluded ? 0 : filter_weight(filter, static_cast<double>(pixel(i)) - mapping.source(i / taps));
  };
  double total = 0;
  const ValueId weights = generate(graph, {DType::Float32, {mapping.extent, taps, 1}}, [&](Index i) {
    if (i % taps == 0) {
      total = 0;
      for (Index tap = 0; tap < taps; ++tap) total += weight(i + tap);
    }
    return total == 0 ? 0 : weight(i) / total;
  });
  const ValueId pixels = generate(graph, {DType::Int32, {mapping.extent, taps}},
                                  [&](Index i) { return std::clamp<Index>(pixel(i), 0, last); });
  x = graph.reshape(x, {extent_between(shape, 0, axis), shape[axis], extent_between(shape, axis + 1, graph.rank(x))});
  shape[axis] = mapping.extent;
  const ValueId terms = graph.apply(ScalarOp::Multiply, {graph.take(x, pixels, 1), weights});
  return graph.reshape(graph.reduce(terms, Reduce::Kind::Sum, {2}), shape);
}

}  // namespace runner
