#include "ops/lowering/gemm/ranking.h"

#include <algorithm>
#include <limits>

#include "core/base/error.h"
#include "ops/lowering/gemm/occupancy.h"

namespace runner {
namespace {

/// Past this many, a memo starts afresh.
constexpr std::size_t kMostRememberedLayers = 256;

/// Of equal ones, the first.
const Tiling& cheapest(const std::vector<Tiling>& tilings, const ProductSize& size, const Capabilities& device) {
  if (tilings.empty()) fail(Fault::Internal, "no tiling suits the product");
  std::vector<double> cycles;
  cycles.reserve(tilings.size());
  for (const Tiling& tiling : tilings) cycles.push_back(estimate_cycles(tiling, size, device));
  return tilings[std::ranges::min_element(cycles) - cycles.begin()];
}

}  // namespace

/// What bounds a tiling's cycles from below, for any number of rows.
class CostFloor {
 public:
  CostFloor(const Tiling& tiling, const ProductSize& size, const Capabilities& device) {
    const auto cost = [&](Index each) {
      return std::visit([&](const auto& own) { return own.cost(size, device, each); }, tiling);
    };
    working_alone_ = cost(1).working;
    crowded_ = cost(kMaxElements);
  }

  /// Whether `estimate_cycles` must be above `cycles`. A workgroup works no faster than in the most company, and a
  /// norm is no less than one of a higher order.
  bool exceeds(double cycles, double each, double rows) const {
    constexpr double kRounding = 1.000001;
    const double limit = (cycles * kRounding - crowded_.fetching) / crowded_.crowding;
    const double working = each == 1 ? working_alone_ : each * crowded_.working, traffic = rows * crowded_.traffic;
    if (working > limit || crowded_.waiting > limit) return true;
    const double waiting = std::ceil(each / real(crowded_.resident)) * crowded_.waiting;
    const auto cube = [](double x) { return x * x * x; };
    return crowded_.overlap <= 3 ? cube(working) + cube(waiting) + cube(traffic) > cube(limit) : waiting > limit;
  }

 private:
  double working_alone_;
  GroupCost crowded_;
};

std::string TilingProblem::name() const {
  std::string text = format("{} {}x{}x{}x{} taps {} bytes {} {}{}{}", kernel_name, size.groups, size.rows, size.columns,
                            size.depth, size.taps, size.element_bytes, size.result_bytes,
                            size.gathers ? " gathered" : "", size.w_fragments ? " fragments" : "");
  if (size.normalises) text += " normalised";
  if (size.company > 1) text += format(" among {}", size.company);
  if (size.next_columns > 0) text += format(" then {}", size.next_columns);
  return text;
}

std::vector<Tiling> all_tilings(const TilingProblem& problem, const Capabilities& device) {
  if (problem.size.next_columns > 0) return pair_tilings(problem.size, device);
  if (problem.kernel == ProductKernel::Quads) return quad_tilings(problem.size, device);
  if (problem.kernel == ProductKernel::Matrix) return matrix_tilings(problem.size, device, problem.fragment);
  return plain_tilings(problem.kernel, problem.size, device);
}

std::string name_of(const Tiling& tiling) {
  return std::visit([](const auto& own) { return own.name(); }, tiling);
}

std::vector<Tiling> likeliest_tilings(const TilingProblem& problem, const Capabilities& device,
                                      const std::string& named) {
  const std::vector<Tiling> tilings = all_tilings(problem, device);
  std::vector<std::pair<double, const Tiling*>> ranked;
  ranked.reserve(tilings.size());
  for (const Tiling& tiling : tilings) ranked.emplace_back(estimate_cycles(tiling, problem.size, device), &tiling);
  const auto last = ranked.begin() + std::min<Index>(kWorthMeasuring, std::ssize(ranked));
  std::ranges::partial_sort(ranked, last);
  if (!named.empty()) {
    const auto is_named = [&](const auto& entry) { return name_of(*entry.second) == named; };
    if (const auto found = std::find_if(last, ranked.end(), is_named); found != ranked.end()) *(last - 1) = *found;
  }
  std::vector<Tiling> likeliest;
  for (auto entry = ranked.begin(); entry != last; ++entry) likeliest.push_back(*entry->second);
  return likeliest;
}

struct TilingMemo::Layer {
  /// Neighbours in `tilings` that cover the result alike.
  struct Run {
    TileShape tile;
    std::size_t end = 0;
  };

  Layer(const TilingProblem& problem, const Capabilities& device) : tilings(all_tilings(problem, device)) {
    tilings.shrink_to_fit();
    floors.reserve(tilings.size());
    for (const Tiling& tiling : tilings) {
      const TileShape& tile = shape_of(tiling);
      if (runs.empty() || runs.back().tile.m != tile.m || runs.back().tile.n != tile.n) runs.push_back({tile});
      floors.emplace_back(tiling, problem.size, device);
      runs.back().end = floors.size();
    }
  }

  const Tiling& best(const ProductSize& size, const Capabilities& device) {
    // The last winner is likely to be good, which rules out most others at once.
    std::pair least{std::numeric_limits<double>::infinity(), winner};
    if (size.rows >= shape_of(tilings[winner]).fewest_rows)
      least.first = estimate_cycles(tilings[winner], size, device);
    std::size_t first = 0;
    for (const auto& [tile, end] : runs) {
      const double each = real(tiles_for_a_unit(tile, size, device));
      for (std::size_t i = first; i < end && size.rows >= tile.fewest_rows; ++i) {
        if (floors[i].exceeds(least.first, each, real(size.rows))) continue;
        least = std::min(least, {estimate_cycles(tilings[i], size, device), i});
      }
      first = end;
    }
    winner = least.second;
    return tilings[winner];
  }

  std::vector<Tiling> tilings;
  std::vector<CostFloor> floors;
  std::vector<Run> runs;
  std::size_t winner = 0;
};

Tiling TilingMemo::best(const TilingProblem& problem, const Capabilities& device) {
  if (!problem.size.fixed_weights) return cheapest(all_tilings(problem, device), problem.size, device);
  TilingProblem any_rows = problem;
  any_rows.size.rows = kMaxElements;
  const std::scoped_lock lock(mutex_);
  if (layers_.size() == kMostRememberedLayers) layers_.clear();
  std::shared_ptr<Layer>& layer = layers_[any_rows.name()];
  if (!layer) layer = std::make_shared<Layer>(any_rows, device);
  return layer->best(problem.size, device);
}

Tiling TilingMemo::replaying(const TilingProblem& problem, const Capabilities& device) {
  if (problem.size.next_columns > 0) return replaying_pair_tiling(problem.size, device);
  TilingProblem typical = problem;
  ProductSize& size = typical.size;
  size.groups = size.company = 1;
  size.rows = 4096;
  size.result_bytes = 2;
  if (!size.fixed_weights) {
    size.columns = 32;
    size.depth = 128;
  }
  const std::string key = typical.name();
  const std::scoped_lock lock(mutex_);
  if (const auto found = replaying_.find(key); found != replaying_.end()) return found->second;
  if (replaying_.size() == kMostRememberedLayers) replaying_.clear();
  std::vector<Tiling> tilings = all_tilings(typical, device);
  std::erase_if(tilings, [&](const Tiling& tiling) {
    return !std::visit([&](const auto& own) { return own.can_replay(size, device); }, tiling);
  });
  return replaying_[key] = cheapest(tilings, size, device);
}

}  // namespace runner
