#pragma once

#include <optional>

#include "core/builder/builder.h"

// Slicing, padding, repeating and rearranging.
namespace runner {

/// A slice of every axis at once.
struct Selection {
  explicit Selection(const Shape& whole)
      : shape(whole), counts(whole), slice{std::vector<Index>(whole.size(), 0), std::vector<Index>(whole.size(), 1)} {}

  void set(int axis, Index start, Index count, Index step = 1);
  /// As Python's `begin:end:step`, where an absent bound is the axis's end.
  void set_range(int axis, std::optional<Index> begin, std::optional<Index> end, Index step);

  ValueId read(GraphBuilder& graph, ValueId x) const { return graph.add(slice, {x}, {graph.dtype(x), counts}); }
  ValueId write(GraphBuilder& graph, ValueId x, ValueId patch) const;

  Shape shape, counts;
  Slice slice;
};

struct Padding {
  /// Symmetric repeats the edge, and Reflect doesn't.
  enum class Fill : std::uint8_t { Value, Reflect, Symmetric, Edge, Wrap } fill = Fill::Value;
  std::vector<Index> before, after;  ///< One for each axis. Negative amounts crop.
  std::optional<ValueId> value;      ///< One element, which may be computed at run time. None is 0.
};
ValueId pad_or_crop(GraphBuilder& graph, ValueId x, const Padding& padding);

std::vector<int> all_axes(int rank);
/// They must have an extent of 1.
ValueId drop_axes(GraphBuilder& graph, ValueId x, const std::vector<int>& axes);
ValueId tiled(GraphBuilder& graph, ValueId x, const std::vector<Index>& repeats);
/// Trade an image's channels for square blocks of pixels.
ValueId depth_to_space(GraphBuilder& graph, ValueId image, Index block, bool channels_outermost);
ValueId space_to_depth(GraphBuilder& graph, ValueId image, Index block, bool channels_outermost);
/// Reverses the first `lengths[b]` steps of each sequence b.
ValueId reverse_prefixes(GraphBuilder& graph, ValueId x, ValueId lengths, Index time_axis, Index batch_axis);

}  // namespace runner
