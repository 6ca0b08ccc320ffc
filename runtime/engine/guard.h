#pragma once

#include <mutex>
#include <optional>
#include <set>

#include "ops/plan/precision.h"
#include "runtime/engine/engine.h"

// Judges whether fp16 suited a run. See docs/precision.md.
namespace runner {

/// One of the plans that a run may go through, each with one more widening than the last.
using Rung = std::vector<Widening>;

/// What the gauges of a program show for the first `filled` of its `items`.
class Readings {
 public:
  Readings(const PrecisionPlan& plan, std::span<const Tensor> outputs, Index items, Index filled);

  /// The remedy for the first value that is too small in some item.
  const std::optional<Widening>& underflow() const { return underflow_; }
  /// Whether the item is so far out of range that it would surely have led to each of the plan's `widenings`.
  bool item_needs_all(Index item, std::size_t widenings) const;
  /// Whether some item would have, for each.
  bool needs_all(std::size_t widenings) const;
  /// Whether the values that were too small are zeros in fp32 too, so that nothing had been lost.
  bool shows_only_zeros(std::size_t widening) const;

 private:
  struct Witness {
    std::size_t widening = 0;
    Index item = 0;
    float largest = 0;
  };

  std::optional<Widening> underflow_;
  std::vector<Witness> witnesses_;  ///< Those that are out of range.
};

/// What the graphs of an engine have met. Several threads may use it.
class GuardHistory {
 public:
  /// The latest widenings, if they are of this graph's layers. Its first run then tries them first.
  std::vector<Widening> likely_widenings(const Graph& graph) const;
  /// A graph has gone from one plan to another.
  void note_change(const std::vector<Widening>& from, const std::vector<Widening>& to);

  /// A result came from this plan.
  void note_result(const PrecisionPlan& plan);
  UsedPrecision take_used_precision(Precision target);

 private:
  mutable std::mutex mutex_;
  std::vector<Widening> latest_;
  std::vector<std::string> fp32_layers_;
  std::set<std::string> known_layers_;
  bool narrowed_ = false, widened_ = false;
};

}  // namespace runner
