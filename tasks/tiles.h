#pragma once

#include "tasks/image/picture.h"
#include "tasks/mapping.h"

// A picture that is too large for a model, or for a device, runs as overlapping tiles of one size.
namespace runner {

inline constexpr Index kSmallestTile = 16;

/// Lengths are in the input's pixels.
struct TileGrid {
  Pair size{0, 0};
  std::array<std::vector<Index>, 2> starts;  ///< Of the rows of tiles, and of the columns.
  Zoom zoom;
  Index margin = 0;  ///< Of a tile's result, this much is dropped where it has a neighbour.
  Index blend = 0;   ///< Past that, it fades in over this much.
  bool is_exact = false;
};

struct TileLimits {
  std::optional<Index> side;  ///< If the caller has chosen.
  Index memory = 0, binding = 0;
};

/// A quick test, which needs no trace. A size or a fit that somebody asked for rules tiles out.
bool may_need_tiles(const Preprocessing& preprocessing, Pair picture, std::optional<Index> side);
/// Nothing if the picture can run whole.
std::optional<TileGrid> plan_tiles(const PictureMapping& mapping, Pair picture, const TileLimits& limits);
/// The result is upright, and has the picture's transparency.
Picture run_in_tiles(const Picture& picture, const TileGrid& grid, const std::function<Picture(Picture)>& run);

}  // namespace runner
