// Fits the cost models' constants to measured tilings, and prints them as ops/profiles/hopper.inc holds them.
//
//   runner_fit MEASUREMENTS.tsv
//
// costs.py writes that file. A line is: multiprocessors, a problem, its share of a network's time, and then
// VARIANT=MICROSECONDS for each that was timed. What is minimised is mainly regret: how much slower a problem's
// first-ranked tiling is than its fastest. The misfit of the times counts too, so that the constants still hold for
// shapes unlike those that were measured.
#include <algorithm>
#include <cmath>
#include <fstream>
#include <functional>
#include <iostream>
#include <regex>

#include "core/base/error.h"
#include "core/base/text.h"
#include "ops/lowering/blocks/expansion_tiles.h"
#include "ops/lowering/gemm/occupancy.h"
#include "ops/lowering/gemm/ranking.h"
#include "ops/lowering/windows/patch_tiling.h"

namespace runner {
namespace {

constexpr std::pair<std::string_view, double CostProfile::*> kConstants[] = {
#define COST(name, value) {#name, &CostProfile::name},
#include "ops/profiles/hopper.inc"
#undef COST
};

/// Tilings whose costs are within about this fraction count as equally likely to come first.
constexpr double kSoftness = 0.02;
/// The regret that it is worth to keep a constant from moving by a factor of e.
constexpr double kInertia = 2e-3;
/// The regret that a misfit is worth.
constexpr double kMisfitWeight = 1.0 / 3;
/// What timing a dispatch adds, whatever it does.
constexpr double kEmptyMicroseconds = 3;
/// A problem weighs this, plus its share of a network's time.
constexpr double kLeastWeight = 0.02;
constexpr Index kUnmeasuredRivals = 12;
/// A smaller gain doesn't carry over to whole networks, so the constants stay as they are.
constexpr double kLeastGain = 0.0075;

struct Candidate {
  std::string name;
  std::function<double(const Capabilities&)> cycles;
  double microseconds = 0, regret = 0;
};

struct Problem {
  std::string model;  ///< What its constants' names start with. Empty if no model ranks it.
  Capabilities device;
  double weight = 0;
  std::vector<Candidate> measured, unmeasured;
};

/// The whole numbers in a text.
std::vector<Index> numbers_in(const std::string& text) {
  static const std::regex kNumber("[0-9]+");
  std::vector<Index> numbers;
  for (std::sregex_iterator match(text.begin(), text.end(), kNumber), end; match != end; ++match)
    numbers.push_back(std::stoll(match->str()));
  return numbers;
}

/// Reads a name back into the tilings that it poses.
void pose(Problem& problem, const std::string& name) {
  const std::string kernel = name.substr(0, name.find(' '));
  const std::vector<Index> n = numbers_in(name.substr(kernel.size()));
  const auto says = [&](std::string_view word) { return name.find(word) != std::string::npos; };
  static const std::map<std::string, std::pair<std::string, ProductKernel>> kProducts{
      {"product_half_quads_matrix", {"quad", ProductKernel::Quads}},
      {"product_int8_quads_matrix", {"quad", ProductKernel::Quads}},
      {"product_pair_matrix", {"quad", ProductKernel::Quads}},
      {"product_half_matrix", {"matrix", ProductKernel::Matrix}},
      {"product_half", {"plain", ProductKernel::Halves}},
      {"product", {"plain", ProductKernel::Words}}};
  if (const auto product = kProducts.find(kernel); product != kProducts.end()) {
    problem.model = product->second.first;
    ProductSize size{n[0], n[1], n[2], n[3], n[5], says("gathered"), n[4], n[6], says("fragments")};
    size.next_columns = says("then") ? n[7] : 0;
    size.normalises = says("normalised");
    for (const Tiling& tiling : all_tilings({kernel, product->second.second, {16, 16, 16}, size}, problem.device)) {
      problem.unmeasured.push_back(
          {name_of(tiling), [=](const Capabilities& on) { return estimate_cycles(tiling, size, on); }});
    }
  } else if (kernel == "patches") {
    problem.model = "patch";
    const PatchProblem layer{{{n[5], n[6]}, {n[7], n[8]}, {n[9], n[10]}}, n[0], n[1], n[2], n[3], n[4]};
    for (const PatchTiling& tiling : patch_tilings(layer, problem.device)) {
      problem.unmeasured.push_back(
          {tiling.name(), [=](const Capabilities& on) { return estimate_cycles(tiling, layer, on); }});
    }
  } else if (kernel == "expand") {
    problem.model = "expand";
    const expansion::Layers layers{{n[1], n[2], n[3], n[4]}, {{n[5], n[6]}, {n[7], n[7]}}, n[0], n[8]};
    for (const expansion::Tile& tile : expansion::tiles_for(layers, problem.device)) {
      problem.unmeasured.push_back(
          {tile.name(), [=](const Capabilities& on) {
             return expansion::tile_of(layers, tile.size, tile.threads, on).value_or(tile).cycles;
           }});
    }
  }
}

Problem read_problem(const std::string& line) {
  const std::vector<std::string_view> fields = split(line, '\t');
  require(fields.size() > 3, "a line has no measurement");
  Problem problem{.device = {.half_quads = Quads::Native,
                             .subgroup_size = 32,
                             .compute_units = std::stoi(std::string(fields[0])),
                             .max_threads = 1024,
                             .max_shared_bytes = 49152,
                             .family = *family_named("nvidia")}};
  pose(problem, std::string(fields[1]));
  problem.weight = kLeastWeight + parse_number(fields[2]).value_or(NAN);
  for (const std::string_view field : std::span(fields).subspan(3)) {
    const std::vector<std::string_view> parts = split(field, '=');
    const auto found = std::ranges::find(problem.unmeasured, parts.front(), &Candidate::name);
    if (found == problem.unmeasured.end()) continue;
    found->microseconds = parse_number(parts.back()).value_or(NAN);
    problem.measured.push_back(std::move(*found));
    problem.unmeasured.erase(found);
  }
  if (problem.measured.size() < 2) return {};
  std::ranges::sort(problem.measured, {}, &Candidate::microseconds);
  const double fastest = problem.measured.front().microseconds;
  for (Candidate& candidate : problem.measured) candidate.regret = candidate.microseconds / fastest - 1;
  // So that the fit gains nothing by ranking first what nobody has timed.
  for (Candidate& candidate : problem.unmeasured)
    candidate.regret = problem.measured[problem.measured.size() * 3 / 4].regret;
  return problem;
}

class Fit {
 public:
  Fit(std::vector<Problem> problems, CostProfile& costs) : problems_(std::move(problems)), costs_(costs) {
    for (Problem& problem : problems_) problem.device.costs = &costs;
    first_scale_ = scale();
  }

