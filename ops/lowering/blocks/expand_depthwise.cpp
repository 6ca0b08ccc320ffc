#include "ops/lowering/blocks/expand_depthwise.h"

#include <algorithm>
#include <ranges>

#include "core/base/arithmetic.h"
#include "ops/lowering/blocks/expansion_tiles.h"
#include "ops/lowering/quads.h"
#include "ops/lowering/weights.h"
#include "ops/lowering/windows/window.h"

namespace runner {
namespace {

using namespace expansion;

Layers layers_of(const Graph& graph, const Node& pointwise, const Node& depthwise) {
  return {graph.shape(depthwise.output), std::get<Convolution>(depthwise.op).window,
          graph.shape(pointwise.inputs[0])[1]};
}

/// With no squeeze, the tile has no bearing on the results, so one serves every size.
GenericForm generic_expansion(const Layers& layers, const Tile& own, const Capabilities& device) {
  Layers typical = layers;
  typical.y = {1, layers.y[1], 28, 56};
  const std::vector<Tile> tiles = tiles_for(typical, device);
  const Tile& tile = tiles.empty() ? own : tiles.front();
  Launch launch({}, tile.threads);
  launch.set("TILE_H", tile.size[0]).set("TILE_W", tile.size[1]).set("ADDERS", tile.threads).hold("");
  launch.set("MOST_SPAN_PIXELS", span_of(layers.window, tile.size))
      .set("MOST_TILE_PIXELS", tile.size[0] * tile.size[1]);
  return launch.as_generic(layers.y[0] * groups_of(layers, tile.size));
}

/// A squeeze sums by tile and by thread, so both stay as they are, within a workgroup that has room for any.
GenericForm generic_squeezing_expansion(const Layers& layers, const Tile& own, const Capabilities& device) {
  Index threads = std::max<Index>(own.threads, std::min(256, device.max_threads));
  Index lines = kMostTileTurns;
  while (registers_for(layers, lines) > register_limit(threads, device) && lines > 0) lines -= 2;
  const Index spare_bytes = quads::free_shared_bytes(device, threads) - threads * 16;
  Index span =
      std::min(lines * threads / 4, spare_bytes / (kChannels * 4) - layers.window.size[0] * layers.window.size[1]);
  if (span < span_of(layers.window, own.size)) {
    threads = own.threads;
    span = span_of(layers.window, own.size);
  }
  Launch launch({}, threads);
  launch.set("ADDERS", own.threads).set("MOST_SPAN_PIXELS", span).set("MOST_TILE_PIXELS", kMostTileTurns * threads / 4);
  return launch.as_generic(layers.y[0] * own.groups);
}

}  // namespace

bool can_expand_in_depthwise(const Graph& graph, const Node& pointwise, const Node& depthwise, const Target& target) {
  const Capabilities& device = target.device;
  const auto* convolution = std::get_if<Convolution>(&depthwise.op);
  if (!quads::take_floats(target) || convolution == nullptr || !is_pointwise(graph, pointwise) ||
      depthwise.inputs[0] != pointwise.output ||
      std::ranges::count(depthwise.epilogue.operands, pointwise.output) > 0 ||
      !can_share_kernel(graph, pointwise, depthwise, 5, target)) {
    return false;
  }
  const Layers layers = layers_of(graph, pointwise, depthwise);
  const Index channels = graph.shape(pointwise.output)[1];
  constexpr Index kLargestSide = 7;
  if (convolution->groups != channels || layers.y[1] != channels || channels % 4 != 0 || layers.depth % 8 != 0 ||
      convolution->transposed || layers.window.dilation != Pair{1, 1} || std::ranges::max(layers.window.stride) > 2 ||
      std::ranges::max(layers.window.size) > kLargestSide) {
    return false;
  }
  // Tiles overlap, so the fused kernel does more work. Past this, that costs more than the dispatch that it saves.
  constexpr double kMostCycles = 12000;
  const std::vector<Tile> tiles = tiles_for(layers, device);
  return !tiles.empty() && tiles.front().cycles <= kMostCycles;
}

bool can_keep_expansion(const Node& depthwise, const Graph& graph) {
  const Window& window = std::get<Convolution>(depthwise.op).window;
  const auto covers = [&](int i) {
    return window.stride[i] == 1 && window.pad[i] >= 0 && window.pad[i] < window.size[i];
  };
  return covers(0) && covers(1) && graph.shape(depthwise.inputs[0]) == graph.shape(depthwise.output);
}

bool add_expand_depthwise(Lowering& lowering, const Expansion& expansion, const Node& depthwise,
                          SqueezeExcite* squeezed) {
  const Node& pointwise = *expansion.pointwise;
  const Capabilities& device = lowering.device();
  Layers layers = layers_of(lowering.graph(), pointwise, depthwise);
  layers.hidden_units = squeezed == nullptr ? 0 : hidden_units(lowering.graph(), *squeezed);
  const std::vector<Tile> tiles = tiles_for(layers, device);
  if (tiles.empty()) return add_expand_depthwise(lowering, expansion, depthwise, nullptr);
  const Window& window = layers.window;
  Choice choice{lowering.target(), layers.name()};
  for (const Tile& tile : tiles | std::views::take(kWorthMeasuring)) choice.variants.push_back(tile.name());
  const Tile& tile = tiles[choice.pick()];

  View x = lowering.view(pointwise.inputs[0]).permuted(kChannelsLast);
  const Storage storage = operand_storage(lowering.target());
  if (x.storage != storage || !x.has_vectors(3, 8)) x = copied(lowering, x, storage, row_major(4));
  const Index channels = layers.y[1];
  const View w = lowering.view(pointwise.inputs[1]).reshaped({channels, layers.depth}).value();
  const View taps = lowering.view(depthwise.inputs[1]).reshaped({channels, window.size[0], window.size[1]}).value();
  const Result result = lowering.result(depthwise, kChannelsLast).permuted(kChannelsLast);

  Launch launch(quads::kernel_name("expand_depthwise", storage, device), tile.threads);
  quads::set_backing(launch, device);
  set_window(launch, window, false, x, result.output());
  launch.set("CHANNELS", channels).set("DEPTH", layers.depth).set("TILE_H", tile.size[0]).set("TILE_W", tile.size[1]);
  launch.read("x", x).read("w", pack_matrix(lowering, w));
  launch.read("taps", pack_weights(lowering, taps.permuted({1, 2, 0}), storage, channels));
  launch.results(lowering.inner_result(pointwise).permuted(kChannelsLast), result).set("SQUEEZES", squeezed != nullptr);
  launch.set("KEEPS", expansion.is_kept);
  if (expansion.is_kept)
    launch.bind("kept", lowering.place(pointwise.output, kChannelsLast).permuted(kChannelsLast), Access::Write);
  if (squeezed != nullptr) bind_squeeze(lowering, *squeezed, tile.groups, launch);
  Dispatch dispatch =
      launch.hold("CHANNELS").hold("w_").hold("taps_").hold_alignments().in_groups(layers.y[0] * tile.groups);
  if (lowering.target().sizes_vary) {
    dispatch.generic = (squeezed == nullptr ? generic_expansion : generic_squeezing_expansion)(layers, tile, device);
  }
  dispatch.flops = 2.0 * static_cast<double>(element_count(x.shape) * channels +
                                             element_count(layers.y) * window.size[0] * window.size[1]);
  choice.record(dispatch);
  lowering.add(std::move(dispatch));
  return squeezed != nullptr;
}

}  // namespace runner
