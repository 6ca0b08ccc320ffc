#include "runtime/engine/tuning.h"

#include <algorithm>
#include <numeric>
#include <set>
#include <sstream>
#include <utility>

#include "core/base/parallel.h"
#include "core/base/stopwatch.h"
#include "ops/compile.h"
#include "runtime/vulkan/activity.h"
#include "runtime/vulkan/cache_folder.h"

namespace runner {
namespace {

/// A GPU's clocks fall while its pipelines compile, and take this long to rise again.
constexpr double kWarmUpMs = 500;
constexpr double kRoundMs = 20;
constexpr int kLeastProfiles = 3;
/// A variant must beat the cost model's choice by more than the noise.
constexpr double kClearWin = 0.985;
/// No choice of variants makes up for a first try that takes this many times the usual.
constexpr double kHopeless = 1.5;

struct Problem {
  TunedProblem result;
  std::vector<std::string> variants;
};
using Problems = std::map<std::string, Problem>;

Problems find_problems(const Program& program, const Target& target) {
  Problems problems;
  for (const Dispatch& dispatch : program.dispatches) {
    if (dispatch.problem.empty() || target.tuned.contains(dispatch.problem)) continue;
    const Problem fresh{{.problem = dispatch.problem, .layer = dispatch.layer}, dispatch.variants};
    ++problems.try_emplace(dispatch.problem, fresh).first->second.result.uses;
  }
  return problems;
}

/// Round r is the whole graph with every problem on its variant r, so each is timed on the operands that it will have.
std::vector<Program> compile_rounds(const Graph& graph, const Target& target, const Problems& problems) {
  std::size_t count = 0;
  for (const auto& [name, problem] : problems) count = std::max(count, problem.variants.size());
  std::vector<Program> rounds(count);
  parallel_for(count, [&](std::size_t round) {
    Target trial = target;
    for (const auto& [name, problem] : problems) {
      if (round < problem.variants.size()) trial.tuned[name] = problem.variants[round];
    }
    rounds[round] = compile(graph, trial);
  });
  return rounds;
}

/// It drops outliers as a median would, and is finer than the timestamps' step.
double mean_of_middle_half(std::vector<double> samples) {
  std::ranges::sort(samples);
  const Index dropped = (std::ssize(samples) + 1) / 4;
  return std::reduce(samples.begin() + dropped, samples.end() - dropped) /
         static_cast<double>(std::ssize(samples) - 2 * dropped);
}

/// Each dispatch's time in at least `duration_ms` of profiles.
std::vector<double> typical_times(Executable& executable, double duration_ms) {
  for (std::size_t i = 0; i < executable.program().inputs.size(); ++i)
    std::ranges::fill(executable.input(i), std::byte{});
  std::vector<std::vector<double>> samples(executable.program().dispatches.size());
  const Stopwatch clock;
  for (int runs = 0; runs < kLeastProfiles || clock.milliseconds() < duration_ms; ++runs) {
    const std::vector<double> times = executable.profile_in_sequence();
    for (std::size_t i = 0; i < times.size(); ++i) samples[i].push_back(times[i]);
  }
  std::vector<double> typical(samples.size());
  std::ranges::transform(samples, typical.begin(), mean_of_middle_half);
  return typical;
}

/// A variant may bring helpers, such as a copy before it or a sum after it. So a layer's other dispatches count
/// towards the problem before them, or else the one after them.
std::map<std::string, double> time_by_problem(std::span<const Dispatch> dispatches, std::span<const double> times,
                                              const Problems& problems) {
  std::map<std::string, double> totals;
  double* total = nullptr;
  double unclaimed = 0;
  for (std::size_t i = 0; i < dispatches.size(); ++i) {
    if (i > 0 && dispatches[i].layer != dispatches[i - 1].layer) {
      total = nullptr;
      unclaimed = 0;
    }
    if (problems.contains(dispatches[i].problem)) total = &totals[dispatches[i].problem];
    unclaimed += times[i];
    if (total) *total += std::exchange(unclaimed, 0);
  }
  return totals;
}

std::string winner_of(const TunedProblem& result) {
  const auto& expected = result.variant_ms.front();
  const auto& fastest =
      *std::ranges::min_element(result.variant_ms, {}, [](const auto& entry) { return entry.second; });
  return fastest.second < kClearWin * expected.second ? fastest.first : expected.first;
}

Digest tuning_key(Precision precision) {
  return Hasher().add(std::string_view("tuning 1"), precision).finish();
}

/// Times every variant of each problem that `target` isn't tuned for.
std::vector<TunedProblem> tune_variants(Device& device, const Graph& graph, const Target& target) {
  Problems problems = find_problems(compile(graph, target), target);
  std::vector<Program> rounds = compile_rounds(graph, target, problems);
  std::vector<Dispatch> all;
  for (const Program& program : rounds) all.insert(all.end(), program.dispatches.begin(), program.dispatches.end());
  const auto pipelines = prepare_pipelines(device, all);

  Activity timing(device.options(), "tuning", std::ssize(rounds));
  std::unique_ptr<Executable> executable;  // Each goes only once the next has taken over its weights.
  for (std::size_t round = 0; round < rounds.size(); ++round, timing.advance()) {
    executable = std::make_unique<Executable>(device, std::move(rounds[round]));
    if (round == 0) typical_times(*executable, kWarmUpMs);
    const std::vector<double> times = typical_times(*executable, kRoundMs);
    for (const auto& [name, total] : time_by_problem(executable->program().dispatches, times, problems)) {
      auto& [result, variants] = problems.at(name);
      if (round < variants.size()) result.variant_ms.emplace_back(variants[round], total / result.uses);
    }
  }

  std::vector<TunedProblem> results;
  for (auto& [name, problem] : problems) {
    problem.result.winner = winner_of(problem.result);
    results.push_back(std::move(problem.result));
  }
  return results;
}

/// Tunes the variants under each `Alternative` in turn, and then gives each layer the alternative that did best.
class Tuner {
 public:
  Tuner(Device& device, const Graph& graph, Target target)
      : device_(device), graph_(graph), target_(std::move(target)) {}