  void run(const std::string& model) {
    constexpr int kRounds = 14;
    find_rivals();
    const CostProfile earlier = costs_;
    const double before = regret(kSoftness / 100);
    for (int round = 0; round < kRounds; ++round) {
      for (const auto& [name, member] : kConstants) {
        // `CostFloor` rules out tilings quickly only while the norms keep their orders.
        if (name.starts_with(model + '_') && !name.ends_with("_overlap"))
          improve(costs_.*member, 1 + 0.5 * std::pow(0.8, round));
      }
      find_rivals();
    }
    const double after = regret(kSoftness / 100);
    if (before - after < kLeastGain) costs_ = earlier;
    std::cerr << format("{}: {} problems, mean regret {:.1f}%, and {:.1f}% once fitted{}\n", model, problems_.size(),
                        100 * before, 100 * after, before - after < kLeastGain ? ", so it is unchanged" : "");
  }

 private:
  /// Brings to the front the unmeasured tilings that now rank best.
  void find_rivals() {
    for (Problem& problem : problems_) {
      std::vector<Candidate>& all = problem.unmeasured;
      std::ranges::partial_sort(all, all.begin() + std::min(kUnmeasuredRivals, std::ssize(all)), {},
                                [&](const Candidate& candidate) { return candidate.cycles(problem.device); });
    }
  }

