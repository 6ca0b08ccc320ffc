#include "ops/lowering/blocks/expansion_tiles.h"

#include <algorithm>

#include "core/base/format.h"
#include "ops/lowering/blocks/squeeze_excite.h"
#include "ops/lowering/gemm/occupancy.h"
#include "ops/lowering/quads.h"

namespace runner::expansion {

std::string Layers::name() const {
  return format("expand {} depthwise {} {}x{} stride {} squeeze {}", depth, to_string(y), window.size[0],
                window.size[1], window.stride[0], hidden_units);
}

std::string Tile::name() const {
  return format("{}x{}/{}", size[0], size[1], threads);
}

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

Index register_limit(Index threads, const Capabilities& device) {
  constexpr Index kUncounted = 31;  // What the compiler needs beyond `registers_for`, at the most.
  return std::min(device.family.thread_registers - kUncounted, most_registers(threads, device));
}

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
  const bool fits = threads <= device.max_threads && shared_bytes <= quads::free_shared_bytes(device, threads) &&
                    registers <= register_limit(threads, device) && can_add_up(groups, layers.hidden_units, device);
  if (!has_threads || !fits) return std::nullopt;

  const CostProfile& costs = *device.costs;
  const Index each = divide_up(layers.y[0] * groups, device.compute_units);
  const Index resident =
      std::min({each, device.family.unit_registers / (threads * registers), device.max_shared_bytes / shared_bytes});
  const double instructions =
      real(lines) * costs.expand_per_line + real((lines + 2) * slices) * costs.expand_per_slice +
      real(items) * costs.expand_per_item + real((items * window.stride[1] + 1) * taps) * costs.expand_per_tap +
      costs.expand_per_thread + (squeezes ? costs.expand_squeezing : 0);
  const double waiting =
      real(divide_up(each, resident)) * (costs.expand_start_delay + costs.expand_issue_delay * instructions);
  const double working =
      real(each) * (instructions * real(threads) / 128 + real(span * layers.depth) * costs.expand_load_cycles);
  return Tile{size, threads, groups, waiting + working * (threads > 256 ? costs.expand_large_group_factor : 1)};
}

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
  return tiles;
}

}  // namespace runner::expansion
