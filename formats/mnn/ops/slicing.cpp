#include <algorithm>
#include <numeric>

#include "core/base/arithmetic.h"
#include "core/builder/idioms.h"
#include "formats/common/movement.h"
#include "formats/mnn/operators.h"

namespace runner::from_mnn {
namespace {

std::vector<Index> piece_lengths(const Layer& layer, Index extent) {
  const auto& parameters = layer.parameters<mnn::Split>();
  std::vector<Index> points = integers(parameters.points());
  const Index pieces = std::max(layer.output_count(), 1);

  if (parameters.framework() == mnn::Framework::Caffe && !points.empty()) {
    points.push_back(extent);
    std::adjacent_difference(points.begin(), points.end(), points.begin());
    return points;
  }
  if (layer.has_input(1)) {
    points = layer.input_integers(1);
  } else if (points.size() <= 1) {
    Index length = divide_up(extent, pieces);
    if (!points.empty() && parameters.framework() == mnn::Framework::TorchScript) length = points[0];
    if (!points.empty() && parameters.framework() == mnn::Framework::TensorFlow)
      length = extent / std::max<Index>(points[0], 1);
    points.resize(pieces);
    for (Index piece = 0; piece < pieces; ++piece)
      points[piece] = std::max<Index>(std::min(length, extent - piece * length), 0);
  }
  if (const auto open = std::ranges::find(points, -1); open != points.end()) {
    *open = extent - (std::accumulate(points.begin(), points.end(), Index{0}) + 1);
  }
  return points;
}

void split(Layer& layer) {
  const int axis = resolve_axis(layer.parameters<mnn::Split>().axis(), layer.rank(0));
  Index start = 0;
  for (const Index length : piece_lengths(layer, layer.shape(0)[axis])) {
    if (std::ssize(layer.outputs) == layer.output_count()) break;
    layer.emit(layer.graph.slice(layer.input(0), axis, start, length));
    start += length;
  }
}

void unstack(Layer& layer) {
  const int axis = layer.parameters_or_defaults<mnn::Axis>().axis();
  for (int index = 0; index < layer.output_count(); ++index)
    layer.emit(element_at(layer.graph, layer.input(0), axis, index));
}

void slice_by_size(Layer& layer) {
  const std::vector<Index> begins = layer.input_integers(1), sizes = layer.input_integers(2);
  Selection selection(layer.shape(0));
  for (int axis = 0; axis < std::min<Index>({layer.rank(0), std::ssize(begins), std::ssize(sizes)}); ++axis) {
    const Index extent = selection.shape[axis], start = begins[axis] < 0 ? begins[axis] + extent : begins[axis];
    selection.set(axis, start, sizes[axis] == -1 ? extent - start : sizes[axis]);
  }
  layer.emit(selection.read(layer.graph, layer.input(0)));
}

/// Input `index`, which must have `count` entries if it is there.
std::vector<Index> optional_list(const Layer& layer, int index, std::size_t count) {
  std::vector<Index> list = layer.has_input(index) ? layer.input_integers(index) : std::vector<Index>();
  require(list.empty() || list.size() >= count, "input {} has {} entries, not {}", index, list.size(), count);
  return list;
}

void onnx_slice(Layer& layer, const std::vector<Index>& begins, const std::vector<Index>& ends) {
  const std::vector<Index> axes = optional_list(layer, 3, begins.size()),
                           steps = optional_list(layer, 4, begins.size());
  Selection selection(layer.shape(0));
  for (int i = 0; i < std::ssize(begins); ++i) {
    selection.set_range(resolve_axis(axes.empty() ? i : axes[i], layer.rank(0)), begins[i], ends[i],
                        steps.empty() ? 1 : steps[i]);
  }
  layer.emit(selection.read(layer.graph, layer.input(0)));
}

void strided_slice(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  const auto& parameters = layer.parameters_or_defaults<mnn::StridedSlice>();
  const std::vector<Index> begins = layer.input_integers(1), ends = layer.input_integers(2);
  require(begins.size() == ends.size() && begins.size() < 32, "it has {} starts and {} ends", begins.size(),
          ends.size());
  if (parameters.onnx_inputs() == 1) return onnx_slice(layer, begins, ends);

  const std::vector<Index> steps = optional_list(layer, 3, begins.size());
  const int rank = layer.rank(0), entries = static_cast<int>(begins.size());
  const auto has = [](int mask, int entry) { return (mask >> entry & 1) != 0; };
  Selection selection(layer.shape(0));
  Shape result;
  int axis = 0;
  const auto keep_until = [&](int end) {
    while (axis < end) result.push_back(selection.shape[axis++]);
  };
  for (int entry = 0; entry < entries; ++entry) {
    if (has(parameters.ellipsis_mask(), entry)) {
      int later = 0;
      for (int next = entry + 1; next < entries; ++next) later += has(parameters.new_axis_mask(), next) ? 0 : 1;
      keep_until(rank - later);
    } else if (has(parameters.new_axis_mask(), entry)) {
      result.push_back(1);
    } else if (resolve_axis(axis, rank); has(parameters.shrink_mask(), entry)) {
      selection.set(axis, begins[entry] < 0 ? begins[entry] + selection.shape[axis] : begins[entry], 1);
      ++axis;
    } else {
      const auto bound = [&](int mask, Index position) {
        return has(mask, entry) ? std::nullopt : std::optional(position);
      };
      selection.set_range(axis, bound(parameters.begin_mask(), begins[entry]),
                          bound(parameters.end_mask(), ends[entry]), steps.empty() ? 1 : steps[entry]);
      result.push_back(selection.counts[axis++]);
    }
  }
  keep_until(rank);

  if (!layer.has_input(4)) return layer.emit(graph.reshape(selection.read(graph, layer.input(0)), result));
  const bool fits = element_count(layer.shape(4)) == element_count(result);
  layer.emit(selection.write(graph, layer.input(0), fits ? layer.input(4) : graph.broadcast(layer.input(4), result)));
}

void crop(Layer& layer) {
  const auto& parameters = layer.parameters_or_defaults<mnn::Crop>();
  require(layer.rank(0) == layer.rank(1), "its inputs differ in rank");
  const int first = resolve_axis(parameters.axis(), layer.rank(0)), offsets = size_of(parameters.offsets());
  Selection selection(layer.shape(0));
  for (int axis = first; axis < layer.rank(0); ++axis) {
    const Index start =
        offsets == 0 ? 0 : item(parameters.offsets(), offsets == 1 ? 0 : axis - first, "its list of offsets");
    selection.set(axis, start, layer.shape(1)[axis]);
  }
  layer.emit(selection.read(layer.graph, layer.input(0)));
}

void reverse(Layer& layer) {
  Selection selection(layer.shape(0));
  for (const int axis : resolve_axes(layer.input_integers(1), layer.rank(0))) selection.set_range(axis, {}, {}, -1);
  layer.emit(selection.read(layer.graph, layer.input(0)));
}

constexpr Operator kSlicingOps[] = {
    {OpType::Slice, split},
    {OpType::Unpack, unstack},
    {OpType::SliceTf, slice_by_size},
    {OpType::StridedSlice, strided_slice, "TensorFlow's masks, ONNX's axes, negative steps, and writing into a slice."},
    {OpType::Crop, crop},
    {OpType::Reverse, reverse},
};

}  // namespace

Family slicing_family() {
  return {"Slicing", kSlicingOps};
}

}  // namespace runner::from_mnn
