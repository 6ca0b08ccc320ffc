#include "ops/lowering/view.h"

#include <algorithm>
#include <numeric>

#include "core/base/arithmetic.h"
#include "core/base/error.h"

namespace runner {
namespace {

void erase_axis(std::vector<View>& views, int axis) {
  for (View& view : views) {
    view.shape.erase(view.shape.begin() + axis);
    view.strides.erase(view.strides.begin() + axis);
  }
}

bool continues_into_next(const View& view, int axis) {
  return view.strides[axis] == view.strides[axis + 1] * view.shape[axis + 1];
}

/// Returns how many of the axes remain.
int merge_axes(std::vector<View>& views, int first, int end) {
  for (int axis = end - 1; axis >= first; --axis) {
    const Index extent = views[0].shape[axis];
    const auto mergeable = [axis](const View& view) { return continues_into_next(view, axis); };
    if (extent != 1) {
      if (axis + 1 == end || !std::ranges::all_of(views, mergeable)) continue;
      for (View& view : views) view.shape[axis + 1] *= extent;
    }
    erase_axis(views, axis);
    --end;
  }
  return end - first;
}

}  // namespace

Index bytes_per_element(Storage storage) {
  if (storage == Storage::Int8) return 1;
  return storage == Storage::Fp16 || storage == Storage::Bf16 ? 2 : 4;
}

Order row_major(std::size_t rank) {
  Order order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

Order axis_last(std::size_t rank, int axis) {
  Order order = row_major(rank);
  std::rotate(order.begin() + axis, order.begin() + axis + 1, order.end());
  return order;
}

Order inverse(const Order& order) {
  Order result(order.size());
  for (int i = 0; i < std::ssize(order); ++i) result[order[i]] = i;
  return result;
}

View View::permuted(const Order& order) const {
  View result = *this;
  for (int axis = 0; axis < rank(); ++axis) {
    result.shape[axis] = shape[order[axis]];
    result.strides[axis] = strides[order[axis]];
  }
  return result;
}

View View::sliced(int axis, Index start, Index count, Index step) const {
  View result = *this;
  result.offset += start * strides[axis];
  result.shape[axis] = count;
  if (count > 1) result.strides[axis] *= step;
  return result;
}

View View::broadcast(const Shape& to) const {
  View result = *this;
  for (int axis = 0; axis < rank(); ++axis) {
    if (shape[axis] != to[axis]) result.strides[axis] = 0;
  }
  result.shape = to;
  return result;
}

std::optional<View> View::reshaped(const Shape& to) const {
  // Each contiguous run of axes must split into a whole number of the new ones.
  std::vector<View> merged{*this};
  int run = merge_axes(merged, 0, rank());
  View result{buffer, storage, offset, to, Strides(to.size(), 0)};
  Index left = 1;
  Index stride = 0;
  for (std::size_t axis = to.size(); axis-- > 0;) {
    if (to[axis] == 1) continue;
    if (left == 1) {
      --run;
      left = merged[0].shape[run];
      stride = merged[0].strides[run];
    }
    if (left % to[axis] != 0) return std::nullopt;
    result.strides[axis] = stride;
    stride *= to[axis];
    left /= to[axis];
  }
  return result;
}

Order View::order() const {
  // An axis that doesn't move through memory has no say, and goes first.
  const auto pace = [this](int axis) {
    return shape[axis] == 1 || strides[axis] == 0 ? kMaxElements + 1 : std::abs(strides[axis]);
  };
  Order result = row_major(shape.size());
  std::ranges::stable_sort(result, std::greater{}, pace);
  return result;
}

bool View::has_vectors(int axis, Index width) const {
  if (offset % width != 0 || (strides[axis] != 1 && shape[axis] != 1)) return false;
  for (int other = 0; other < rank(); ++other) {
    if (other != axis && shape[other] != 1 && strides[other] % width != 0) return false;
  }
  return true;
}

bool View::is_row_major() const {
  const std::optional<View> flat = reshaped({element_count(shape)});
  return flat && (flat->shape[0] == 1 || flat->strides[0] == 1);
}

View lay_out(Shape shape, Storage storage, const Order& order, Index alignment) {
  Strides strides(shape.size());
  Index stride = 1;
  for (std::size_t i = order.size(); i-- > 0;) {
    strides[order[i]] = stride;
    stride *= i + 1 == order.size() ? round_up(shape[order[i]], alignment) : shape[order[i]];
  }
  return {-1, storage, 0, std::move(shape), std::move(strides)};
}

View without_repeats(View view, int axes) {
  for (int axis = 0; axis < axes; ++axis) {
    if (view.strides[axis] == 0) view.shape[axis] = 1;
  }
  return view;
}

std::vector<std::vector<View>> fit_axes(std::vector<View> views, int first, int end, int count) {
  const int remaining = merge_axes(views, first, end);
  if (remaining <= count) {
    for (View& view : views) {
      view.shape.insert(view.shape.begin() + first, count - remaining, 1);
      view.strides.insert(view.strides.begin() + first, count - remaining, 0);
    }
    return {views};
  }
  // Each piece is a dispatch, so the shortest axes are the ones to go.
  constexpr Index kMaxPieces = 16384;
  const auto axes = std::span(views[0].shape).subspan(first, remaining);
  const int shortest = first + static_cast<int>(std::ranges::min_element(axes) - axes.begin());
  std::vector<std::vector<View>> pieces;
  for (Index i = 0; i < views[0].shape[shortest]; ++i) {
    std::vector<View> part = views;
    for (View& view : part) view = view.sliced(shortest, i, 1);
    for (auto& piece : fit_axes(part, first, first + remaining, count)) pieces.push_back(std::move(piece));
    require(std::ssize(pieces) <= kMaxPieces, "its axes need more dispatches than the limit of {}", kMaxPieces);
  }
  return pieces;
}

}  // namespace runner
