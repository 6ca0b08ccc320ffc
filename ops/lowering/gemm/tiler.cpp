#include "ops/lowering/gemm/tiler.h"

#include <algorithm>

#include "core/base/arithmetic.h"
#include "ops/lowering/gemm/occupancy.h"

namespace runner {
namespace {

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

GenericForm generic_product(const Tiling& own, const TilingProblem& problem, TilingMemo& memo,
                            const Capabilities& device) {
  const Index shares = shape_of(own).split_k;
  Launch launch({}, 1);
  const Index groups = set_tiling(launch, memo.replaying(problem, device), problem.size);
  launch.set("BAND", 1).set("SHARES", shares);
  launch.set("SHARE_RUN", shares == 1 ? 1 : std::visit([](const auto& each) { return each.share_run(); }, own));
  if (const auto* on_quads = std::get_if<QuadTiling>(&own))
    launch.set("HAD_TWO_QUADS", on_quads->row_lanes == 8 && shares == 1);
  return launch.as_generic(groups);
}

}  // namespace

Dispatch Tiler::tile(Launch& launch, const TilingProblem& problem, const Target& target) {
  Choice choice{target, problem.name()};
  TilingMemo unshared;
  TilingMemo& memo = target.tiling_memo ? *target.tiling_memo : unshared;
  std::vector<Tiling>& tilings = likeliest_[choice.problem];
  if (tilings.empty()) {
    // Tuning times a dispatch alone, which says nothing of how it does in company.
    const bool needs_only_best = problem.size.company > 1 || (target.sizes_vary && choice.measured.empty());
    tilings = needs_only_best ? std::vector{memo.best(problem, target.device)}
                              : likeliest_tilings(problem, target.device, choice.measured);
  }
  for (const Tiling& tiling : tilings) choice.variants.push_back(name_of(tiling));
  const Tiling& tiling = tilings[choice.pick()];
  Dispatch dispatch = launch.in_groups(set_tiling(launch, tiling, problem.size));
  if (target.sizes_vary) dispatch.generic = generic_product(tiling, problem, memo, target.device);
  choice.record(dispatch);
  return dispatch;
}

}  // namespace runner
