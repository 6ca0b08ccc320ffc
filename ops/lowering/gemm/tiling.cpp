#include "ops/lowering/gemm/tiling.h"

#include <algorithm>

#include "core/base/arithmetic.h"
#include "core/base/format.h"
#include "ops/lowering/gemm/occupancy.h"

namespace runner {
namespace {

std::string name_of(const Tiling& tiling) {
  return std::visit([](const auto& own) { return own.name(); }, tiling);
}

std::vector<Tiling> all_tilings(ProductKernel kernel, const FragmentSize& fragment, const ProductSize& size,
                                const Capabilities& device) {
  if (size.next_columns > 0) return pair_tilings(size, device);
  if (kernel == ProductKernel::Quads) return quad_tilings(size, device);
  if (kernel == ProductKernel::Matrix) return matrix_tilings(size, device, fragment);
  return plain_tilings(kernel, size, device);
}

std::vector<Tiling> likeliest_tilings(const std::vector<Tiling>& tilings, const ProductSize& size, const Target& target,
                                      const std::string& problem) {
  std::vector<std::pair<double, const Tiling*>> ranked;
  ranked.reserve(tilings.size());
  for (const Tiling& tiling : tilings) ranked.emplace_back(estimate_cycles(tiling, size, target.device), &tiling);
  const auto last = ranked.begin() + std::min<Index>(kWorthMeasuring, std::ssize(ranked));
  std::ranges::partial_sort(ranked, last);
  // One that was asked for by name keeps a place, however unlikely.
  if (const auto tuned = target.tuned.find(problem); tuned != target.tuned.end()) {
    const auto is_named = [&](const auto& entry) { return name_of(*entry.second) == tuned->second; };
    if (const auto named = std::find_if(last, ranked.end(), is_named); named != ranked.end()) *(last - 1) = *named;
  }
  std::vector<Tiling> likeliest;
  for (auto entry = ranked.begin(); entry != last; ++entry) likeliest.push_back(*entry->second);
  return likeliest;
}

/// A wide tile reads mostly weights, so more of the workgroups that run together should share their columns.
Index band_height(const TileShape& tile, Index row_tiles, Index column_tiles) {
  constexpr Index kManyTiles = 16;
  if (row_tiles < kManyTiles || column_tiles < kManyTiles) return 1;
  return std::min(row_tiles, kManyTiles * std::max<Index>(tile.n / tile.m, 1));
}

/// Returns the workgroups that it takes.
Index set_tiling(Launch& launch, const Tiling& tiling, const ProductSize& size) {
  const TileShape& tile = shape_of(tiling);
  const Index row_tiles = divide_up(size.rows, tile.m), column_tiles = divide_up(size.columns, tile.n);
  launch.set_threads(tile.threads).set("TILE_M", tile.m).set("TILE_N", tile.n).set("TILE_K", tile.k);
  launch.set("SPLIT_K", tile.split_k).set("SHARED_VECTORS", tile.shared_vectors);
  launch.set("BAND", band_height(tile, row_tiles, column_tiles));
  std::visit([&](const auto& own) { own.set(launch); }, tiling);
  return size.groups * row_tiles * column_tiles;
}

}  // namespace

Dispatch Tiler::tile(Launch& launch, const std::string& kernel_name, ProductKernel kernel, const FragmentSize& fragment,
                     const ProductSize& size, const Target& target) {
  Choice choice{format("{} {}x{}x{}x{} taps {} bytes {} {}{}{}", kernel_name, size.groups, size.rows, size.columns,
                       size.depth, size.taps, size.element_bytes, size.result_bytes, size.gathers ? " gathered" : "",
                       size.w_fragments ? " fragments" : "")};
  if (size.next_columns > 0) choice.problem += format(" then {}", size.next_columns);
  std::vector<Tiling>& tilings = likeliest_[choice.problem];
  if (tilings.empty()) {
    tilings = likeliest_tilings(all_tilings(kernel, fragment, size, target.device), size, target, choice.problem);
  }
  for (const Tiling& tiling : tilings) choice.variants.push_back(name_of(tiling));
  Dispatch dispatch = launch.in_groups(set_tiling(launch, tilings[choice.pick(target)], size));
  choice.record(dispatch);
  return dispatch;
}

}  // namespace runner
