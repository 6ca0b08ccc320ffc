#include "tasks/mapping.h"

#include <algorithm>
#include <numeric>

#include "core/base/arithmetic.h"
#include "tasks/input/probe.h"
#include "tasks/reach.h"

namespace runner {
namespace {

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

  const auto locality_of = [&](const Probe& traced) {
    return find_locality(traced.graph, preprocessing.channels_last ? 1 : 2, mapping.channels_last ? 1 : 2, *zoom);
  };
  // Some layers, as adaptive pooling, look further in a larger picture.
  const std::optional<Locality> locality = locality_of(*first);
  const bool is_local = locality && (!grows_alike || locality_of(*second) == locality);
  if (is_local) mapping.reach = locality->reach;
  mapping.period = std::lcm(is_local ? locality->period : 1, mapping.multiple);
  bound_memory(mapping, first->graph, size[0] * size[1]);
  return mapping;
} catch (const NeedsRunTimeValues&) {
  return std::nullopt;
}

}  // namespace runner
