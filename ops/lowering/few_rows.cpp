#include "ops/lowering/few_rows.h"

#include <algorithm>
#include <bit>

#include "runtime/base/arithmetic.h"
#include "runtime/base/format.h"

namespace runner {
namespace {

constexpr Index kMostRows = 4, kColumns = 4, kRunLength = 8, kMostRuns = 4, kMostThreads = 256;

}  // namespace

bool has_few_rows(const Lowering& lowering, const Product& product) {
  return product.rows() <= kMostRows && product.taps() == 1 && product.channels() >= kRunLength &&
         !holds_integers(product.x.storage) && lowering.constant_in(product.w.buffer) != nullptr &&
         lowering.device().subgroup_size >= kMostRows;
}

Dispatch few_rows_dispatch(const Target& target, const Product& product, Launch& launch) {
  const Capabilities& device = target.device;
  const Index groups = product.groups() * divide_up(product.columns(), kColumns);
  const Index runs = divide_up(product.channels(), kRunLength);

  // Threads that each take several runs share the cost of adding up, but only a wide product has work to spare.
  const Index each = groups >= Index{8} * device.compute_units ? kMostRuns : 1;
  const Index most = std::max<Index>(std::min<Index>(kMostThreads, device.max_threads), device.subgroup_size);
  const auto wanted = static_cast<Index>(std::bit_ceil(static_cast<std::size_t>(divide_up(runs, each))));
  std::vector<Index> sizes{std::clamp<Index>(wanted, device.subgroup_size, most)};
  for (Index size = device.subgroup_size; size <= most && size < 2 * runs; size *= 2) {
    if (size != sizes.front()) sizes.push_back(size);
  }
  Choice choice{format("few rows {}x{}x{} {}-bit", product.rows(), groups * kColumns, product.channels(),
                       8 * bytes_per_element(product.w.storage))};
  for (const Index size : sizes) choice.variants.push_back(format("{} threads", size));
  const Index threads = sizes[choice.pick(target)];

  const Index in_flight = std::min(divide_up(runs, threads), device.software ? 1 : kMostRuns);
  launch.set_threads(threads)
      .set("SUBGROUPS", threads / device.subgroup_size)
      .set("RUNS", in_flight)
      .set("INTEGERS", false);
  launch.set("TILE_M", product.rows())
      .set("TILE_N", kColumns)
      .set("TILE_K", threads * in_flight * kRunLength)
      .set("BAND", 1);
  Dispatch dispatch = launch.in_groups(groups);
  choice.record(dispatch);
  return dispatch;
}

}  // namespace runner
