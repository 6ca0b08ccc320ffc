// Each pixel on a diagonal of the result is followed back through the graph, as a box around the elements of each value
// that it depends on. The boxes in the input give the reach, and the way in which all boxes move gives the period.
#include "tasks/reach.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <ranges>
#include <utility>

#include "core/base/arithmetic.h"

namespace runner {
namespace {

/// The elements from `first` to `last` on each axis.
struct Footprint {
  std::array<Index, kMaxRank> first{}, last{};
  bool is_empty = true;

  void cover(std::size_t axis, const Shape& shape) {
    first[axis] = 0;
    last[axis] = shape[axis] - 1;
  }
  void shift(std::size_t axis, Index distance) {
    first[axis] += distance;
    last[axis] += distance;
  }
  /// Takes in the part of another that lies inside a shape.
  void join(Footprint other, const Shape& shape) {
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      other.first[axis] = std::max<Index>(other.first[axis], 0);
      other.last[axis] = std::min(other.last[axis], shape[axis] - 1);
      if (other.first[axis] > other.last[axis]) return;
      if (is_empty) continue;
      other.first[axis] = std::min(other.first[axis], first[axis]);
      other.last[axis] = std::max(other.last[axis], last[axis]);
    }
    *this = other;
  }
};

/// Turns a footprint in a node's output into one in an input. It may reach past that input's edges.
using StepBack = std::function<void(Footprint&)>;

/// Offsets are added as numbers whose digits are coordinates. An axis that overflows is covered, and carries.
StepBack through_view(const Strided& view, const Shape& from) {
  return [view, &from](Footprint& box) {
    const auto add_digits = [&](Index offset, Index times, std::array<Index, kMaxRank>& place) {
      for (std::size_t axis = from.size(); axis-- > 0; offset /= from[axis]) place[axis] += offset % from[axis] * times;
    };
    Footprint source{.is_empty = false};
    Index lowest = view.offset;
    for (std::size_t axis = 0; axis < view.strides.size(); ++axis) {
      const Index stride = view.strides[axis];
      lowest += stride * (stride < 0 ? box.last : box.first)[axis];
      add_digits(std::abs(stride), box.last[axis] - box.first[axis], source.last);
    }
    add_digits(lowest, 1, source.first);
    add_digits(lowest, 1, source.last);
    for (std::size_t axis = from.size(); axis-- > 1;) {
      if (source.last[axis] < from[axis]) continue;
      source.last[axis - 1] += source.last[axis] / from[axis];
      source.cover(axis, from);
    }
    box = source;
  };
}

std::optional<Strided> as_view(const Op& op, const Shape& from, const Shape& to) {
  if (const auto* strided = std::get_if<Strided>(&op)) return *strided;
  if (is_one_of<Reshape>(op)) return Strided{0, row_major_strides(to)};
  const Strides strides = row_major_strides(from);
  Strided view;
  if (const auto* permute = std::get_if<Permute>(&op)) {
    for (const int axis : permute->order) view.strides.push_back(strides[axis]);
    return view;
  }
  const auto* slice = std::get_if<Slice>(&op);
  if (slice == nullptr) return std::nullopt;
  for (std::size_t axis = 0; axis < from.size(); ++axis) {
    view.offset += slice->starts[axis] * strides[axis];
    view.strides.push_back(slice->steps[axis] * strides[axis]);
  }
  return view;
}

/// Keeps each coordinate, but covers the axes that are broadcast or reduced, and those from `first` to before `end`.
StepBack in_place(const Shape& from, const Shape& to, int first = 0, int end = 0) {
  return [&from, &to, first, end](Footprint& box) {
    for (int axis = 0; axis < std::ssize(from); ++axis) {
      if (from[axis] != to[axis] || (axis >= first && axis < end)) box.cover(axis, from);
    }
  };
}

StepBack through_window(const Window& window, bool transposed, const Shape& from) {
  return [&window, transposed, &from](Footprint& box) {
    box.cover(1, from);
    for (const int side : {0, 1}) {
      const Index span = (window.size[side] - 1) * window.dilation[side];
      const Index stride = window.stride[side], pad = window.pad[side];
      Index &first = box.first[2 + side], &last = box.last[2 + side];
      first = transposed ? divide_up(std::max<Index>(first + pad - span, 0), stride) : first * stride - pad;
      last = transposed ? (last + pad) / stride : last * stride - pad + span;
    }
  };
}

StepBack through_resize(const Resize& resize, const Shape& from) {
  // Aligned corners give a step that follows the size, and is no whole ratio.
  for (const float step : resize.step) {
    const float ratio = std::max(step, 1 / step);
    if (!(std::abs(ratio - std::round(ratio)) < 1e-4F)) return {};
  }
  return [&resize, &from](Footprint& box) {
    const Index before = resize.filter == Resize::Filter::Cubic ? 1 : 0;
    const Index after = resize.filter == Resize::Filter::Floor ? 0 : before + 1;
    for (const int side : {0, 1}) {
      const auto tap = [&](Index pixel, Index shift) {
        constexpr double kSlack = 1e-3;  // A step of a third is not exact.
        const double place = static_cast<double>(pixel) * resize.step[side] + resize.offset[side] + kSlack;
        return std::clamp<Index>(static_cast<Index>(std::floor(place)) + shift, 0, from[2 + side] - 1);
      };
      box.first[2 + side] = tap(box.first[2 + side], -before);
      box.last[2 + side] = tap(box.last[2 + side], after);
    }
  };
}

/// For indices that are a constant list, as in padding that mirrors.
StepBack through_gather(const Graph& graph, const Node& node, int axis) {
  const ConstantPtr& indices = graph.constant(node.inputs[1]);
  const Index count = graph.shape(node.output)[axis];
  const Shape& shape = graph.shape(node.inputs[1]);
  if (!indices || shape[axis] != count || element_count(shape) != count) return {};
  return [list = indices->tensor().ints(), axis](Footprint& box) {
    const auto [least, most] = std::ranges::minmax(list.subspan(box.first[axis], box.last[axis] - box.first[axis] + 1));
    box.first[axis] = least;
    box.last[axis] = most;
  };
}

/// Empty if the node is not known to be local.
StepBack step_back(const Graph& graph, const Node& node, std::size_t input) {
  const Op& op = node.op;
  const Shape &from = graph.shape(node.inputs[input]), &to = graph.shape(node.output);
  const int rank = static_cast<int>(from.size());
  if (const std::optional<Strided> view = as_view(op, from, to)) return through_view(*view, from);
  if (is_one_of<Elementwise, Broadcast, Reduce, ArgReduce>(op)) return in_place(from, to);
  if (is_one_of<MatMul>(op))
    return input == 0 ? in_place(from, to, rank - 1, rank) : in_place(from, to, rank - 2, rank - 1);
  if (const auto* softmax = std::get_if<Softmax>(&op)) return in_place(from, to, softmax->axis, softmax->axis + 1);
  if (const auto* norm = std::get_if<Normalize>(&op)) return in_place(from, to, norm->first_axis, norm->end_axis);
  if (const auto* concat = std::get_if<Concat>(&op)) {
    Index start = 0;
    for (std::size_t i = 0; i < input; ++i) start += graph.shape(node.inputs[i])[concat->axis];
    return [start, axis = concat->axis](Footprint& box) { box.shift(axis, -start); };
  }
  if (const auto* pad = std::get_if<Pad>(&op)) {
    return [pad](Footprint& box) {
      for (std::size_t axis = 0; axis < pad->before.size(); ++axis) box.shift(axis, -pad->before[axis]);
    };
  }
  if (input > 0 && is_one_of<Convolution, Gather>(op)) {
    return [&from](Footprint& box) {
      for (std::size_t axis = 0; axis < from.size(); ++axis) box.cover(axis, from);
    };
  }
  if (const auto* conv = std::get_if<Convolution>(&op)) return through_window(conv->window, conv->transposed, from);
  if (const auto* pool = std::get_if<Pool>(&op)) return through_window(pool->window, false, from);
  if (const auto* resize = std::get_if<Resize>(&op)) return through_resize(*resize, from);
  if (const auto* gather = std::get_if<Gather>(&op)) return through_gather(graph, node, gather->axis);
  return {};
}

/// A value's footprint for each pixel of the diagonal.
using Track = std::vector<Footprint>;

/// The least number of pixels over which the footprints always move equally far along an axis, or else the track's
/// length. In a constant they must come back to their place, or a pixel could tell where it is.
Index period_of(const Track& track, const Shape& shape, std::size_t axis, bool is_constant) {
  const auto counts = [&](const Footprint& box) {
    const bool may_be_cut = box.first[axis] == 0 || box.last[axis] + 1 == shape[axis];
    return !box.is_empty && (is_constant || !may_be_cut);
  };
  const auto repeats = [&](Index period) {
    bool is_known = is_constant;
    Index usual = 0;
    for (Index i = 0; i + period < std::ssize(track); ++i) {
      if (!counts(track[i]) || !counts(track[i + period])) continue;
      const Index move = track[i + period].first[axis] - track[i].first[axis];
      if (!std::exchange(is_known, true)) usual = move;
      if (move != usual) return false;
    }
    return true;
  };
  for (Index period = 1; period <= std::ssize(track) / 4; ++period) {
    if (repeats(period)) return period;
  }
  return std::ssize(track);
}

}  // namespace

