#include "tasks/tiles.h"

#include <algorithm>
#include <cmath>

#include "core/base/arithmetic.h"
#include "tasks/heads/heads.h"

namespace runner {
namespace {

/// Tiles of this much fill a large GPU, so more memory would only save some overlap.
constexpr double kAmpleTileBytes = 768 << 20;
/// The rest is for the weights, and for what the estimate misses.
constexpr double kShareOfMemory = 0.6;
/// For tiles that can't see as far as the model does. Most of a pixel's influence is still this near.
constexpr Index kLargestOverlap = 64;

/// The most pixels in a tile of a model that takes any size.
double tile_area(const PictureMapping& mapping, const TileLimits& limits) {
  if (limits.side) return std::pow(*limits.side, 2);
  const double most = std::min(kShareOfMemory * limits.memory / mapping.peak_bytes,
                               std::min<double>(limits.binding, kMaxElements) / mapping.largest_bytes);
  // Tiles that change the result are a last resort. Others need only be large beside their overlap.
  if (!mapping.reach) return most;
  return std::min(most, std::max(kAmpleTileBytes / mapping.peak_bytes, std::pow(8 * *mapping.reach, 2)));
}

/// The least side that covers an extent in as few tiles as `longest` does. It differs from the extent by whole periods,
/// so that the last tile both starts on a period and ends where the picture does.
Index even_side(Index extent, Index longest, Index overlap, Index period) {
  if (extent <= longest) return extent;
  const Index count = divide_up(extent - overlap, std::max(period, (longest - overlap) / period * period));
  const Index side = overlap + round_up(divide_up(extent - overlap, std::max<Index>(count, 1)), period);
  return std::min(extent, extent - (extent - side) / period * period);
}

std::vector<Index> starts_along(Index extent, Index side, Index overlap, Index period) {
  const Index step = std::max<Index>((side - overlap) / period, 1) * period;
  const Index last = round_up(std::max<Index>(extent - side, 0), period);
  std::vector<Index> starts;
  for (Index start = 0; start < last; start += step) starts.push_back(start);
  starts.push_back(last);
  return starts;
}

/// What a tile's result gives to the whole along one axis, in the result's pixels.
struct Share {
  Share(const TileGrid& grid, int axis, std::size_t place, Index whole)
      : offset(grid.starts[axis][place] * grid.zoom.factor), blend(place > 0 ? grid.blend * grid.zoom.factor : 0) {
    // The model has dropped half of its trim at either end already.
    const Index margin = std::max<Index>(grid.margin * grid.zoom.factor - grid.zoom.trim / 2, 0);
    const bool is_last = place + 1 == grid.starts[axis].size();
    first = place > 0 ? margin : 0;
    end = std::min(grid.zoom.of(grid.size[axis]) - (is_last ? 0 : margin), whole - offset);
  }
  float weight(Index at) const { return at >= first + blend ? 1 : (at - first + 0.5F) / blend; }

