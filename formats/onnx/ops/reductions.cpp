#include <cmath>
#include <limits>

#include "formats/common/activations.h"
#include "formats/common/linear_algebra.h"
#include "formats/common/movement.h"
#include "formats/onnx/operators.h"
#include "formats/onnx/ops/wide_integers.h"

namespace runner::from_onnx {
namespace {

using Axes = std::vector<int>;
using Reduction = Term (*)(const Term& x, const Axes& axes);

template <Reduce::Kind kind>
Term reduced(const Term& x, const Axes& axes) {
  return {x.graph, x.graph.reduce(x.value, kind, axes)};
}

Term summed(const Term& x, const Axes& axes) {
  return reduced<Reduce::Kind::Sum>(x, axes);
}

Term sum_of_magnitudes(const Term& x, const Axes& axes) {
  return summed(x.apply(ScalarOp::Abs), axes);
}

Term sum_of_squares(const Term& x, const Axes& axes) {
  return summed(x.apply(ScalarOp::Square), axes);
}

Term euclidean_length(const Term& x, const Axes& axes) {
  return sum_of_squares(x, axes).apply(ScalarOp::Sqrt);
}

Term log_of_sum(const Term& x, const Axes& axes) {
  return summed(x, axes).apply(ScalarOp::Log);
}

/// What to take off before exponentials, so that they don't overflow: the peak, unless that is infinite.
Term finite_or_zero(const Term& peak) {
  return peak.apply(ScalarOp::Abs)
      .apply(ScalarOp::Less, std::numeric_limits<double>::infinity())
      .select(peak, peak.number(0));
}

Term log_sum_exp(const Term& x, const Axes& axes) {
  const Term peak = finite_or_zero(reduced<Reduce::Kind::Max>(x.apply(ScalarOp::ToFloat), axes));
  return log_of_sum((x - peak).apply(ScalarOp::Exp), axes) + peak;
}

ValueId kept_or_dropped(const Layer& layer, ValueId y, const Axes& axes) {
  return layer.flag("keepdims", true) ? y : drop_axes(layer.graph, y, axes);
}

template <Reduction reduction, bool grows = true, Reduction inner = nullptr>
void reduce(Layer& layer) {
  Axes axes = resolve_axes(layer.integers("axes", 1), layer.rank(0));
  if (axes.empty() && !layer.flag("noop_with_empty_axes")) axes = all_axes(layer.rank(0));
  const auto result = [&](const Term& x) {
    const ValueId y = reduction(x, axes).value;
    return kept_or_dropped(layer, layer.type(0) == ElementType::Bool ? layer.graph.clamp(y, 0, 1) : y, axes);
  };
  Accumulation inner_result;
  if constexpr (inner != nullptr) {
    inner_result = [&](const Term& x) { return kept_or_dropped(layer, inner(x, axes).value, axes); };
  }
  grows ? layer.outputs.push_back(accumulated(layer, result, inner_result)) : layer.emit(result(layer.term(0)));
}

template <bool largest>
void position_of_extreme(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  const int axis = layer.axis(0);
  const Index extent = layer.shape(0)[axis];
  const bool last = layer.flag("select_last_index");
  const Term found{
      graph, graph.arg_reduce(last ? graph.slice(layer.input(0), axis, extent - 1, extent, -1) : layer.input(0), axis,
                              largest)};
  layer.emit(kept_or_dropped(layer, (last ? found.number(extent - 1) - found : found).value, {axis}),
             ElementType::Int64);
}

void top_k(Layer& layer) {
  const int axis = layer.axis(-1);
  const Index count = layer.has_input(1) ? layer.input_integer(1) : layer.integer("k");
  const ValueId positions = layer.graph.top_k_positions(layer.input(0), axis, count, layer.flag("largest", true));
  layer.emit(layer.graph.take_along(layer.input(0), positions, axis));
  layer.emit(positions, ElementType::Int64);
}

CumSum scan_of(const Layer& layer) {
  return {resolve_axis(layer.input_integer(1), layer.rank(0)), layer.flag("exclusive"), layer.flag("reverse")};
}

void running_sum(Layer& layer) {
  const CumSum scan = scan_of(layer);
  layer.outputs.push_back(accumulated(layer, [&](const Term& x) { return x.graph.cumsum(x.value, scan); }));
}

void running_product(Layer& layer) {
  const CumSum scan = scan_of(layer);
  layer.outputs.push_back(
      accumulated(layer, [&](const Term& x) { return cumulative_product(x.graph, x.value, scan); }));
}

void running_log_sum_exp(Layer& layer) {
  const auto combine = [](const Term& a, const Term& b) {
    const Term peak = finite_or_zero(a.apply(ScalarOp::Maximum, b));
    return ((a - peak).apply(ScalarOp::Exp) + (b - peak).apply(ScalarOp::Exp)).apply(ScalarOp::Log) + peak;
  };
  layer.emit(accumulate_along(layer.floats(0), {layer.axis(0)}, -std::numeric_limits<double>::infinity(), combine));
}

/// Scores are [N, C, ...] and labels [N, ...].
void emit_likelihood_loss(Layer& layer, ValueId log_probabilities) {
  GraphBuilder& graph = layer.graph;
  const Term labels = layer.indices(1);
  const Term counted = labels.apply(ScalarOp::NotEqual, layer.integer("ignore_index", INT32_MIN));
  const Term picked{
      graph, element_at(graph, graph.take_along(log_probabilities, insert_axis(graph, labels.value, 1), 1), 1, 0)};
  const Term zero = picked.number(0);
  const Term weights = counted.select(
      layer.has_input(2) ? Term{graph, graph.take(layer.input(2), labels.value, 0)} : zero.number(1), zero);
  const Term losses = counted.select(picked.apply(ScalarOp::Negate) * weights, zero);
  const int reduction = layer.choice("reduction", {"mean", "sum", "none"});
  if (reduction == 2) return layer.emit(losses);
  const Axes axes = all_axes(layer.rank(1));
  layer.emit(
      graph.reshape((reduction == 0 ? summed(losses, axes) / summed(weights, axes) : summed(losses, axes)).value, {}));
}

void likelihood_loss(Layer& layer) {
  emit_likelihood_loss(layer, layer.input(0));
}

void cross_entropy_loss(Layer& layer) {
  const Term log_probabilities = log_softmax(layer.floats(0), 1);
  emit_likelihood_loss(layer, log_probabilities.value);
  layer.emit(log_probabilities);
}

constexpr Operator kReductionOps[] = {
    {"ReduceSum", reduce<summed>},
    {"ReduceMean", reduce<reduced<Reduce::Kind::Mean>, true, summed>},
    {"ReduceProd", reduce<reduced<Reduce::Kind::Product>>},
    {"ReduceMax", reduce<reduced<Reduce::Kind::Max>, false>},
    {"ReduceMin", reduce<reduced<Reduce::Kind::Min>, false>},
    {"ReduceL1", reduce<sum_of_magnitudes>},
    {"ReduceL2", reduce<euclidean_length, true, sum_of_squares>},
    {"ReduceSumSquare", reduce<sum_of_squares>},
    {"ReduceLogSum", reduce<log_of_sum, true, summed>},
    {"ReduceLogSumExp", reduce<log_sum_exp>},
    {"ArgMax", position_of_extreme<true>},
    {"ArgMin", position_of_extreme<false>},
    {"TopK", top_k},
    {"CumSum", running_sum},
    {"CumProd", running_product},
    {"LogCumSumExp", running_log_sum_exp},
    {"NegativeLogLikelihoodLoss", likelihood_loss},
    {"SoftmaxCrossEntropyLoss", cross_entropy_loss},
};

}  // namespace

Family reduction_family() {
  return {"Reductions", kReductionOps};
}

}  // namespace runner::from_onnx
