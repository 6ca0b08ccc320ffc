#include "ops/lowering/blocks/expand_depthwise.h"

#include <algorithm>
#include <ranges>

#include "core/base/arithmetic.h"
#include "ops/lowering/blocks/chain.h"
#include "ops/lowering/blocks/expansion_tiles.h"
#include "ops/lowering/quads.h"
#include "ops/lowering/windows/window.h"
#include "ops/passes/formula.h"

namespace runner {
namespace {

using namespace expansion;

bool reads_picture(const Graph& graph, const Node& node) {
  const auto* convolution = std::get_if<Convolution>(&node.op);
  if (convolution == nullptr || convolution->groups != 1 || convolution->transposed) return false;
  return node.inputs.size() == 2 && graph.dtype(node.inputs[0]) == DType::Float32 &&
         graph.shape(node.inputs[0])[1] <= kPictureChannels && is_compact(convolution->window);
}

Layers layers_of(const Graph& graph, const Node& first, const Node& last) {
  const auto* pool = std::get_if<Pool>(&last.op);
  Layers layers{graph.shape(last.output), pool != nullptr ? pool->window : std::get<Convolution>(last.op).window,
                graph.shape(first.inputs[0])[1]};
  layers.pools = pool != nullptr;
  if (reads_picture(graph, first)) {
    layers.picture = std::get<Convolution>(first.op).window;
    layers.depth = round_up(layers.picture->size[0] * layers.picture->size[1] * kPictureChannels, 8);
  }
  return layers;
}

/// Whether the tiles cover all of the first layer's result, each pixel once.
bool can_keep_expansion(const Layers& layers, const Shape& expanded) {
  const Window& window = layers.window;
  const auto covers = [&](int i) {
    return window.stride[i] == 1 && window.pad[i] >= 0 && window.pad[i] < window.size[i];
  };
  return covers(0) && covers(1) && expanded == layers.y;
}

/// Where the first layer's result is kept, and what is done to it on the way.
Result kept_result(Lowering& lowering, const Expansion& expansion) {
  if (expansion.finish == nullptr) return {{lowering.place(expansion.first->output, kChannelsLast)}};
  const Node& finish = *expansion.finish;
  const Formula own{{{.op = ScalarOp::Input}}, {kOwnResult}};
  const Formula formula = substitute(formula_of(finish), expansion.first->output, own, kMaxEpilogueOperands).value();
  Result result{{lowering.place(finish.output, kChannelsLast)}, formula.expression};
  for (const ValueId operand : std::span(formula.inputs).subspan(1)) {
    result.views.push_back(lowering.view(operand).broadcast(result.output().shape));
  }
  return result;
}

/// Binds x and w.
void bind_first_layer(Lowering& lowering, const Node& first, const Layers& layers, const Tile& tile, Launch& launch) {
  if (!layers.picture) {
    launch.read("x", as_vectors(lowering, first.inputs[0])).read("w", packed_filters(lowering, first));
    return;
  }
  const View x = lowering.view(first.inputs[0]).permuted(kChannelsLast);
  launch.read("x", x).read("w", packed_windows(lowering, first, kPictureChannels));
  launch.set("PICTURE_CHANNELS", x.shape[3]).set_each("PICTURE_SIDE", Pair{x.shape[1], x.shape[2]});
  launch.set_each("FIRST_KERNEL", layers.picture->size).set_each("FIRST_STRIDE", layers.picture->stride);
  launch.set_each("FIRST_PAD", layers.picture->pad).set("PATCH_ROOM", patch_of(layers, tile.size));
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
  if (layers.picture) launch.set("PATCH_ROOM", patch_of(layers, tile.size));
  return launch.as_generic(layers.y[0] * groups_of(layers, tile.size));
}

/// A squeeze sums by tile and by thread, so both stay as they are, within a workgroup that has room for any.
GenericForm generic_squeezing_expansion(const Layers& layers, const Tile& own, const Capabilities& device) {
  Index threads = std::max<Index>(own.threads, std::min(256, device.max_threads));
  // The part of a picture that goes with each pixel of the span, if the tile is not much longer than it is wide.
  const Index patch_share = layers.picture ? (layers.picture->stride[0] + 1) * (layers.picture->stride[1] + 1) : 0;
  Index lines = kMostTileTurns;
  while (registers_for(layers, lines, divide_up(lines * patch_share, 4)) > register_limit(threads, device) && lines > 0)
    lines -= 2;
  const Index tap_bytes = layers.window.size[0] * layers.window.size[1] * kChannels * 4;
  const Index spare_bytes = quads::free_shared_bytes(device, threads) - threads * 16 - tap_bytes - kPatchPixelBytes;
  Index span = std::min(lines * threads / 4, spare_bytes / (kChannels * 4 + patch_share * kPatchPixelBytes));
  Index patch = span * patch_share;
  if (span < span_of(layers.window, own.size) || patch < patch_of(layers, own.size)) {
    threads = own.threads;
    span = span_of(layers.window, own.size);
    patch = patch_of(layers, own.size);
  }
  Launch launch({}, threads);
  launch.set("ADDERS", own.threads).set("MOST_SPAN_PIXELS", span).set("MOST_TILE_PIXELS", kMostTileTurns * threads / 4);
  if (layers.picture) launch.set("PATCH_ROOM", patch);
  return launch.as_generic(layers.y[0] * own.groups);
}

}  // namespace

bool can_expand_in_depthwise(const Graph& graph, const Expansion& expansion, const Node& last, const Target& target) {
  const Node& first = *expansion.first;
  if (!quads::take_floats(target) || !(is_plain_depthwise(graph, last) || is_plain_max_pool(graph, last)) ||
      !(is_pointwise(graph, first) || reads_picture(graph, first)) || !reads_only_as_input(last, first.output) ||
      !(expansion.finish == nullptr ? can_share_kernel(graph, {&first, &last}, 5, target)
                                    : can_share_kernel(graph, {&first, expansion.finish, &last}, 5, target))) {
    return false;
  }
  const Layers layers = layers_of(graph, first, last);
  constexpr Index kLargestSide = 7;
  if (layers.y[1] % 4 != 0 || layers.depth % 8 != 0 || std::ranges::max(layers.window.stride) > 2 ||
      std::ranges::max(layers.window.size) > kLargestSide ||
      (expansion.is_kept && !can_keep_expansion(layers, graph.shape(first.output)))) {
    return false;
  }
  // Tiles overlap, so the fused kernel does more work. Past this, that costs more than the dispatch that it saves.
  constexpr double kMostCycles = 12000;
  const std::vector<Tile> tiles = tiles_for(layers, target.device);
  return !tiles.empty() && tiles.front().cycles <= kMostCycles;
}

bool add_expand_depthwise(Lowering& lowering, const Expansion& expansion, const Node& last, SqueezeExcite* squeezed) {
  const Node& first = *expansion.first;
  const Capabilities& device = lowering.device();
  Layers layers = layers_of(lowering.graph(), first, last);
  layers.hidden_units = squeezed == nullptr ? 0 : hidden_units(lowering.graph(), *squeezed);
  const std::vector<Tile> tiles = tiles_for(layers, device);
  if (tiles.empty()) return add_expand_depthwise(lowering, expansion, last, nullptr);
  const Window& window = layers.window;
  Choice choice{lowering.target(), layers.name()};
  for (const Tile& tile : tiles | std::views::take(kWorthMeasuring)) choice.variants.push_back(tile.name());
  const Tile& tile = tiles[choice.pick()];

  const Storage storage = operand_storage(lowering.target());
  const Result inner = lowering.inner_result(first).permuted(kChannelsLast);
  const Result result = lowering.result(last, kChannelsLast).permuted(kChannelsLast);

  Launch launch(quads::kernel_name("expand_depthwise", storage, device), tile.threads);
  quads::set_backing(launch, device);
  set_window(launch, window, false, inner.output(), result.output());
  launch.set("DEPTH", layers.depth).set("TILE_H", tile.size[0]).set("TILE_W", tile.size[1]);
  bind_first_layer(lowering, first, layers, tile, launch);
  if (!layers.pools) launch.read("taps", packed_taps(lowering, last));
  const Result kept = expansion.is_kept ? kept_result(lowering, expansion).permuted(kChannelsLast) : Result{{View{}}};
  bind_three_results(launch, inner, kept, result);
  launch.set("POOLS", layers.pools).set("SQUEEZES", squeezed != nullptr).set("KEEPS", expansion.is_kept);
  if (expansion.is_kept) launch.bind("kept", kept.output(), Access::Write);
  if (squeezed != nullptr) bind_squeeze(lowering, *squeezed, tile.groups, launch);
  Dispatch dispatch =
      launch.hold("CHANNELS").hold("w_").hold("taps_").hold_alignments().in_groups(layers.y[0] * tile.groups);
  if (lowering.target().sizes_vary) {
    dispatch.generic = (squeezed == nullptr ? generic_expansion : generic_squeezing_expansion)(layers, tile, device);
  }
  dispatch.flops = 2.0 * static_cast<double>(element_count(inner.output().shape) * layers.depth +
                                             element_count(layers.y) * window.size[0] * window.size[1]);
  choice.record(dispatch);
  // An overflow is mended by running the named layer in fp32, and only a product leaves its chain for that.
  if (layers.pools) lowering.start(first);
  lowering.add(std::move(dispatch));
  return squeezed != nullptr;
}

}  // namespace runner
