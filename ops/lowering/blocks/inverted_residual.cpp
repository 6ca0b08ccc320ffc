// The kernel of shaders/blocks/inverted_residual.comp.
#include "ops/lowering/blocks/inverted_residual.h"

#include <algorithm>

#include "core/base/format.h"
#include "ops/lowering/blocks/chain.h"
#include "ops/lowering/blocks/expansion_tiles.h"
#include "ops/lowering/gemm/occupancy.h"
#include "ops/lowering/quads.h"
#include "ops/lowering/windows/window.h"

namespace runner {
namespace {

struct BlockSize {
  BlockSize(const Graph& graph, const InvertedResidual& block)
      : y(graph.shape(block.projection->output)),
        window(std::get<Convolution>(block.depthwise->op).window),
        depth(graph.shape(block.expansion->inputs[0])[1]),
        channels(graph.shape(block.depthwise->output)[1]) {}

  Index threads() const { return round_up(channels, quads::kLanes); }
  Index groups(const Pair& tile) const { return y[0] * divide_up(y[2], tile[0]) * divide_up(y[3], tile[1]); }

  Shape y;
  Window window;
  Index depth, channels;
};

bool fits(const BlockSize& size, const Pair& tile, const Capabilities& device) {
  constexpr Index kOtherRegisters = 48;
  const Index span = expansion::span_of(size.window, tile), taps = size.window.size[0] * size.window.size[1];
  const Index blocks = divide_up(size.y[1], quads::kFragment), threads = size.threads();
  const Index vectors =
      (divide_up(span, 8) + 4) * divide_up(size.depth, expansion::kSliceDepth) + divide_up(taps, 8) + 2 * blocks;
  const Index room_bytes = 64 * std::max(span + taps, tile[0] * tile[1] * blocks);
  return threads <= device.max_threads &&
         kOtherRegisters + 4 * vectors <= most_registers(round_up(threads, 4 * quads::kLanes), device) &&
         threads / quads::kLanes * room_bytes <= quads::free_shared_bytes(device, threads);
}

/// Smallest first. They all give the same bits.
std::vector<Pair> fitting_tiles(const BlockSize& size, const Capabilities& device) {
  std::vector<Pair> tiles{{2, 2}, {2, 4}};
  std::erase_if(tiles, [&](const Pair& tile) { return !fits(size, tile, device); });
  return tiles;
}

/// A small tile is done soonest, as long as the device has room for all of them at once.
std::vector<Pair> ranked_tiles(const BlockSize& size, const Capabilities& device) {
  constexpr Index kThreadsForAUnit = 256;
  const Index room = device.compute_units * std::max<Index>(kThreadsForAUnit / size.threads(), 1);
  std::vector<Pair> tiles = fitting_tiles(size, device);
  std::ranges::stable_sort(tiles, {}, [&](const Pair& tile) { return std::max(size.groups(tile), room); });
  return tiles;
}

/// The next layer, if it alone reads the node's result, and only as its input.
const Node* only_reader(const Graph& graph, const Uses& uses, const Node& node) {
  if (uses.sole_reader(node.output) < 0) return nullptr;
  const Node& reader = graph.nodes[uses.sole_reader(node.output)];
  return reads_only_as_input(reader, node.output) ? &reader : nullptr;
}

}  // namespace

std::optional<InvertedResidual> find_inverted_residual(const Graph& graph, const Uses& uses, const Node& node,
                                                       const Target& target) {
  if (!quads::take_floats(target) || !is_pointwise(graph, node)) return std::nullopt;
  const Node* depthwise = only_reader(graph, uses, node);
  if (depthwise == nullptr || !is_plain_depthwise(graph, *depthwise)) return std::nullopt;
  const Node* projection = only_reader(graph, uses, *depthwise);
  if (projection == nullptr || !is_pointwise(graph, *projection) || !treats_pixels_alike(graph, node) ||
      !treats_pixels_alike(graph, *depthwise) || !can_share_kernel(graph, {&node, depthwise, projection}, 4, target)) {
    return std::nullopt;
  }
  const InvertedResidual block{&node, depthwise, projection};
  const BlockSize size(graph, block);
  constexpr Index kLargestSide = 5;
  if (size.depth % 8 != 0 || size.channels % 8 != 0 || size.y[1] % 4 != 0 ||
      std::ranges::max(size.window.size) > kLargestSide || std::ranges::max(size.window.stride) > 2) {
    return std::nullopt;
  }
  // Tiles overlap, and each reads all the weights. Past this, that costs more than the dispatch that it saves.
  constexpr Index kMostThreadsForAUnit = 512;
  const std::vector<Pair> tiles = ranked_tiles(size, target.device);
  const bool pays =
      !tiles.empty() && size.groups(tiles[0]) * size.threads() <= kMostThreadsForAUnit * target.device.compute_units;
  return pays ? std::optional(block) : std::nullopt;
}

void add_inverted_residual(Lowering& lowering, const InvertedResidual& block) {
  const Capabilities& device = lowering.device();
  const BlockSize size(lowering.graph(), block);
  const Window& window = size.window;
  const std::vector<Pair> tiles = ranked_tiles(size, device);
  Choice choice{lowering.target(), format("inverted {} by {} to {} {}x{} stride {}", size.depth, size.channels,
                                          to_string(size.y), window.size[0], window.size[1], window.stride[0])};
  for (const Pair& tile : tiles) choice.variants.push_back(format("{}x{}", tile[0], tile[1]));
  const Pair& tile = tiles[choice.pick()];

  const Result expanded = lowering.inner_result(*block.expansion).permuted(kChannelsLast);
  const Result filtered = lowering.inner_result(*block.depthwise).permuted(kChannelsLast);
  Launch launch(quads::kernel_name("inverted_residual", operand_storage(lowering.target()), device), size.threads());
  quads::set_backing(launch, device);
  set_window(launch, window, false, expanded.output(), filtered.output());
  launch.set("DEPTH", size.depth).set("COLUMNS", size.y[1]).set("TILE_H", tile[0]).set("TILE_W", tile[1]);
  launch.read("x", as_vectors(lowering, block.expansion->inputs[0]));
  launch.read("w", packed_filters(lowering, *block.expansion)).read("taps", packed_taps(lowering, *block.depthwise));
  launch.read("projector", packed_filters(lowering, *block.projection));
  bind_three_results(launch, expanded, filtered,
                     lowering.result(*block.projection, kChannelsLast).permuted(kChannelsLast));
  launch.hold("CHANNELS").hold("w_").hold("taps_").hold("projector_").hold_alignments();

  Dispatch dispatch = launch.in_groups(size.groups(tile));
  const Pair largest = fitting_tiles(size, device).back();
  dispatch.generic =
      Launch({}, size.threads()).set("TILE_H", largest[0]).set("TILE_W", largest[1]).as_generic(size.groups(largest));
  dispatch.flops =
      2.0 * (real(element_count(expanded.output().shape)) * real(size.depth) +
             real(element_count(filtered.output().shape)) * real(window.size[0] * window.size[1] + size.y[1]));
  choice.record(dispatch);
  lowering.add(std::move(dispatch));
}

}  // namespace runner