  std::vector<TunedProblem> run() {
    find_layers();
    settle_variants();
    if (layers_.empty()) return std::move(results_);
    note_times("usual", layer_times());
    for (const Alternative& alternative : target_.alternatives) try_alternative(alternative.name);
    for (auto& [name, layer] : layers_) {
      layer.winner = winner_of(layer);
      results_.push_back(std::move(layer));
    }
    return std::move(results_);
  }

 private:
  using Times = std::map<std::string, double>;

  void find_layers() {
    std::set<std::pair<std::string, std::string>> seen;
    for (const Dispatch& dispatch : compile(graph_, target_).dispatches) {
      const std::string& name = dispatch.layer_problem;
      if (name.empty() || target_.tuned.contains(name) || !seen.emplace(name, dispatch.layer).second) continue;
      ++layers_.try_emplace(name, TunedProblem{.problem = name, .layer = dispatch.layer}).first->second.uses;
    }
  }

  void settle_variants() {
    for (TunedProblem& result : tune_variants(device_, graph_, target_)) {
      target_.tuned[result.problem] = result.winner;
      results_.push_back(std::move(result));
    }
  }

  /// For one use of each.
  Times layer_times() {
    Executable executable(device_, compile(graph_, target_));
    typical_times(executable, kWarmUpMs);
    const std::vector<double> times = typical_times(executable, kRoundMs);
    Times totals;
    for (std::size_t i = 0; i < times.size(); ++i) {
      const auto layer = layers_.find(executable.program().dispatches[i].layer_problem);
      if (layer != layers_.end()) totals[layer->first] += times[i] / layer->second.uses;
    }
    return totals;
  }

  void note_times(const std::string& way, const Times& times) {
    for (const auto& [name, ms] : times) layers_.at(name).variant_ms.emplace_back(way, ms);
  }

  /// Its variants are tried only for the layers where its likeliest one comes close.
  void try_alternative(const std::string& way) {
    for (const auto& [name, layer] : layers_) target_.tuned[name] = way;
    Times times = layer_times();
    bool is_promising = false;
    for (const auto& [name, ms] : times) {
      const bool comes_close = ms < kHopeless * layers_.at(name).variant_ms.front().second;
      if (!comes_close) target_.tuned.erase(name);
      is_promising |= comes_close;
    }
    if (is_promising) {
      settle_variants();
      for (const auto& [name, ms] : layer_times()) {
        if (target_.tuned.contains(name)) times[name] = ms;
      }
    }
    note_times(way, times);
  }

  Device& device_;
  const Graph& graph_;
  Target target_;
  std::map<std::string, TunedProblem> layers_;  ///< By `Dispatch::layer_problem`.
  std::vector<TunedProblem> results_;
};

}  // namespace

std::vector<TunedProblem> tune(Device& device, const Graph& graph, const Target& target) {
  return Tuner(device, graph, target).run();
}

std::map<std::string, std::string> load_tuning(const Device& device, Precision precision) {
  std::istringstream lines(device.cache().read(tuning_key(precision)).value_or(""));
  std::map<std::string, std::string> tuned;
  std::string kernels, problem, variant;
  if (!std::getline(lines, kernels) || kernels != to_string(digest_of_kernels())) return tuned;
  while (std::getline(lines, problem) && std::getline(lines, variant)) tuned[problem] = variant;
  return tuned;
}

bool store_tuning(const Device& device, const Target& target) {
  std::map<std::string, std::string> tuned = target.tuned;
  tuned.merge(load_tuning(device, target.precision));  // Another process may have added some.
  std::string text = to_string(digest_of_kernels()) + '\n';
  for (const auto& [problem, variant] : tuned) text.append(problem).append("\n").append(variant).append("\n");
  return device.cache().write(tuning_key(target.precision), text);
}

}  // namespace runner
