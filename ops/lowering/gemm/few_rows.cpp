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

/// A workgroup of shaders/gemm/product_few_rows_dot.comp has at most these, and quads of columns for a team's rows.
constexpr Index kMostDotThreads = 512, kMostDotSubgroups = 64, kMostDotQuads = 4;

/// The threads that a team of that kernel may have, in whole subgroups. Each has a run of every row in shared memory.
Index largest_team(const Capabilities& device, Index rows, Index run) {
  constexpr Index kBytesForSumsAndPadding = 6144;
  const Index room = (device.max_shared_bytes - kBytesForSumsAndPadding) / (rows * (2 * run + 8));
  const Index threads = std::min({kMostFewRowThreads / rows, Index{device.max_threads}});
  return std::min(std::max<Index>(threads, device.subgroup_size), room) / device.subgroup_size * device.subgroup_size;
}

/// The weights in one load of that kernel, or 0 if it doesn't suit the product.
Index integer_run(const Target& target, const Product& product) {
  const std::optional<PackedCodes>& codes = product.codes;
  if (!codes || !codes->has_vectors() || (codes->bits != 4 && codes->bits != 8)) return 0;
  const Index run = 128 / codes->bits;
  const Shape &x = product.x.shape, &y = product.result.output().shape;
  const bool is_plain = product.convolution.window == Window{} && x[3] == y[3] && x[4] == y[4];
  // Its 16-bit integers are finer than fp16, and coarser than fp32.
  const bool suits = target.device.integer_dot && target.precision != Precision::Fp32 && is_plain &&
                     product.x.has_vectors(5, 8) && codes->scale_block % run == 0 &&
                     product.channels() >= run * target.device.subgroup_size &&
                     largest_team(target.device, product.rows(), run) > 0;
  return suits ? run : 0;
}

/// How a workgroup of that kernel is divided.
struct Teams {
  Index count = 0;
  Index quads = 0;  ///< Of columns, for each.
  bool operator==(const Teams&) const = default;
};

Dispatch integer_dispatch(const Target& target, const Product& product, Index run, Launch& launch) {
  const Capabilities& device = target.device;
  const Index rows = product.rows(), runs = product.channels() / run, quads = divide_up(product.columns(), kColumns);
  const Index steps = divide_up(runs, largest_team(device, rows, run));
  const Index team = round_up(divide_up(runs, steps), device.subgroup_size);
  const Index most_threads = std::min<Index>(device.max_threads, kMostDotSubgroups * device.subgroup_size);

  std::vector<Teams> ways;
  Choice choice{target, format("few rows in integers {}x{}x{} {}-bit", rows, product.groups() * product.columns(),
                               product.channels(), product.codes->bits)};
  const auto offer = [&](Index threads, Index share) {
    const Teams teams{std::max<Index>(std::min(threads, most_threads) / team, 1), share};
    if (std::ranges::find(ways, teams) != ways.end()) return;
    ways.push_back(teams);
    choice.variants.push_back(format("{} teams x {} columns", teams.count, teams.quads * kColumns));
  };
  // Teams share the cost of converting x, and few columns leave each thread few registers to hold.
  offer(std::min(4 * team, kMostDotThreads), 1);
  for (Index threads = kMostDotThreads / 4; threads <= kMostDotThreads; threads *= 2) {
    for (Index share = 1; share * rows <= kMostDotQuads; share *= 2) offer(threads, share);
  }
  const Teams teams = ways[choice.pick()];

  launch.set_threads(teams.count * team).set("SUBGROUPS", teams.count * team / device.subgroup_size);
  launch.set("TEAM", team).set("RUN", run).set("BAND", 1);
  launch.set("TILE_M", rows).set("TILE_N", teams.count * teams.quads * kColumns).set("TILE_K", team * run);
  Dispatch dispatch = launch.in_groups(product.groups() * divide_up(quads, teams.count * teams.quads));
  dispatch.kernel += "_dot";
  choice.record(dispatch);
  return dispatch;
}

}  // namespace

bool are_few_rows(const Capabilities& device, Index rows, Index channels) {
  return rows <= kMostRows && channels >= kShortRun && device.subgroup_size >= kMostRows;
}

bool has_few_rows(const Lowering& lowering, const Product& product) {
  return are_few_rows(lowering.device(), product.rows(), product.channels()) && product.taps() == 1 &&
         !holds_integers(product.x.storage) && lowering.constant_in(product.w.buffer) != nullptr &&
         (!product.norm || product.norm->factors);
}

Dispatch few_rows_dispatch(const Target& target, const Product& product, Launch& launch) {
  const Capabilities& device = target.device;
  if (const Index run = integer_run(target, product)) return integer_dispatch(target, product, run, launch);
  const std::optional<PackedCodes>& codes = product.codes;
  const Index groups = product.groups() * divide_up(product.columns(), kColumns);
  const bool is_wide = groups >= Index{8} * device.compute_units;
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
