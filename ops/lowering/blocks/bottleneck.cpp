// The kernel of shaders/blocks/bottleneck.comp.
#include "ops/lowering/blocks/bottleneck.h"

#include <algorithm>

#include "ops/lowering/blocks/chain.h"
#include "ops/lowering/blocks/expansion_tiles.h"
#include "ops/lowering/gemm/occupancy.h"
#include "ops/lowering/quads.h"
#include "ops/lowering/windows/window.h"

namespace runner {
namespace {

struct BottleneckSize {
  static constexpr Index kSubgroups = 4, kThreads = kSubgroups * quads::kLanes;

  BottleneckSize(const Graph& graph, const Node& first, const Node& reader)
      : y(graph.shape(reader.output)),
        window(std::get<Convolution>(reader.op).window),
        depth(graph.shape(first.inputs[0])[1]),
        channels(graph.shape(first.output)[1]),
        next_depth(window.size[0] * window.size[1] * channels) {
    if (fragments() > kSubgroups) tile = {3, 4};
  }

  /// Those of the first layer's results, in a tile's span.
  Index fragments() const {
    return divide_up(expansion::span_of(window, tile), quads::kFragment) * divide_up(channels, quads::kFragment);
  }
  Index groups() const {
    return y[0] * divide_up(y[1], kSubgroups * quads::kFragment) * divide_up(y[2], tile[0]) * divide_up(y[3], tile[1]);
  }
  Index loaded_bytes() const {
    return groups() * 2 * quads::kFragment * (fragments() * 2 * depth + kSubgroups * next_depth);
  }

  bool fits(const Capabilities& device) const {
    constexpr Index kOtherRegisters = 48;
    const Index vectors =
        4 * divide_up(depth, expansion::kSliceDepth) + 2 * divide_up(next_depth, expansion::kSliceDepth);
    return depth % 8 == 0 && channels % 8 == 0 && y[1] % 4 == 0 && fragments() <= kSubgroups &&
           kOtherRegisters + 4 * vectors <= most_registers(kThreads, device);
  }

  Shape y;
  Window window;
  Index depth, channels, next_depth;
  Pair tile{4, 4};
};

bool is_plain_reader(const Graph& graph, const Node& first, const Node& reader, const Target& target) {
  const auto* convolution = std::get_if<Convolution>(&reader.op);
  return convolution != nullptr && convolution->groups == 1 && !convolution->transposed &&
         is_compact(convolution->window) && reader.inputs.size() == 2 && reads_only_as_input(reader, first.output) &&
         can_share_kernel(graph, {&first, &reader}, 3, target);
}

}  // namespace

bool is_bottleneck(const Lowering& lowering, const Node& node) {
  const Graph& graph = lowering.graph();
  if (!quads::take_floats(lowering.target()) || !is_pointwise(graph, node) || lowering.uses().is_output[node.output] ||
      lowering.need(node.inputs[0]).storage != operand_storage(lowering.target()) ||
      !treats_pixels_alike(graph, node)) {
    return false;
  }
  Index bytes = 0;
  bool has_window = false;  // Otherwise the reader is likely to gain more at the head of a chain of its own.
  for (const int position : lowering.uses().readers(node.output)) {
    const Node& reader = graph.nodes[position];
    if (!is_plain_reader(graph, node, reader, lowering.target())) return false;
    const BottleneckSize size(graph, node, reader);
    if (!size.fits(lowering.device())) return false;
    bytes += size.loaded_bytes();
    has_window |= size.window.size != Pair{1, 1};
  }
  // Tiles overlap, and each reads the weights anew. Past this, that costs more than the dispatch that it saves.
  constexpr Index kMostBytesForAUnit = 160 << 10;
  return has_window && bytes <= kMostBytesForAUnit * lowering.device().compute_units;
}

void add_bottleneck(Lowering& lowering, const Node& first, const Node& reader) {
  const BottleneckSize size(lowering.graph(), first, reader);
  const Storage storage = operand_storage(lowering.target());
  const Result inner = lowering.inner_result(first).permuted(kChannelsLast);
  const Result result = lowering.result(reader, kChannelsLast).permuted(kChannelsLast);

  Launch launch(quads::kernel_name("bottleneck", storage, lowering.device()), BottleneckSize::kThreads);
  quads::set_backing(launch, lowering.device());
  set_window(launch, size.window, false, inner.output(), result.output());
  launch.set("DEPTH", size.depth).set("MIDDLE", size.channels).set("COLUMNS", size.y[1]);
  launch.set("TILE_H", size.tile[0]).set("TILE_W", size.tile[1]);
  launch.read("x", as_vectors(lowering, first.inputs[0])).read("w", packed_filters(lowering, first));
  launch.read("next", packed_windows(lowering, reader, size.channels)).results(inner, result);
  Dispatch dispatch = launch.hold("w_").hold("next_").hold_alignments().in_groups(size.groups());
  dispatch.flops = 2.0 * (real(element_count(inner.output().shape)) * real(size.depth) +
                          real(element_count(size.y)) * real(size.next_depth));
  lowering.add(std::move(dispatch));
}

}  // namespace runner
