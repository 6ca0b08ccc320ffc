#include "ops/lowering/blocks/expand_depthwise.h"

#include <algorithm>

#include "core/base/arithmetic.h"
#include "core/base/format.h"
#include "ops/lowering/gemm/occupancy.h"
#include "ops/lowering/quads.h"
#include "ops/lowering/weights.h"
#include "ops/lowering/windows/window.h"

namespace runner {
namespace {

constexpr Index kChannels = 16, kSliceDepth = 32;
constexpr Index kMostTileTurns = 6;  ///< The pixels of a span, or of a tile, that one thread has a part of.

struct Layers {
  Shape y;  ///< N,C,H,W.
  Window window;
  Index depth = 0;
  Index hidden_units = 0;  ///< Of a squeeze-excite block after them, or 0.
};

struct Tile {
  Pair size;
  Index threads = 0;
  Index groups = 0;  ///< For each image.
  double cycles = 0;
};

Layers layers_of(const Graph& graph, const Node& pointwise, const Node& depthwise) {
  return {graph.shape(depthwise.output), std::get<Convolution>(depthwise.op).window,
          graph.shape(pointwise.inputs[0])[1]};
}

/// A thread's instructions, and a multiprocessor's cycles. They are a least-squares fit to measured tiles on Hopper.
namespace fitted {
constexpr double kPerLine = 23, kPerSlice = 2.7, kPerItem = 76, kPerTap = 5.4, kPerThread = 85, kSqueezing = 320;
constexpr double kStartDelay = 860, kIssueDelay = 1.4, kLoadCycles = 0.038, kLargeGroupFactor = 1.2;
}  // namespace fitted

/// The input pixels that a tile's windows cover.
Index span_of(const Window& window, const Pair& size) {
  const auto spanned = [&](int i) { return (size[i] - 1) * window.stride[i] + window.size[i]; };
  return spanned(0) * spanned(1);
}

Index groups_of(const Layers& layers, const Pair& size) {
  return divide_up(layers.y[1], kChannels) * divide_up(layers.y[2], size[0]) * divide_up(layers.y[3], size[1]);
}

Index registers_for(const Layers& layers, Index lines) {
  return 32 + (lines + 2) * divide_up(layers.depth, kSliceDepth) * 4 + (layers.hidden_units > 0 ? 8 : 0);
}

Index register_limit(Index threads) {
  return std::min<Index>(224, kRegisterFile / threads);
}

/// None if it doesn't fit the device.
std::optional<Tile> tile_of(const Layers& layers, const Pair& size, Index threads, const Capabilities& device) {
  const Window& window = layers.window;
  const Index span = span_of(window, size), taps = window.size[0] * window.size[1];
  const Index slices = divide_up(layers.depth, kSliceDepth), lines = 2 * divide_up(span, threads / 2);
  const Index items = divide_up(size[0] * size[1], threads / 4);
  const Index groups = groups_of(layers, size);
  const bool squeezes = layers.hidden_units > 0;
  const Index shared_bytes = (span + taps) * kChannels * 4 + (squeezes ? threads * 16 : 0);
  const Index registers = registers_for(layers, lines);
  const bool has_threads =
      threads >= std::max(4 * taps, layers.hidden_units) && std::max(lines, items) <= kMostTileTurns;
  const bool fits = threads <= device.max_threads && shared_bytes <= device.max_shared_bytes &&
                    registers <= register_limit(threads) && can_add_up(groups, layers.hidden_units, device);
  if (!has_threads || !fits) return std::nullopt;

  using namespace fitted;
  const auto real = [](Index value) { return static_cast<double>(value); };
  const Index each = divide_up(layers.y[0] * groups, device.compute_units);
  const Index resident =
      std::min({each, kRegisterFile / (threads * registers), device.max_shared_bytes / shared_bytes});
  const double instructions = real(lines) * kPerLine + real((lines + 2) * slices) * kPerSlice + real(items) * kPerItem +
                              real((items * window.stride[1] + 1) * taps) * kPerTap + kPerThread +
                              (squeezes ? kSqueezing : 0);
  const double waiting = real(divide_up(each, resident)) * (kStartDelay + kIssueDelay * instructions);
  const double working = real(each) * (instructions * real(threads) / 128 + real(span * layers.depth) * kLoadCycles);
  return Tile{size, threads, groups, waiting + working * (threads > 256 ? kLargeGroupFactor : 1)};
}

/// Best first.
std::vector<Tile> tiles_for(const Layers& layers, const Capabilities& device) {
  const auto sides = [](Index extent) {
    std::vector<Index> found;
    for (const Index most : {2, 4, 7, 8, 14, 16, 28}) found.push_back(divide_up(extent, divide_up(extent, most)));
    found.erase(std::ranges::unique(found).begin(), found.end());
    return found;
  };
  std::vector<Tile> tiles;
  for (const Index height : sides(layers.y[2])) {
    for (const Index width : sides(layers.y[3])) {
      for (const Index threads : {64, 128, 256, 512}) {
        const bool is_turned = height > width && layers.y[2] <= layers.y[3];
        if (const auto tile = is_turned ? std::nullopt : tile_of(layers, {height, width}, threads, device))
          tiles.push_back(*tile);
      }
    }
  }
  std::ranges::stable_sort(tiles, {}, &Tile::cycles);
  tiles.resize(std::min(tiles.size(), kWorthMeasuring));
  return tiles;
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
  while (registers_for(layers, lines) > register_limit(threads) && lines > 0) lines -= 2;
  const Index spare_bytes = device.max_shared_bytes - threads * 16 * (device.emulates_quads ? 3 : 1);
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
  if (target.precision != Precision::Fp16 || !quads::take_halves(device) || convolution == nullptr ||
      !is_pointwise(graph, pointwise) || depthwise.inputs[0] != pointwise.output ||
      std::ranges::count(depthwise.epilogue.operands, pointwise.output) > 0 ||
      !can_share_kernel(graph, pointwise, depthwise, target)) {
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

bool add_expand_depthwise(Lowering& lowering, const Node& pointwise, const Node& depthwise, SqueezeExcite* squeezed) {
  const Capabilities& device = lowering.device();
  Layers layers = layers_of(lowering.graph(), pointwise, depthwise);
  layers.hidden_units = squeezed == nullptr ? 0 : hidden_units(lowering.graph(), *squeezed);
  const std::vector<Tile> tiles = tiles_for(layers, device);
  if (tiles.empty()) return add_expand_depthwise(lowering, pointwise, depthwise, nullptr);
  const Window& window = layers.window;
  Choice choice{format("expand {} depthwise {} {}x{} stride {} squeeze {}", layers.depth, to_string(layers.y),
                       window.size[0], window.size[1], window.stride[0], layers.hidden_units)};
  for (const Tile& tile : tiles)
    choice.variants.push_back(format("{}x{}/{}", tile.size[0], tile.size[1], tile.threads));
  const Tile& tile = tiles[choice.pick(lowering.target())];

  View x = lowering.view(pointwise.inputs[0]).permuted(kChannelsLast);
  if (x.storage != Storage::Fp16 || !x.has_vectors(3, 8)) x = copied(lowering, x, Storage::Fp16, row_major(4));
  const Index channels = layers.y[1];
  const View w = lowering.view(pointwise.inputs[1]).reshaped({channels, layers.depth}).value();
  const View taps = lowering.view(depthwise.inputs[1]).reshaped({channels, window.size[0], window.size[1]}).value();
  const Result result = lowering.result(depthwise, kChannelsLast).permuted(kChannelsLast);

  Launch launch(quads::kernel_name("expand_depthwise", device), tile.threads);
  set_window(launch, window, false, x, result.output());
  launch.set("CHANNELS", channels).set("DEPTH", layers.depth).set("TILE_H", tile.size[0]).set("TILE_W", tile.size[1]);
  launch.read("x", x).read("w", pack_matrix(lowering, w));
  launch.read("taps", pack_weights(lowering, taps.permuted({1, 2, 0}), Storage::Fp16, channels));
  launch.results(lowering.inner_result(pointwise).permuted(kChannelsLast), result).set("SQUEEZES", squeezed != nullptr);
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