std::optional<Locality> find_locality(const Graph& graph, int input_rows, int output_rows, Zoom zoom) {
  const ValueId input = graph.inputs.front(), output = graph.outputs.front();
  const Shape& made = graph.shape(output);
  const Pair pixels{made[output_rows] / zoom.factor, made[output_rows + 1] / zoom.factor};
  // The diagonal rises from the bottom left corner, so that rows and columns can't be taken for each other.
  const Index length = std::ranges::min(pixels);
  const auto place = [&](Index i, int side) { return zoom.factor * (side == 0 ? pixels[0] - 1 - i : i); };
  std::vector<Track> tracks(graph.values.size());
  for (Index i = 0; i < length; ++i) {
    Footprint& box = tracks[output].emplace_back(Footprint{.is_empty = false});
    for (std::size_t axis = 0; axis < made.size(); ++axis) box.cover(axis, made);
    for (const int side : {0, 1}) {
      box.first[output_rows + side] = place(i, side);
      box.last[output_rows + side] = place(i, side) + zoom.factor - 1;
    }
  }

  Locality locality;
  const auto take_track = [&](ValueId value) {
    Track track = std::exchange(tracks[value], {});
    const Shape& shape = graph.shape(value);
    for (std::size_t axis = 0; axis < shape.size() && !track.empty() && locality.period < length; ++axis)
      locality.period = std::lcm(locality.period, period_of(track, shape, axis, graph.constant(value) != nullptr));
    return track;
  };
  for (const Node& node : std::views::reverse(graph.nodes)) {
    const Track track = take_track(node.output);
    if (track.empty()) continue;
    for (std::size_t which = 0; which < node.inputs.size(); ++which) {
      const ValueId source = node.inputs[which];
      if (element_count(graph.shape(source)) <= 1 && graph.constant(source)) continue;
      const StepBack step = step_back(graph, node, which);
      if (!step) return std::nullopt;
      tracks[source].resize(length);
      for (Index i = 0; i < length; ++i) {
        Footprint box = track[i];
        if (box.is_empty) continue;
        step(box);
        tracks[source][i].join(box, graph.shape(source));
      }
      if (graph.constant(source)) take_track(source);
    }
    if (locality.period >= length) return std::nullopt;
  }

  const Index inset = zoom.trim / 2;
  for (Index i = 0; i < std::ssize(tracks[input]); ++i) {
    const Footprint& box = tracks[input][i];
    for (int side = 0; side < 2 && !box.is_empty; ++side) {
      const Index own = place(i, side) + inset;
      locality.reach = std::max({locality.reach, divide_up(own, zoom.factor) - box.first[input_rows + side],
                                 box.last[input_rows + side] - own / zoom.factor});
    }
  }
  if (2 * locality.reach >= length) return std::nullopt;
  return locality;
}

}  // namespace runner
