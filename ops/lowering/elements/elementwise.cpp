#include <algorithm>
#include <utility>

#include "core/base/arithmetic.h"
#include "ops/lowering/primitives.h"

namespace runner {
namespace {

bool same_elements(const View& a, const View& b) {
  for (int axis = 0; axis < a.rank(); ++axis) {
    if (a.shape[axis] > 1 && a.strides[axis] != b.strides[axis]) return false;
  }
  return a.buffer == b.buffer && a.offset == b.offset;
}

Index distinct_elements(const View& view) {
  Index count = 1;
  for (int axis = 0; axis < view.rank(); ++axis) count *= view.strides[axis] == 0 ? 1 : view.shape[axis];
  return count;
}

/// A transposition would use a few bytes of each cache line that it reads. So it takes short runs of the output's
/// fastest axis, the last, and goes through the source's fastest axis between one run and the next. A short axis that
/// is fastest in both, as in a pixel shuffle, moves as one element.
Result in_tiles(const Result& all) {
  constexpr Index kWorthTiling = Index{1} << 18, kShortestRun = 8, kLongestRun = 32;
  const View& source = all.views.back();
  if (element_count(source.shape) < kWorthTiling) return all;
  Order source_order = source.order();
  int last = source.rank() - 1;
  Index together = 1;
  if (source_order.back() == last && source.shape[last] < kShortestRun) {
    together = source.shape[last--];
    source_order.pop_back();
  }
  const int across = source_order.back();
  Index run = kLongestRun / together;
  while (run * together >= kShortestRun && source.shape[last] % run != 0) run -= together == 1 ? 4 : 1;
  if (across == last || source.strides[last] == 0 || std::min(source.shape[across], run) * together < kShortestRun)
    return all;
  Shape shape = source.shape;
  shape[last] /= run;
  shape.insert(shape.begin() + last + 1, run);
  Order order = row_major(shape.size());
  std::rotate(order.begin() + across, order.begin() + across + 1, order.begin() + last + 1);
  return all.split(shape).permuted(order);
}

/// How many units a thread takes, and along which axis.
struct Turns {
  Index count = 1;
  Index axis = 0;
  Index threads = 128;  ///< In a workgroup.

  /// Sets them, and returns the number of workgroups.
  Index set(Launch& launch, Shape units) const {
    units[axis] = divide_up(units[axis], count);
    launch.set_threads(threads).set("TURNS", count).set("TURN_AXIS", axis).set("WORK_ITEMS", element_count(units));
    return divide_up(element_count(units), threads);
  }
};

/// A GPU starts only about one workgroup a cycle, so with one unit a thread it would never keep its memory busy.
Turns choose_turns(const Shape& units, int lanes, const Capabilities& device) {
  constexpr Index kThreadsForAUnit = 1024;
  const auto longest = std::ranges::max_element(units);
  Index count = lanes == 1 ? 4 : 2;
  while (count > 1 && (*longest < 4 * count || element_count(units) < count * kThreadsForAUnit * device.compute_units))
    count /= 2;
  return count > 1 ? Turns{count, longest - units.begin(), std::min(256, device.max_threads)} : Turns{};
}

}  // namespace

void map_elements(Lowering& lowering, const View& source, const Result& result, Access access) {
  Result all = result;
  all.views.push_back(source);
  all = in_tiles(all.permuted(result.output().order()));
  for (std::vector<View>& views : fit_axes(all.views, 0, all.output().rank(), 6)) {
    const View x = views.back();
    views.pop_back();
    const int lanes = views[0].has_vectors(5, 4) ? 4 : 1;
    Shape units = x.shape;
    units[5] = divide_up(units[5], lanes);
    Launch launch("elementwise", 1), generic({}, 1);
    launch.set_extents(x.shape).set("LANES", lanes).read("x", x, lanes);
    launch.result({views, result.expression}, lanes, access);
    Dispatch dispatch = launch.in_groups(choose_turns(units, lanes, lowering.device()).set(launch, units));
    dispatch.generic = generic.as_generic(Turns{}.set(generic, units));
    if (result.expression.empty()) dispatch.variant = "copy";
    lowering.add(std::move(dispatch));
  }
}

void copy(Lowering& lowering, const View& source, const View& destination, Access access) {
  // The source's producer may have written it in place.
  if (!same_elements(source, destination)) map_elements(lowering, source, {{destination}, {}}, access);
}

View copied(Lowering& lowering, const View& source, Storage storage, const Order& order, Index alignment) {
  View destination = lowering.scratch(source.shape, storage, order, alignment);
  copy(lowering, source, destination);
  return destination;
}

View as_row_major(Lowering& lowering, const View& source) {
  return source.is_row_major() ? source : copied(lowering, source, source.storage, row_major(source.rank()));
}

void lower(Lowering& lowering, const Node& node, const Elementwise& elementwise) {
  const Shape& shape = lowering.graph().shape(node.output);
  std::vector<View> views;
  views.reserve(node.inputs.size());
  for (const ValueId input : node.inputs) views.push_back(lowering.view(input).broadcast(shape));
  const Order order = lowering.preferred_order(node.output, std::ranges::max(views, {}, distinct_elements).order());
  const View source = std::exchange(views[0], lowering.place(node.output, order));
  map_elements(lowering, source, {views, elementwise.expression});
}

}  // namespace runner
