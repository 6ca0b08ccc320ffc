#pragma once

#include <optional>

#include "ops/plan/program.h"

namespace runner {

/// How elements lie in device memory. The values are those of shaders/common/tensor.glsl.
enum class Storage : std::uint8_t { Fp32, Fp16, Bf16, Int32, Int8 };

Index bytes_per_element(Storage storage);
constexpr bool holds_integers(Storage storage) {
  return storage == Storage::Int32 || storage == Storage::Int8;
}

/// Axes from slowest to fastest in memory.
using Order = std::vector<int>;

Order row_major(std::size_t rank);
/// Row-major, but for one axis that is fastest. `axis_last(4, 1)` is channels last.
Order axis_last(std::size_t rank, int axis);
Order inverse(const Order& order);

/// Where a tensor's elements are. Offsets and strides count elements, and whatever lies between them is undefined.
struct View {
  BufferId buffer = -1;
  Storage storage = Storage::Fp32;
  Index offset = 0;
  Shape shape;
  Strides strides;

  int rank() const { return static_cast<int>(shape.size()); }
  View permuted(const Order& order) const;
  View sliced(int axis, Index start, Index count, Index step = 1) const;
  View broadcast(const Shape& to) const;
  /// None if no strides give that shape.
  std::optional<View> reshaped(const Shape& to) const;

  Order order() const;
  /// Whether every run of `width` elements from a multiple of `width` along `axis` is adjacent and aligned.
  bool has_vectors(int axis, Index width) const;
  bool is_row_major() const;
};

/// A view of no buffer yet. The fastest axis is padded to a multiple of `alignment`.
View lay_out(Shape shape, Storage storage, const Order& order, Index alignment = 1);

/// The view with extent 1 where any of its first `axes` axes only repeats.
View without_repeats(View view, int axes);

/// Rewrites axes [first, end), which have the same extents in all views, as exactly `count` axes: it merges those that
/// are contiguous in every view, and adds axes of extent 1 in front. If more than `count` remain, the shortest are cut
/// up, and each piece takes a dispatch of its own.
std::vector<std::vector<View>> fit_axes(std::vector<View> views, int first, int end, int count);

}  // namespace runner
