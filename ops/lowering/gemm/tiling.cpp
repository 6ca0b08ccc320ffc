#include "ops/lowering/gemm/tiling.h"

#include <algorithm>

#include "core/base/arithmetic.h"
#include "core/base/format.h"

namespace runner {
namespace {

std::vector<Tiling> all_tilings(ProductKernel kernel, const FragmentSize& fragment, const ProductSize& size,
                                const Capabilities& device) {
  if (size.next_columns > 0) return pair_tilings(size, device);
  if (kernel == ProductKernel::Quads) return quad_tilings(size, device);
  if (kernel == ProductKernel::Matrix) return matrix_tilings(size, device, fragment);
  return plain_tilings(kernel, size, device);
}

std::vector<Tiling> likeliest_tilings(ProductKernel kernel, const FragmentSize& fragment, const ProductSize& size,
                                      const Target& target, const std::string& problem) {
  std::vector<Tiling> tilings = all_tilings(kernel, fragment, size, target.device);
  std::ranges::stable_sort(tilings, {}, &Tiling::cycles);
  if (tilings.size() <= kWorthMeasuring) return tilings;
  // One that was asked for by name keeps a place, however unlikely.
  if (const auto tuned = target.tuned.find(problem); tuned != target.tuned.end()) {
    const auto named =
        std::ranges::find(tilings.begin() + kWorthMeasuring, tilings.end(), tuned->second, &Tiling::name);
    if (named != tilings.end()) tilings[kWorthMeasuring - 1] = *named;
  }
  tilings.resize(kWorthMeasuring);
  return tilings;
}

void set_tiling(Launch& launch, ProductKernel kernel, const FragmentSize& fragment, const Tiling& tiling) {
  launch.set_threads(tiling.threads).set("TILE_M", tiling.m).set("TILE_N", tiling.n).set("TILE_K", tiling.k);
  launch.set("SPLIT_K", tiling.split_k).set("SHARED_VECTORS", tiling.shared_vectors);
  if (kernel != ProductKernel::Matrix && kernel != ProductKernel::Quads) {
    launch.set("THREAD_ROWS", tiling.m / tiling.split_m).set("THREAD_QUADS", tiling.n / tiling.split_n / 4);
    launch.set("STAGED", tiling.slabs > 0).set("PREFETCH", tiling.prefetch).set("PASS_ROWS", tiling.pass_size);
    return;
  }
  launch.set("SPLIT_M", tiling.split_m).set("SPLIT_N", tiling.split_n);
  if (kernel == ProductKernel::Quads) {
    launch.set("PREFETCH", tiling.prefetch).set("STAGED", tiling.slabs > 0).set("PASS_ITEMS", tiling.pass_size);
    launch.set("W_STAGED", tiling.slabs > 0 && !tiling.direct_weights);
  } else {
    launch.set("FRAGMENT_M", fragment.m).set("FRAGMENT_N", fragment.n).set("FRAGMENT_K", fragment.k);
    launch.set("SLABS", tiling.slabs).set("PASS_FRAGMENTS", tiling.pass_size);
  }
}

/// A wide tile reads mostly weights, so more of the workgroups that run together should share their columns.
Index band_height(const Tiling& tiling, Index row_tiles, Index column_tiles) {
  constexpr Index kManyTiles = 16;
  if (row_tiles < kManyTiles || column_tiles < kManyTiles) return 1;
  return std::min(row_tiles, kManyTiles * std::max<Index>(tiling.n / tiling.m, 1));
}

}  // namespace

std::string Tiling::name() const {
  return format("{}x{}x{}/{}x{}x{}/{}{}{}", m, n, k, split_m, split_n, split_k, prefetch, slabs == 0 ? "d" : "",
                direct_weights ? "w" : "");
}

Dispatch Tiler::tile(Launch& launch, const std::string& kernel_name, ProductKernel kernel, const FragmentSize& fragment,
                     const ProductSize& size, const Target& target) {
  Choice choice{format("{} {}x{}x{}x{} taps {} bytes {} {}{}{}", kernel_name, size.groups, size.rows, size.columns,
                       size.depth, size.taps, size.element_bytes, size.result_bytes, size.gathers ? " gathered" : "",
                       size.w_fragments ? " fragments" : "")};
  if (size.next_columns > 0) choice.problem += format(" then {}", size.next_columns);
  std::vector<Tiling>& tilings = likeliest_[choice.problem];
  if (tilings.empty()) tilings = likeliest_tilings(kernel, fragment, size, target, choice.problem);
  for (const Tiling& tiling : tilings) choice.variants.push_back(tiling.name());
  const Tiling& tiling = tilings[choice.pick(target)];
  set_tiling(launch, kernel, fragment, tiling);

  const Index row_tiles = divide_up(size.rows, tiling.m);
  const Index column_tiles = divide_up(size.columns, tiling.n);
  launch.set("BAND", band_height(tiling, row_tiles, column_tiles));
  Dispatch dispatch = launch.in_groups(size.groups * row_tiles * column_tiles);
  choice.record(dispatch);
  return dispatch;
}

}  // namespace runner
