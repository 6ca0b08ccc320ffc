#include "ops/lowering/blocks/squeeze_excite.h"

#include <algorithm>
#include <bit>

#include "core/base/arithmetic.h"
#include "core/base/format.h"
#include "ops/lowering/blocks/chain.h"
#include "ops/lowering/weights.h"
#include "ops/lowering/windows/window.h"

namespace runner {
namespace {

constexpr Index kSliceChannels = 16;
constexpr Index kMostTurns = 16;  ///< Loads that a thread holds in registers.

Index most_threads(const Capabilities& device) {
  return std::min<Index>({512, device.max_threads, device.max_shared_bytes / 32});
}

Index squeeze_threads(const Capabilities& device) {
  return std::min<Index>(256, device.max_threads);
}

Index fewest_squeeze_groups(const Shape& x, const Capabilities& device) {
  return divide_up(x[1], kSliceChannels) * divide_up(x[2] * x[3], squeeze_threads(device) / 4 * kMostTurns);
}

/// A layer's results and operands as (image, channel).
Result of_one_pixel(const Result& result) {
  return result.split({result.output().shape[0], result.output().shape[1]});
}

}  // namespace

const Node* next_dense_layer(const Graph& graph, const Uses& uses, ValueId value, std::vector<const Node*>& reshapes) {
  const Index images = graph.shape(value)[0];
  const Node* node = sole_reader_past_reshapes(graph, uses, value, reshapes);
  if (node == nullptr || !is_pointwise(graph, *node) || !reads_only_as_input(*node, value)) return nullptr;
  const Shape& x = graph.shape(value);
  return x[0] == images && x[2] * x[3] == 1 ? node : nullptr;
}

std::optional<SqueezeExcite> find_squeeze_excite(const Graph& graph, const Uses& uses, const Node& node,
                                                 const Target& target) {
  if (!is_image_mean(graph, node) || !node.epilogue.expression.empty()) return std::nullopt;
  const Shape& x = graph.shape(node.inputs[0]);

  SqueezeExcite block{.mean = &node};
  block.first = next_dense_layer(graph, uses, node.output, block.reshapes);
  block.second = block.first == nullptr ? nullptr : next_dense_layer(graph, uses, block.first->output, block.reshapes);
  if (block.second == nullptr || !can_share_kernel(graph, {block.first, block.second}, 2, target)) return std::nullopt;

  // Each image reads the weights anew, where a product would share them.
  constexpr Index kMostWeightReads = Index{1} << 21;
  const Index units = hidden_units(graph, block), gates = graph.shape(block.second->output)[1];
  const bool fits = x[1] % 4 == 0 && gates % 4 == 0 && units <= squeeze_threads(target.device) &&
                    can_add_up(fewest_squeeze_groups(x, target.device), units, target.device) &&
                    x[0] * units * std::max(x[1], gates) <= kMostWeightReads;
  return fits ? std::optional(block) : std::nullopt;
}

Index hidden_units(const Graph& graph, const SqueezeExcite& block) {
  return graph.shape(block.first->output)[1];
}

bool can_add_up(Index workgroups, Index units, const Capabilities& device) {
  return workgroups * divide_up(units, 4) <= most_threads(device) * kMostTurns * 3 / 4;
}

void bind_squeeze(Lowering& lowering, SqueezeExcite& block, Index workgroups, Launch& launch) {
  const Shape& hidden = lowering.graph().shape(block.first->output);
  block.shares = lowering.scratch({hidden[0], workgroups, hidden[1]}, Storage::Fp32, row_major(3), 4);
  launch.read("squeezer", packed_filters(lowering, *block.first));
  launch.bind("shares", block.shares, Access::Write).set("UNITS", hidden[1]);
}

void add_squeeze(Lowering& lowering, SqueezeExcite& block) {
  const View x = lowering.view(block.mean->inputs[0]).permuted(kChannelsLast);
  const Index threads = squeeze_threads(lowering.device()), pixels = x.shape[1] * x.shape[2];
  const Index workgroups = fewest_squeeze_groups(lowering.graph().shape(block.mean->inputs[0]), lowering.device());
  const Index chunks = workgroups / divide_up(x.shape[3], kSliceChannels);
  Launch launch("squeeze", threads);
  launch.set("PIXELS", pixels).set("WIDTH", x.shape[2]).set("CHANNELS", x.shape[3]).read("x", x);
  bind_squeeze(lowering, block, workgroups, launch.set("TURNS", divide_up(pixels, chunks * threads / 4)));
  Dispatch dispatch = launch.hold_alignments().in_groups(x.shape[0] * workgroups);
  dispatch.generic = Launch({}, threads).set("ADDERS", threads).hold("ADDERS").as_generic(dispatch.groups);
  lowering.add(std::move(dispatch));
}

void bind_excite(Lowering& lowering, const SqueezeExcite& block, Index quads, const Result* gated, Launch& launch) {
  const Node& second = *block.second;
  const Result hidden = of_one_pixel(lowering.inner_result(*block.first));
  const Result gates =
      of_one_pixel(gated == nullptr ? lowering.result(second, kChannelsLast) : lowering.inner_result(second));
  const Shape& x = lowering.graph().shape(block.mean->inputs[0]);
  launch.set("SHARES", block.shares.shape[1]).set("UNITS", block.shares.shape[2]);
  launch.set("GATES", gates.output().shape[1]).set("QUADS", quads);
  launch.set_float("MEAN_FACTOR", 1 / static_cast<float>(x[2] * x[3])).read("shares", block.shares);
  const View w = lowering.view(second.inputs[1]);
  launch.read("exciter", pack_matrix(lowering, w.reshaped({w.shape[0], w.shape[1]}).value().permuted({1, 0})));
  bind_three_results(launch, hidden, gates, gated == nullptr ? Result{{gates.output()}} : *gated);
}

void add_excite(Lowering& lowering, const SqueezeExcite& block) {
  const Index images = block.shares.shape[0], shares = block.shares.shape[1], units = block.shares.shape[2];
  const Index channels = lowering.graph().shape(block.second->output)[1];

  struct Team {
    Index threads, quads;
  };
  constexpr Index kFewTurns = 4, kQuads = 8;
  const Index most = most_threads(lowering.device());
  const Index loads = std::max(shares * divide_up(units, 4), units * kQuads);
  std::vector<Team> teams{
      {std::clamp<Index>(static_cast<Index>(std::bit_ceil<std::size_t>(loads)) / kFewTurns, 64, most), kQuads}};
  for (Index threads = 64; threads <= most; threads *= 2) {
    for (const Index quads : {kQuads / 2, kQuads}) {
      const bool is_new = threads != teams[0].threads || quads != kQuads;
      if (is_new && loads <= threads * kMostTurns) teams.push_back({threads, quads});
    }
  }
  Choice choice{lowering.target(), format("excite {}x{}x{}x{}", images, shares, units, channels)};
  for (const Team& team : teams) choice.variants.push_back(format("{} threads {}", team.threads, 4 * team.quads));
  const auto [threads, quads] = teams[choice.pick()];

  Launch launch("excite", threads);
  bind_excite(lowering, block, quads, nullptr, launch);
  Dispatch dispatch = launch.hold_alignments().in_groups(images * divide_up(channels, 4 * quads));
  dispatch.generic = Launch({}, most).set("ADDERS", threads).as_generic(dispatch.groups);
  dispatch.flops = 2.0 * static_cast<double>(images * units * channels);
  choice.record(dispatch);
  lowering.add(std::move(dispatch));
}

}  // namespace runner
