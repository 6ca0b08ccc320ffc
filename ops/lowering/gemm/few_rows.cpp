#include "ops/lowering/gemm/few_rows.h"

#include <algorithm>
#include <bit>

#include "core/base/arithmetic.h"
#include "core/base/format.h"

namespace runner {
namespace {

constexpr Index kMostRows = 4, kColumns = 4, kShortRun = 8, kMostFewRowThreads = 256;

struct Team {
  Index threads = 0;
  Index in_flight = 0;  ///< Runs for each thread and column.
  bool operator==(const Team&) const = default;
};

/// The weights in one load of shaders/gemm/product_few_rows_dot.comp, or 0 if that kernel doesn't suit the product.
Index integer_run(const Target& target, const Product& product) {
  const std::optional<PackedCodes>& codes = product.codes;
  if (!codes || !codes->has_vectors() || (codes->bits != 4 && codes->bits != 8)) return 0;
  const Index run = 128 / codes->bits;
  const Shape &x = product.x.shape, &y = product.result.output().shape;
  const bool is_plain = !product.gate && product.convolution.window == Window{} && x[3] == y[3] && x[4] == y[4];
  // Its 16-bit integers are finer than fp16, and coarser than fp32.
  const bool suits = target.device.integer_dot && target.precision != Precision::Fp32 && is_plain &&
                     product.x.has_vectors(5, 8) && codes->scale_block % run == 0 &&
                     product.channels() >= run * target.device.subgroup_size;
  return suits ? run : 0;
}

Dispatch integer_dispatch(const Target& target, const Product& product, Index run, Launch& launch) {
  const Capabilities& device = target.device;
  const Index runs = product.channels() / run, quads = divide_up(product.columns(), kColumns);
  const Index steps = divide_up(runs, std::min<Index>(kMostFewRowThreads, device.max_threads));
  const Index threads = round_up(divide_up(runs, steps), device.subgroup_size);
  // The more columns share a run of x, the less it costs, as long as every multiprocessor has subgroups enough.
  constexpr Index kBusyThreads = 1024, kMostQuads = 16;
  const Index most = std::min(kMostQuads, threads / product.rows());
  const Index likeliest = divide_up(product.groups() * quads * threads, kBusyThreads * device.compute_units);
  std::vector<Index> shares{std::min(likeliest, most)};
  for (Index share = 1; share <= most; share += 1 + share / 6) {
    if (share != shares.front()) shares.push_back(share);
  }
  Choice choice{target, format("few rows in integers {}x{}x{} {}-bit", product.rows(),
                               product.groups() * product.columns(), product.channels(), product.codes->bits)};
  for (const Index share : shares) choice.variants.push_back(format("{} columns", share * kColumns));
  const Index share = shares[choice.pick()];

  launch.set_threads(threads).set("SUBGROUPS", threads / device.subgroup_size).set("RUN", run).set("BAND", 1);
  launch.set("TILE_M", product.rows()).set("TILE_N", share * kColumns).set("TILE_K", threads * run);
  Dispatch dispatch = launch.in_groups(product.groups() * divide_up(quads, share));
  dispatch.kernel += "_dot";
  choice.record(dispatch);
  return dispatch;
}

}  // namespace

bool has_few_rows(const Lowering& lowering, const Product& product) {
  return product.rows() <= kMostRows && product.taps() == 1 && product.channels() >= kShortRun &&
         !holds_integers(product.x.storage) && lowering.constant_in(product.w.buffer) != nullptr &&
         lowering.device().subgroup_size >= kMostRows;
}

Dispatch few_rows_dispatch(const Target& target, const Product& product, Launch& launch) {
  const Capabilities& device = target.device;
  const std::optional<PackedCodes>& codes = product.codes;
  const Index groups = product.groups() * divide_up(product.columns(), kColumns);
  const bool is_wide = groups >= Index{8} * device.compute_units;
  if (const Index run = is_wide ? integer_run(target, product) : 0)
    return integer_dispatch(target, product, run, launch);
  const bool long_runs = is_wide && codes && codes->has_vectors() && codes->bits <= 4 && codes->scale_block % 16 == 0;
  const Index run = long_runs ? 2 * kShortRun : kShortRun, runs = divide_up(product.channels(), run);

  // Threads that each take many runs share the cost of adding up, but only a wide product has work to spare.
  const Index most = std::max<Index>(std::min<Index>(kMostFewRowThreads, device.max_threads), device.subgroup_size);
  const auto wanted = static_cast<Index>(std::bit_ceil(static_cast<std::size_t>(divide_up(runs, is_wide ? 4 : 1))));
  std::vector<Team> teams;
  Choice choice{target, format("few rows {}x{}x{} {}-bit", product.rows(), groups * kColumns, product.channels(),
                               codes ? codes->bits : 8 * bytes_per_element(product.w.storage))};
  const auto offer = [&](Index threads, Index in_flight) {
    const Team team{threads, std::min(in_flight, divide_up(runs, threads))};
    if (std::ranges::find(teams, team) != teams.end()) return;
    teams.push_back(team);
    choice.variants.push_back(format("{} threads x {}", team.threads, team.in_flight));
  };
  // A CPU's compiler is slow on long unrolled code.
  offer(std::clamp<Index>(wanted, device.subgroup_size, most), device.software ? 1 : 32 / run);
  for (Index threads = device.subgroup_size; threads <= most && threads < 2 * runs; threads *= 2) {
    for (const Index in_flight : {1, 2, 4}) offer(threads, in_flight);
  }
  const auto [threads, in_flight] = teams[choice.pick()];

  launch.set_threads(threads).set("SUBGROUPS", threads / device.subgroup_size).set("RUNS", in_flight).set("RUN", run);
  launch.set("TILE_M", product.rows()).set("TILE_N", kColumns).set("TILE_K", threads * in_flight * run);
  Dispatch dispatch = launch.set("BAND", 1).set("INTEGERS", false).in_groups(groups);
  choice.record(dispatch);
  return dispatch;
}

}  // namespace runner
