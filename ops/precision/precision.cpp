#include "ops/precision/precision.h"

#include <algorithm>
#include <optional>
#include <set>

#include "core/base/half.h"
#include "core/graph/uses.h"
#include "ops/passes/passes.h"
#include "ops/precision/gauges.h"
#include "ops/precision/sensitivity.h"
#include "ops/precision/underflow.h"

namespace runner {
namespace {

bool is_stored_in_halves(const Constant& constant) {
  if (const auto* derived = std::get_if<DerivedFloats>(&constant.encoding())) {
    return derived->only_reorders &&
           std::ranges::all_of(derived->sources, [](const ConstantPtr& part) { return is_stored_in_halves(*part); });
  }
  const auto* borrowed = std::get_if<BorrowedFloats>(&constant.encoding());
  return borrowed != nullptr && borrowed->half;
}

/// For each value, the one that it is a view of, or itself.
std::vector<ValueId> find_roots(const Graph& graph) {
  std::vector<ValueId> roots(graph.values.size());
  for (ValueId value = 0; value < std::ssize(roots); ++value) roots[value] = value;
  for (const Node& node : graph.nodes) {
    if (is_view(node.op)) roots[node.output] = roots[node.inputs[0]];
  }
  return roots;
}

class Planner {
 public:
  Planner(Graph& graph, const Target& target, Index items)
      : graph_(graph), target_(target), items_(items), widths_(find_sensitive_values(graph)) {}

  void widen_for_weights() {
    for (const Node& node : graph_.nodes) {
      for (const ValueId factor : float_factors(graph_, node)) {
        const ConstantPtr& weights = graph_.constant(roots_[factor]);
        if (!weights || is_stored_in_halves(*weights)) continue;
        const float largest = weights->largest(), typical = weights->magnitudes().root_mean_square;
        if (largest > kLargestHalf && !widths_[node.output].computed && plan_.overflowing_weights.empty()) {
          plan_.overflowing_weights = node.name.empty() ? "(unnamed)" : node.name;
        }
        widths_[node.output].computed |= largest > kLargestHalf || (largest > 0 && typical < kLeastTypicalWeight);
      }
    }
  }

  void widen_for_offsets() { spread(find_offset_values(graph_)); }

  /// Applies the last of these.
  void widen(std::span<const Widening> widenings) {
    const Widening& widening = widenings.back();
    const std::size_t step = widenings.size() - 1;
    std::vector<bool> wide =
        widening.hazard == Hazard::Overflow ? find_overflowing(widening, step) : find_underflowing(widening, step);
    if (widens_everything(widenings)) {
      std::ranges::fill(widths_, Width{.stored = true, .computed = true});
    } else if (step >= kLocalWidenings) {
      const auto first = std::ranges::find(graph_.nodes, widening.layer, &Node::name);
      for (auto node = first; node != graph_.nodes.end(); ++node) {
        wide[node->output] = widths_[node->output].computed = true;
      }
    }
    spread(std::move(wide));
  }

  void widen_what_no_gauge_can_judge() {
    std::vector<bool> wide(graph_.values.size());
    for (const Checkpoint& point : risks().checkpoints)
      wide[point.value] = wide[point.value] || point.is_rescaled_by_line;
    if (std::ranges::count(wide, true) > 0) spread(with_noisy_sources(std::move(wide)));
  }

  void watch_for_underflow() {
    for (const Checkpoint& point : risks().checkpoints) {
      watch(point.value, {.remedy = {point.layer, Hazard::Underflow}, .limit = point.least});
    }
  }

  Precisions finish() {
    std::vector<Need> result = needs();
    summarise(result);
    add_gauge_outputs(graph_, items_, watched_, plan_.gauges);
    result.resize(graph_.values.size());
    // The fused kernel takes only halves.
    expand_attention(graph_, [&](const Node& node) { return result[node.output].fp32_product; });
    result.resize(graph_.values.size(), {.fp32_product = true});
    return {std::move(result), std::move(plan_)};
  }

 private:
  const std::vector<Need>& needs() { return needs_ ? *needs_ : needs_.emplace(find_needs(graph_, target_, widths_)); }
  const UnderflowRisks& risks() {
    return risks_ ? *risks_ : risks_.emplace(find_underflow_risks(graph_, needs(), widths_));
  }

  void watch(ValueId value, Gauge gauge) {
    watched_.push_back(value);
    plan_.gauges.push_back(std::move(gauge));
  }

