#include "runtime/engine/guard.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace runner {
namespace {

/// A witness sees values that differ from fp16's by their rounding, so it counts only this far past its limit.
constexpr float kWitnessMargin = 1.05F;

/// The largest finite magnitude among an item's elements, or the first to reach `enough`.
/// For an underflow, infinity and NaN are large enough.
float largest_magnitude(const Tensor& values, const Gauge& gauge, Index items, Index item, float enough) {
  const Index stride = gauge.owners.stride > 0 ? gauge.owners.stride : values.size();
  const std::span<const float> floats = values.floats();
  float largest = 0;
  for (Index first = gauge.owners.stride * item; first < values.size(); first += stride * items) {
    for (const float value : floats.subspan(first, std::min(stride, values.size() - first))) {
      if (std::isfinite(value)) {
        largest = std::max(largest, std::abs(value));
      } else if (gauge.remedy.hazard == Hazard::Underflow) {
        largest = enough;
      }
      if (largest >= enough) return largest;
    }
  }
  return largest;
}

}  // namespace

Readings::Readings(const PrecisionPlan& plan, std::span<const Tensor> outputs, Index items, Index filled) {
  for (const Gauge& gauge : plan.gauges) {
    const bool from_below = gauge.remedy.hazard == Hazard::Underflow;
    const float margin = gauge.witness_of ? kWitnessMargin : 1;
    const float limit = from_below ? gauge.limit / margin : gauge.limit * margin;
    for (Index item = 0; item < filled; ++item) {
      if (gauge.owners.item >= 0 && gauge.owners.item != item) continue;
      // A large item could hide a tiny one here, so no item is trusted.
      if (gauge.owners.mixed) {
        if (!gauge.witness_of && !underflow_) underflow_ = gauge.remedy;
        continue;
      }
      const float largest = largest_magnitude(outputs[gauge.output], gauge, items, item, limit);
      if ((largest < limit) != from_below) continue;
      if (gauge.witness_of) {
        witnesses_.push_back({*gauge.witness_of, item, largest});
      } else if (!underflow_) {
        underflow_ = gauge.remedy;
      }
    }
  }
}

bool Readings::item_needs_all(Index item, std::size_t widenings) const {
  std::set<std::size_t> needed;
  for (const Witness& witness : witnesses_) {
    if (witness.item == item) needed.insert(witness.widening);
  }
  return needed.size() == widenings;
}

bool Readings::needs_all(std::size_t widenings) const {
  std::set<std::size_t> needed;
  for (const Witness& witness : witnesses_) needed.insert(witness.widening);
  return needed.size() == widenings;
}

bool Readings::shows_only_zeros(std::size_t widening) const {
  const auto shows_more = [&](const Witness& each) { return each.widening == widening && each.largest > 0; };
  return std::ranges::count(witnesses_, widening, &Witness::widening) > 0 &&
         std::ranges::none_of(witnesses_, shows_more);
}

std::vector<Widening> GuardHistory::likely_widenings(const Graph& graph) const {
  const std::scoped_lock lock(mutex_);
  const bool applies = std::ranges::all_of(latest_, [&](const Widening& widening) {
    return std::ranges::find(graph.nodes, widening.layer, &Node::name) != graph.nodes.end();
  });
  return applies ? latest_ : std::vector<Widening>();
}

void GuardHistory::note_change(const std::vector<Widening>& from, const std::vector<Widening>& to) {
  const std::scoped_lock lock(mutex_);
  if (!to.empty() || from == latest_) latest_ = to;
}

void GuardHistory::note_result(const PrecisionPlan& plan) {
  const std::scoped_lock lock(mutex_);
  narrowed_ |= plan.narrows;
  widened_ |= !plan.fp32_layers.empty();
  for (const std::string& layer : plan.fp32_layers) {
    if (known_layers_.insert(layer).second) fp32_layers_.push_back(layer);
  }
}

UsedPrecision GuardHistory::take_used_precision(Precision target) {
  const std::scoped_lock lock(mutex_);
  UsedPrecision used{target, std::exchange(fp32_layers_, {})};
  if (widened_ && !narrowed_) used = {Precision::Fp32, {}};
  known_layers_.clear();
  narrowed_ = widened_ = false;
  return used;
}

}  // namespace runner