  double regret(double softness) const {
    double total = 0, weights = 0;
    for (const Problem& problem : problems_) {
      std::vector<std::pair<double, double>> ranked;
      const std::span rivals(problem.unmeasured.data(), std::min(kUnmeasuredRivals, std::ssize(problem.unmeasured)));
      for (const std::span<const Candidate> some : {std::span(problem.measured), rivals}) {
        for (const Candidate& candidate : some) ranked.emplace_back(candidate.cycles(problem.device), candidate.regret);
      }
      const double least = std::ranges::min(ranked).first;
      double odds = 0, sum = 0;
      for (const auto& [cycles, loss] : ranked) {
        const double chance = std::pow(least / cycles, 1 / softness);
        odds += chance;
        sum += chance * loss;
      }
      total += problem.weight * sum / odds;
      weights += problem.weight;
    }
    return total / weights;
  }

  /// The mean relative error of the times, once each problem's cycles are scaled to suit it.
  double misfit() const {
    double total = 0;
    for (const Problem& problem : problems_) {
      std::vector<double> cycles;
      double all_cycles = 0, all_microseconds = 0, error = 0;
      for (const Candidate& candidate : problem.measured) {
        all_cycles += cycles.emplace_back(candidate.cycles(problem.device));
        all_microseconds += std::max(candidate.microseconds - kEmptyMicroseconds, 0.0);
      }
      for (std::size_t i = 0; i < cycles.size(); ++i) {
        const double predicted = kEmptyMicroseconds + cycles[i] * all_microseconds / all_cycles;
        error += std::abs(std::log(predicted / problem.measured[i].microseconds));
      }
      total += error / static_cast<double>(cycles.size());
    }
    return total / static_cast<double>(problems_.size());
  }

  /// An order is the same at any scale, but some rules compare cycles with a fixed number.
  double scale() const {
    double sum = 0;
    for (const Problem& problem : problems_) sum += std::log(problem.measured.front().cycles(problem.device));
    return sum / static_cast<double>(problems_.size());
  }

  double penalised_regret() const {
    double loss = regret(kSoftness) + kMisfitWeight * misfit() + std::pow(scale() - first_scale_, 2);
    for (const auto& [name, member] : kConstants)
      loss += kInertia * std::pow(std::log(costs_.*member / kHopperCosts.*member), 2);
    return loss;
  }

  void improve(double& constant, double factor) {
    const double start = constant;
    std::pair best{penalised_regret(), start};
    for (const double trial : {start * factor, start / factor}) {
      constant = trial;
      best = std::min(best, {penalised_regret(), trial});
    }
    constant = best.second;
  }

  std::vector<Problem> problems_;
  CostProfile& costs_;
  double first_scale_ = 0;
};

}  // namespace
}  // namespace runner

int main(int argc, char** argv) try {
  using namespace runner;
  require(argc == 2, "usage: runner_fit MEASUREMENTS.tsv");
  std::map<std::string, std::vector<Problem>> by_model;
  std::ifstream file(argv[1]);
  require(file.is_open(), "can't read {}", argv[1]);
  for (std::string line; std::getline(file, line);) {
    if (Problem problem = read_problem(line); !problem.model.empty())
      by_model[problem.model].push_back(std::move(problem));
  }
  CostProfile costs = kHopperCosts;
  for (auto& [model, problems] : by_model) Fit(std::move(problems), costs).run(model);
  std::cout << "// Written by scripts/bench/costs.py, from the measurements in hopper.tsv.\n";
  for (const auto& [name, member] : kConstants) std::cout << format("COST({}, {:.4g})\n", name, costs.*member);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
