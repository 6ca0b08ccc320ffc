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
/// fastest axis, the last, and goes through the source's fastest axis between one run and the next.
Result in_tiles(const Result& all) {
  constexpr Index kWorthTiling = Index{1} << 18, kShortestRun = 8, kLongestRun = 32;
  const View& source = all.views.back();
  if (element_count(source.shape) < kWorthTiling) return all;
  const int last = source.rank() - 1, across = source.order().back();
  Index run = kLongestRun;
  while (run >= kShortestRun && source.shape[last] % run != 0) run -= 4;
  if (across == last || source.strides[last] == 0 || source.shape[across] < kShortestRun || run < kShortestRun)
    return all;
  Shape shape = source.shape;
  shape.back() /= run;
  shape.push_back(run);
  Order order = row_major(shape.size());
  std::rotate(order.begin() + across, order.begin() + across + 1, order.end() - 1);
  return all.split(shape).permuted(order);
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
    const Index items = element_count(x.shape) / x.shape[5] * divide_up(x.shape[5], lanes);
    Launch launch("elementwise", 128);
    launch.set_extents(x.shape).set("LANES", lanes).read("x", x, lanes);
    Dispatch dispatch = launch.result({views, result.expression}, lanes, access).over_items(items);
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
