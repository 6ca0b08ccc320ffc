#include <algorithm>

#include "ops/lowering/general.h"

namespace runner {
namespace {

constexpr Index kIndexingThreads = 128;

/// The views in six axes, with `axis` last.
std::vector<std::vector<View>> along_axis(std::vector<View> views, int axis) {
  Order order = views.back().order();
  std::ranges::stable_partition(order, [axis](int other) { return other != axis; });
  for (View& view : views) view = view.permuted(order);
  const int others = views[0].rank() - 1;
  return fit_axes(std::move(views), 0, others, 5);
}

/// Fills `y` with the positions of x's extremes along the last axis, best first.
void sort_positions(Lowering& lowering, const View& x, const View& y, bool largest) {
  const Index wanted = y.shape.back();
  View runs = x;
  for (Index run_length = 1, pass = 0;; ++pass) {
    // The first pass compares all pairs, which needs no dependent loads. Later ones search.
    const Index fan = pass == 0 ? 128 : 8;
    const Index full_runs = (runs.shape.back() - 1) / (run_length * fan);
    const Index merged_length = std::min(wanted, run_length * fan);
    Shape shape = runs.shape;
    shape.back() = full_runs * merged_length + std::min(wanted, shape.back() - full_runs * run_length * fan);
    const View merged = full_runs == 0 ? y : lowering.scratch(shape, Storage::Int32, row_major(shape.size()));

    Launch launch("merge_runs", kIndexingThreads);
    launch.set("FIRST_PASS", pass == 0).set("WANT_LARGEST", largest).set("RUN_LENGTH", run_length).set("FAN", fan);
    launch.set("MERGED_LENGTH", merged_length).read("x", x, 1).read("runs", runs, 1);
    lowering.add(over_units(launch.bind("y", merged, Access::Write, 1), runs.shape, 1));
    if (full_runs == 0) break;
    runs = merged;
    run_length = merged_length;
  }
}

}  // namespace

void lower(Lowering& lowering, const Node& node, const CumSum& cumsum) {
  const View source = lowering.view(node.inputs[0]);
  const Index length = source.shape[cumsum.axis];
  Result all = lowering.result(node, lowering.preferred_order(node.output, source.order()));
  all.views.push_back(source);
  if (cumsum.reverse) {
    for (View& view : all.views) view = view.sliced(cumsum.axis, length - 1, length, -1);
  }
  Index stretches = 1;
  while (stretches < kIndexingThreads && length > 16 * stretches) stretches *= 2;
  for (std::vector<View>& views : along_axis(all.views, cumsum.axis)) {
    Launch launch("cumsum", kIndexingThreads);
    launch.set("LENGTH", length).set("EXCLUSIVE", cumsum.exclusive).read("x", views.back(), 1);
    views.pop_back();
    Shape extents = views[0].shape;
    extents.back() = stretches;
    lowering.add(over_units(launch.result({views, all.expression}, 1), extents, 1));
  }
}

void lower(Lowering& lowering, const Node& node, const TopK& top_k) {
  const View x = lowering.view(node.inputs[0]);
  for (const std::vector<View>& views : along_axis({lowering.place(node.output, x.order()), x}, top_k.axis)) {
    sort_positions(lowering, views[1], views[0], top_k.largest);
  }
}

void lower(Lowering& lowering, const Node& node, const Gather& gather) {
  const Shape& shape = lowering.graph().shape(node.output);
  View data = lowering.view(node.inputs[0]);
  Result all = lowering.result(node, lowering.preferred_order(node.output, data.order()));
  const Index axis_extent = data.shape[gather.axis];
  const Index axis_stride = data.strides[gather.axis];
  data.shape = shape;
  data.strides[gather.axis] = 0;
  all.views.insert(all.views.end(), {data, lowering.view(node.inputs[1]).broadcast(shape)});
  for (const std::vector<View>& views : fit_axes(all.permuted(all.output().order()).views, 0, data.rank(), 6)) {
    const View& indices = views.back();
    const int lanes = indices.strides.back() == 0 && axis_stride % 4 == 0 ? 4 : 1;
    Launch launch("gather", kIndexingThreads);
    launch.set("AXIS_EXTENT", axis_extent).set("AXIS_STRIDE", axis_stride);
    launch.read("x", views[views.size() - 2], lanes).read("indices", indices, 1);
    launch.result({{views.begin(), views.end() - 2}, all.expression}, lanes);
    lowering.add(over_units(launch, indices.shape, lanes));
  }
}

void lower(Lowering& lowering, const Node& node, const Scatter& scatter) {
  constexpr std::array<int, 5> kHow{-1, kSum, kProduct, kLargest, kSmallest};
  const View base = lowering.view(node.inputs[0]);
  const View rows = lowering.view(node.inputs[1]);
  const View order = lowering.scratch(rows.shape, Storage::Int32, {0});
  sort_positions(lowering, rows, order, false);
  Launch launch("scatter", kIndexingThreads);
  launch.set("UPDATES", rows.shape[0]).set("HOW", kHow[static_cast<int>(scatter.kind)]);
  launch.read("base", base)
      .read("rows", rows, 1)
      .read("order", order, 1)
      .read("updates", lowering.view(node.inputs[2]));
  lowering.add(over_units(launch.result(lowering.result(node, row_major(2))), base.shape, 4));
}

}  // namespace runner
