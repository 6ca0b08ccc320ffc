#pragma once

#include <optional>

#include "core/graph/primitives.h"
#include "ops/plan/target.h"

// How workgroups cover the two layers of shaders/blocks/expand_depthwise.comp.
namespace runner::expansion {

inline constexpr Index kChannels = 16, kSliceDepth = 32;
inline constexpr Index kMostTileTurns = 6;  ///< The pixels of a span, or of a tile, that one thread has a part of.
inline constexpr Index kPictureChannels = 4, kPatchPixelBytes = 2 * kPictureChannels;

struct Layers {
  Shape y;  ///< N,C,H,W.
  Window window;
  Index depth = 0;
  Index hidden_units = 0;         ///< Of a squeeze-excite block after them, or 0.
  std::optional<Window> picture;  ///< The first layer's window, if it reads a picture and is not 1x1.
  bool pools = false;             ///< The second layer is a max pool.

  /// As `Dispatch::problem`.
  std::string name() const;
};

struct Tile {
  Pair size;
  Index threads = 0;
  Index groups = 0;  ///< For each image.
  double cycles = 0;

  std::string name() const;
};

/// The input pixels that a tile's windows cover.
Index span_of(const Window& window, const Pair& size);
/// The picture's pixels under those. 0 if the first layer is 1x1.
Index patch_of(const Layers& layers, const Pair& size);
Index groups_of(const Layers& layers, const Pair& size);
Index registers_for(const Layers& layers, Index lines, Index patch_turns);
Index register_limit(Index threads, const Capabilities& device);

/// None if it doesn't fit the device.
std::optional<Tile> tile_of(const Layers& layers, const Pair& size, Index threads, const Capabilities& device);
/// All that fit, best first.
std::vector<Tile> tiles_for(const Layers& layers, const Capabilities& device);

}  // namespace runner::expansion