  /// A kernel reports an overflow of what it stores, and of what it rounds as it loads.
  std::vector<bool> find_overflowing(const Widening& widening, std::size_t step) {
    const std::vector<Need>& before = needs();
    std::vector<bool> wide(graph_.values.size()), is_input(graph_.values.size());
    for (const ValueId input : graph_.inputs) is_input[input] = true;
    std::set<ValueId> suspects;
    for (const Node& node : graph_.nodes) {
      if (node.name != widening.layer) continue;
      if (before[node.output].storage == Storage::Fp16) suspects.insert(node.output);
      for (const ValueId factor : float_factors(graph_, node)) {
        if (!before[node.output].fp32_product && !graph_.constant(roots_[factor])) suspects.insert(factor);
      }
      for (const ValueId x : node.inputs) {
        if (is_input[roots_[x]] && before[roots_[x]].is_narrowed) wide[roots_[x]] = true;
      }
      wide[node.output] = widths_[node.output].computed = true;
    }
    for (const ValueId value : suspects) watch(value, {.remedy = widening, .limit = kLargestHalf, .witness_of = step});
    return wide;
  }

  std::vector<bool> find_underflowing(const Widening& widening, std::size_t step) {
    std::vector<bool> wide(graph_.values.size());
    for (const Checkpoint& point : risks().checkpoints) {
      if (point.layer != widening.layer) continue;
      wide[point.value] = true;
      watch(point.value, {.remedy = widening, .limit = point.least, .witness_of = step});
    }
    return with_noisy_sources(std::move(wide));
  }

  std::vector<bool> with_noisy_sources(std::vector<bool> wide) {
    for (auto node = graph_.nodes.rbegin(); node != graph_.nodes.rend(); ++node) {
      if (!wide[node->output]) continue;
      widths_[node->output].computed |= risks().has_faint_weights[node->output];
      for (const ValueId x : values_read(*node)) wide[x] = wide[x] || risks().is_noisy[x];
    }
    return wide;
  }

  /// Values stay out of range until a normalisation or a product, which reads them in fp32, rescales them.
  void spread(std::vector<bool> wide) {
    const auto is_wide = [&](ValueId x) { return wide[x] && !is_integer(graph_.dtype(x)); };
    for (const Node& node : graph_.nodes) {
      widths_[node.output].computed |= std::ranges::any_of(float_factors(graph_, node), is_wide);
      const bool rescales = is_product(node) || is_one_of<Normalize, Softmax>(node.op);
      if ((!rescales && std::ranges::any_of(node.inputs, is_wide)) ||
          std::ranges::any_of(node.epilogue.operands, is_wide)) {
        wide[node.output] = true;
      }
    }
    for (std::size_t value = 0; value < wide.size(); ++value) widths_[value].stored |= wide[value];
    needs_.reset();
    risks_.reset();
  }

  void summarise(const std::vector<Need>& all) {
    std::set<std::string_view> named;
    for (const Node& node : graph_.nodes) {
      const Need& need = all[node.output];
      plan_.narrows |= need.is_narrowed && !is_view(node.op);
      if (float_factors(graph_, node).empty()) continue;
      plan_.narrows |= !need.fp32_product;
      if (need.fp32_product && named.insert(node.name).second) plan_.fp32_layers.push_back(node.name);
    }
  }

  Graph& graph_;
  const Target& target_;
  const Index items_;
  const std::vector<ValueId> roots_ = find_roots(graph_);
  std::vector<Width> widths_;
  std::optional<std::vector<Need>> needs_;  ///< These two follow from the widths, and are found when asked for.
  std::optional<UnderflowRisks> risks_;
  std::vector<ValueId> watched_;  ///< One for each gauge.
  PrecisionPlan plan_;
};

}  // namespace

bool widens_everything(std::span<const Widening> widenings) {
  return widenings.size() >= kMostWidenings ||
         (!widenings.empty() && std::ranges::count(widenings, widenings.back()) > 1);
}

Precisions plan_precision(Graph& graph, const Target& target, const Caution& caution) {
  if (target.precision == Precision::Fp32)
    return {find_needs(graph, target, std::vector<Width>(graph.values.size())), {}};
  Planner planner(graph, target, caution.items);
  planner.widen_for_offsets();
  // bf16 has fp32's range.
  if (target.precision == Precision::Fp16) {
    planner.widen_for_weights();
    if (target.gauges) planner.widen_what_no_gauge_can_judge();
    for (std::size_t count = 1; count <= caution.widenings.size(); ++count)
      planner.widen(std::span(caution.widenings).first(count));
    if (target.gauges) planner.watch_for_underflow();
  }
  return planner.finish();
}

}  // namespace runner
