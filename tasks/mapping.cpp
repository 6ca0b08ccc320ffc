#include "tasks/mapping.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/base/arithmetic.h"
#include "tasks/input/probe.h"

namespace runner {
namespace {

/// Finds the reach and the period. A layer that is global shows itself in a second trace, of a larger picture: it
/// combines more elements there. Views are taken to keep neighbours together, as padding and pixel shuffles do.
class ReachFinder {
 public:
  ReachFinder(const Graph& graph, const Graph* larger, Pair size)
      : graph_(graph),
        larger_(larger != nullptr && larger->nodes.size() == graph.nodes.size() ? larger : nullptr),
        size_(size),
        reaches_(graph.values.size(), kConstant) {
    reaches_[graph.inputs.front()] = 0;
    for (std::size_t i = 0; i < graph.nodes.size(); ++i) {
      const Node& node = graph.nodes[i];
      double reach = kConstant;
      for (const ValueId input : node.inputs) reach = std::max(reach, reaches_[input]);
      if (reach != kConstant) reaches_[node.output] = reach + added_by(i);
    }
  }

  Index period() const { return period_; }
  std::optional<Index> reach() const {
    const double reach = reaches_[graph_.outputs.front()];
    if (std::isinf(reach)) return std::nullopt;
    return static_cast<Index>(std::ceil(reach)) + period_ - 1;  // A pixel may lie at either end of its coarsest cell.
  }

 private:
  static constexpr double kConstant = -1, kGlobal = INFINITY;

  /// How many of the input's pixels lie between two cells of an image. Padding only shifts the ratio a little.
  double spacing_of(ValueId image) {
    const double ratio = static_cast<double>(size_[1]) / graph_.shape(image)[3];
    const double spacing = ratio >= 1 ? std::round(ratio) : 1 / std::round(1 / ratio);
    const double nearest_power = std::exp2(std::round(std::log2(ratio)));
    const double settled = std::abs(ratio / nearest_power - 1) < 0.2 ? nearest_power : spacing;
    if (graph_.shape(image)[3] > 1) period_ = std::lcm(period_, std::max<Index>(std::lround(settled), 1));
    period_ = std::min(period_, size_[1]);
    return settled;
  }

  /// In cells, from the window's anchor to its further end.
  static double radius_of(const Window& window) {
    Index radius = 0;
    for (const int axis : {0, 1}) {
      const Index span = (window.size[axis] - 1) * window.dilation[axis], before = window.pad[axis];
      radius = std::max({radius, before, before == 0 ? divide_up(span, 2) : span - before});
    }
    return static_cast<double>(radius);
  }

  /// How many elements each result of a node combines.
  static Index span_of(const Graph& graph, const Node& node) {
    const Shape& from = graph.shape(node.inputs.front());
    if (const auto* softmax = std::get_if<Softmax>(&node.op)) return from[softmax->axis];
    if (const auto* normalize = std::get_if<Normalize>(&node.op))
      return element_count({from.begin() + normalize->first_axis, from.begin() + normalize->end_axis});
    if (is_one_of<MatMul>(node.op)) return from.back();
    return element_count(from) / element_count(graph.shape(node.output));
  }

  double added_by(std::size_t index) {
    const Node& node = graph_.nodes[index];
    const Node* twin = larger_ != nullptr ? &larger_->nodes[index] : nullptr;
    if (twin != nullptr && twin->op.index() != node.op.index()) return kGlobal;
    if (is_one_of<Reshape, Broadcast, Permute, Slice, Strided, Concat, Pad, Overlay, Elementwise>(node.op)) return 0;
    const ValueId x = node.inputs.front();
    const bool rest_is_constant =
        std::all_of(node.inputs.begin() + 1, node.inputs.end(), [&](ValueId y) { return reaches_[y] == kConstant; });
    if (!rest_is_constant) return kGlobal;

    if (const auto* convolution = std::get_if<Convolution>(&node.op)) {
      const double from = spacing_of(x), to = spacing_of(node.output);
      return radius_of(convolution->window) * (convolution->transposed ? to : from);
    }
    if (const auto* pool = std::get_if<Pool>(&node.op)) {
      const bool grows = twin != nullptr && std::get<Pool>(twin->op).window != pool->window;
      if (grows || graph_.shape(node.output)[3] == 1) return kGlobal;
      spacing_of(node.output);
      return radius_of(pool->window) * spacing_of(x);
    }
    if (const auto* resize = std::get_if<Resize>(&node.op)) {
      // Aligned corners give a step that follows the size, and is no whole ratio.
      const double step = resize->step[1], ratio = std::max(step, 1 / step);
      if (!(std::abs(ratio - std::round(ratio)) < 1e-4)) return kGlobal;
      spacing_of(node.output);
      return spacing_of(x) * (resize->filter == Resize::Filter::Cubic ? 2 : 1);
    }
    if (is_one_of<Gather>(node.op)) return 0;  // With constant indices, as for padding that mirrors.
    const bool combines = is_one_of<Reduce, ArgReduce, Softmax, Normalize, MatMul>(node.op);
    return combines && twin != nullptr && span_of(graph_, node) == span_of(*larger_, *twin) ? 0 : kGlobal;
  }

