#include "ops/lowering/blocks/expansion_tiles.h"

#include <algorithm>

#include "core/base/format.h"
#include "ops/lowering/blocks/squeeze_excite.h"
#include "ops/lowering/gemm/occupancy.h"
#include "ops/lowering/quads.h"

namespace runner::expansion {
namespace {

Pair spanned(const Window& window, const Pair& size) {
  return {(size[0] - 1) * window.stride[0] + window.size[0], (size[1] - 1) * window.stride[1] + window.size[1]};
}

}  // namespace

std::string Layers::name() const {
  const std::string first =
      picture ? format("picture {}x{} stride {}", picture->size[0], picture->size[1], picture->stride[0])
              : format("expand {}", depth);
  return format("{}{} depthwise {} {}x{} stride {} squeeze {}", pools ? "pooled " : "", first, to_string(y),
                window.size[0], window.size[1], window.stride[0], hidden_units);
}

std::string Tile::name() const {
  return format("{}x{}/{}", size[0], size[1], threads);
}

Index span_of(const Window& window, const Pair& size) {
  const auto [height, width] = spanned(window, size);
  return height * width;
}

Index patch_of(const Layers& layers, const Pair& size) {
  return layers.picture ? span_of(*layers.picture, spanned(layers.window, size)) : 0;
}

Index groups_of(const Layers& layers, const Pair& size) {
  return divide_up(layers.y[1], kChannels) * divide_up(layers.y[2], size[0]) * divide_up(layers.y[3], size[1]);
}

Index registers_for(const Layers& layers, Index lines, Index patch_turns) {
  const Index held_lines = 2 + (layers.picture ? 0 : lines);
  return 32 + (held_lines * divide_up(layers.depth, kSliceDepth) + patch_turns) * 4 + (layers.hidden_units > 0 ? 8 : 0);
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
  const Index patch = patch_of(layers, size), patch_turns = divide_up(patch, threads);
  const Index shared_bytes =
      (span + taps) * kChannels * 4 + std::max<Index>(patch, 1) * kPatchPixelBytes + (squeezes ? threads * 16 : 0);
  const Index declared_bytes = shared_bytes + (squeezes ? 0 : threads * 16);  // The limit counts what is unused too.
  const Index registers = registers_for(layers, lines, patch_turns);
  const bool has_threads =
      threads >= std::max(4 * taps, layers.hidden_units) && std::max(lines, items) <= kMostTileTurns;
  const bool fits = threads <= device.max_threads && declared_bytes <= quads::free_shared_bytes(device, threads) &&
                    registers <= register_limit(threads, device) && can_add_up(groups, layers.hidden_units, device);
  if (!has_threads || !fits) return std::nullopt;

  const CostProfile& costs = *device.costs;
  const Index each = divide_up(layers.y[0] * groups, device.compute_units);
  const Index resident =
      std::min({each, device.family.unit_registers / (threads * registers), device.max_shared_bytes / shared_bytes});
  // A picture's vectors come from shared memory, a pixel at a time.
  const Index loads = ((layers.picture ? 2 : 1) * lines + 2) * slices;
  const Index loaded = layers.picture ? patch * kPictureChannels : span * layers.depth;
  const double instructions = real(lines + patch_turns) * costs.expand_per_line + real(loads) * costs.expand_per_slice +
                              real(items) * costs.expand_per_item +
                              real((items * window.stride[1] + 1) * taps) * costs.expand_per_tap +
                              costs.expand_per_thread + (squeezes ? costs.expand_squeezing : 0);
  const double waiting =
      real(divide_up(each, resident)) * (costs.expand_start_delay + costs.expand_issue_delay * instructions);
  const double working = real(each) * (instructions * real(threads) / 128 + real(loaded) * costs.expand_load_cycles);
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