  Index offset, blend, first = 0, end = 0;
};

void paste(const Picture& tile, const Share& rows, const Share& columns, Picture& whole) {
  const Index channels = tile.channels;
  for (Index y = rows.first; y < rows.end; ++y) {
    const std::uint8_t* from = &tile.pixels[y * tile.width * channels];
    std::uint8_t* to = &whole.pixels[((rows.offset + y) * whole.width + columns.offset) * channels];
    const Index opaque = rows.weight(y) < 1 ? columns.end : std::min(columns.first + columns.blend, columns.end);
    for (Index i = columns.first * channels; i < opaque * channels; ++i)
      to[i] = static_cast<std::uint8_t>(
          std::lround(std::lerp(to[i], from[i], rows.weight(y) * columns.weight(i / channels))));
    std::copy(from + opaque * channels, from + columns.end * channels, to + opaque * channels);
  }
}

}  // namespace

bool may_need_tiles(const Preprocessing& preprocessing, Pair picture, std::optional<Index> side) {
  constexpr Index kAlwaysFits = 256 * 256;
  if (preprocessing.fit == Preprocessing::Fit::None)
    return preprocessing.size == Pair{-1, -1} && (side || picture[0] * picture[1] > kAlwaysFits);
  const bool only_stretches = preprocessing.guessed || preprocessing.fit == Preprocessing::Fit::Stretch;
  return preprocessing.size_is_default && only_stretches && std::ranges::min(preprocessing.size) >= kSmallestTile &&
         picture != preprocessing.size;
}

std::optional<TileGrid> plan_tiles(const PictureMapping& mapping, Pair picture, const TileLimits& limits) {
  const Pair padded{round_up(picture[0], mapping.multiple), round_up(picture[1], mapping.multiple)};
  Pair longest = mapping.fixed_size.value_or(Pair{});
  if (!mapping.fixed_size) {
    const double area = tile_area(mapping, limits);
    if (limits.side ? std::ranges::max(picture) <= *limits.side : padded[0] * padded[1] <= area) return std::nullopt;
    longest.fill(std::max(static_cast<Index>(std::sqrt(area)), kSmallestTile));
  }

  TileGrid grid{.size = longest, .zoom = mapping.zoom};
  const Index shorter = std::ranges::min(longest), trimmed = divide_up(mapping.zoom.trim, 2 * mapping.zoom.factor);
  // Up to three quarters of a side may go to overlap, for the sake of the same result.
  grid.is_exact = mapping.reach && 2 * *mapping.reach + mapping.period <= shorter * 3 / 4;
  if (grid.is_exact) {
    grid.margin = std::max(*mapping.reach, trimmed);
  } else {
    const Index overlap = std::min(kLargestOverlap, shorter / 3);
    grid.margin = std::max(overlap / 4, trimmed);
    grid.blend = overlap / 2;
  }
  const Index overlap = 2 * grid.margin + grid.blend, period = grid.is_exact ? mapping.period : mapping.multiple;
  for (const int axis : {0, 1}) {
    if (!mapping.fixed_size) grid.size[axis] = even_side(padded[axis], longest[axis], overlap, period);
    grid.starts[axis] = starts_along(padded[axis], grid.size[axis], overlap, period);
  }
  grid.is_exact |= grid.starts[0].size() * grid.starts[1].size() == 1;
  return grid;
}

Picture run_in_tiles(const Picture& picture, const TileGrid& grid, const std::function<Picture(Picture)>& run) {
  const std::optional<Picture> turned = picture.orientation == 1 ? std::nullopt : std::optional(upright(picture));
  const Picture& source = turned ? *turned : picture;
  const Index height = grid.zoom.of(source.height), width = grid.zoom.of(source.width);
  check_picture_size(width, height);
  Picture whole;
  Pair covered{0, 0};
  for (std::size_t row = 0; row < grid.starts[0].size(); ++row) {
    for (std::size_t column = 0; column < grid.starts[1].size(); ++column) {
      const Picture tile = run(cut_out(source, {grid.starts[0][row], grid.starts[1][column]}, grid.size));
      if (whole.pixels.empty()) whole = Picture::blank(width, height, tile.channels);
      Share rows(grid, 0, row, height), columns(grid, 1, column, width);
      // A model may round an odd side down.
      rows.end = std::min<Index>(rows.end, tile.height);
      columns.end = std::min<Index>(columns.end, tile.width);
      paste(tile, rows, columns, whole);
      covered = {rows.offset + rows.end, columns.offset + columns.end};
    }
  }
  if (covered != Pair{height, width}) whole = cut_out(whole, {0, 0}, covered);
  const auto inset = static_cast<float>(grid.zoom.trim) / (2 * grid.zoom.factor);
  copy_transparency(source, {inset, inset, source.width - inset, source.height - inset}, whole);
  return whole;
}

}  // namespace runner