  const Graph& graph_;
  const Graph* larger_;
  Pair size_;
  std::vector<double> reaches_;  ///< For each value.
  Index period_ = 1;
};

/// As if every value were fp32 and nothing were fused, which leaves room for the kernels' own scratch memory.
void bound_memory(PictureMapping& mapping, const Graph& graph, Index pixels) {
  std::vector<bool> is_live(graph.values.size());
  Index live = 0, peak = 0, largest = 0;
  const auto use = [&](ValueId value) {
    if (is_live[value] || graph.constant(value)) return;
    is_live[value] = true;
    live += element_count(graph.shape(value));
    largest = std::max(largest, element_count(graph.shape(value)));
  };
  for (const ValueId output : graph.outputs) use(output);
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    for (const ValueId input : node->inputs) use(input);
    peak = std::max(peak, live);
    // Outputs have memory of their own all along.
    if (std::ranges::count(graph.outputs, node->output) == 0) live -= element_count(graph.shape(node->output));
  }
  mapping.peak_bytes = 4.0 * peak / pixels;
  mapping.largest_bytes = 4.0 * largest / pixels;
}

}  // namespace

Shape PictureMapping::output_shape(Pair size) const {
  return channels_last ? Shape{1, size[0], size[1], channels} : Shape{1, channels, size[0], size[1]};
}

std::optional<PictureMapping> find_mapping(const Model& model, const Preprocessing& preprocessing) try {
  // Large, so that the borders count for little, and a multiple of most strides.
  constexpr Index kProbeSide = 768;
  PictureMapping mapping;
  if (preprocessing.size[0] > 0) {
    mapping.fixed_size = preprocessing.size;
  } else {
    mapping.multiple = preprocessing.multiple > 0 ? preprocessing.multiple : needed_multiple(model, preprocessing);
  }
  const Index side = round_up(kProbeSide, mapping.multiple);
  const Pair size = mapping.fixed_size.value_or(Pair{side, side});
  const std::optional<Probe> first = probe(model, preprocessing, size);
  if (!first) return std::nullopt;

  const ModelInput output{.shape = first->graph.shape(first->graph.outputs.front()), .order = first->orders.front()};
  if (!takes_pictures(output)) return std::nullopt;
  const Pair made = picture_size(output);
  mapping.channels = element_count(output.shape) / std::max<Index>(made[0] * made[1], 1);
  mapping.channels_last = output.shape[2] != made[0] || output.shape[1] != mapping.channels;
  const std::optional<Zoom> zoom = Zoom::between(size, made);
  if (!zoom) return std::nullopt;
  mapping.zoom = *zoom;

  const std::optional<Probe> second = probe(model, preprocessing, {2 * size[0], 2 * size[1]});
  const Shape expected = mapping.output_shape({zoom->of(2 * size[0]), zoom->of(2 * size[1])});
  const bool grows_alike = second && second->graph.shape(second->graph.outputs.front()) == expected;
  if (!grows_alike && (!mapping.fixed_size || (second && zoom->trim > 0))) return std::nullopt;

  const ReachFinder finder(first->graph, grows_alike ? &second->graph : nullptr, size);
  mapping.reach = finder.reach();
  mapping.period = std::lcm(mapping.reach ? finder.period() : 1, mapping.multiple);
  bound_memory(mapping, first->graph, size[0] * size[1]);
  return mapping;
} catch (const NeedsRunTimeValues&) {
  return std::nullopt;
}

}  // namespace runner
