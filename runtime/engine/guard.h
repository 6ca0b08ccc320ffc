#pragma once

#include <mutex>
#include <optional>
#include <set>

#include "ops/plan/precision.h"
#include "runtime/engine/engine.h"

// Judges whether fp16 suited a run. See docs/precision.md.
namespace runner {

/// Past this many widenings, the whole graph runs in fp32.
inline constexpr std::size_t kMostWidenings = kLocalWidenings + 2;

/// One of the plans that a run may go through, each wider than the last.
struct Rung {
  std::vector<Widening> widenings;
  bool all_in_fp32 = false;
  bool operator==(const Rung&) const = default;

  Rung after(const Widening& widening) const;
};

/// What the gauges of a program show for the first `filled` of its `items`.
class Readings {
 public:
  Readings(const PrecisionPlan& plan, std::span<const Tensor> outputs, Index items, Index filled);

  /// The remedy for the first value that is too small in some item.
  const std::optional<Widening>& underflow() const { return underflow_; }
  /// Whether the item is so far out of range that it would surely have led to this widening.
  bool item_needs(Index item, const Widening& widening) const;
  bool some_item_needs(const Widening& widening) const;
  /// Whether the values that were too small are zeros in fp32 too, so that nothing had been lost.
  bool shows_only_zeros(const Widening& widening) const;

 private:
  struct Witness {
    const Gauge* gauge = nullptr;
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

  /// A result came from this plan. `fell_back` says that it is in fp32 altogether.
  void note_result(const PrecisionPlan& plan, bool fell_back);
  UsedPrecision take_used_precision(Precision target);

 private:
  mutable std::mutex mutex_;
  std::vector<Widening> latest_;
  std::vector<std::string> fp32_layers_;
  std::set<std::string> known_layers_;
  bool narrowed_ = false, widened_ = false;
};

}  // namespace runner
