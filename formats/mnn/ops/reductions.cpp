#include <algorithm>

#include "core/builder/idioms.h"
#include "core/builder/term.h"
#include "formats/common/linear_algebra.h"
#include "formats/common/movement.h"
#include "formats/mnn/operators.h"

namespace runner::from_mnn {
namespace {

using Kind = Reduce::Kind;

ValueId reduce(GraphBuilder& graph, mnn::ReduceKind kind, ValueId x, const std::vector<int>& axes) {
  switch (kind) {
    case mnn::ReduceKind::Sum: return graph.reduce(x, Kind::Sum, axes);
    case mnn::ReduceKind::SumOfMagnitudes: return graph.reduce(graph.apply(ScalarOp::Abs, {x}), Kind::Sum, axes);
    case mnn::ReduceKind::SumOfSquares: return graph.reduce(graph.apply(ScalarOp::Square, {x}), Kind::Sum, axes);
    case mnn::ReduceKind::Mean: return graph.reduce(x, Kind::Mean, axes);
    case mnn::ReduceKind::Max: return graph.reduce(x, Kind::Max, axes);
    case mnn::ReduceKind::Min: return graph.reduce(x, Kind::Min, axes);
    case mnn::ReduceKind::Product: return graph.reduce(x, Kind::Product, axes);
    case mnn::ReduceKind::Any:
      return graph.apply_scalar(ScalarOp::Minimum,
                                graph.reduce(graph.apply_scalar(ScalarOp::NotEqual, x, 0), Kind::Sum, axes), 1);
    case mnn::ReduceKind::All: return graph.reduce(graph.apply_scalar(ScalarOp::NotEqual, x, 0), Kind::Product, axes);
  }
  fail(Fault::BadInput, "reduction {} is unknown", static_cast<int>(kind));
}

void reduction(Layer& layer) {
  const auto& parameters = layer.parameters<mnn::Reduction>();
  const bool from_input = size_of(parameters.axes()) == 0 && layer.has_input(1);
  std::vector<Index> given = from_input ? layer.input_integers(1) : integers(parameters.axes());
  const mnn::Framework source = layer.file.net.framework();
  const bool empty_means_none =
      from_input && (source == mnn::Framework::TensorFlow || source == mnn::Framework::TFLite);
  if (given.empty() && empty_means_none) return layer.emit(layer.input(0));
  if (layer.rank(0) == 0) given.clear();
  const std::vector<int> axes = given.empty() ? all_axes(layer.rank(0)) : resolve_axes(given, layer.rank(0));
  const ValueId y = reduce(layer.graph, parameters.kind(), layer.input(0), axes);
  layer.emit(parameters.keep_axes() ? y : drop_axes(layer.graph, y, axes));
}

void moments(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  const auto& parameters = layer.parameters<mnn::Moments>();
  const std::vector<int> axes = size_of(parameters.axes()) == 0
                                    ? all_axes(layer.rank(0))
                                    : resolve_axes(integers(parameters.axes()), layer.rank(0));
  const Term x{graph, layer.float_input(0)}, mean{graph, graph.reduce(x.value, Kind::Mean, axes)};
  const ValueId variance = graph.reduce((x - mean).apply(ScalarOp::Square).value, Kind::Mean, axes);
  for (const ValueId y : {mean.value, variance}) layer.emit(parameters.keep_axes() ? y : drop_axes(graph, y, axes));
}

/// Caffe's form: the best few positions as floats, then perhaps their values, with the rank kept.
void caffe_arg_extreme(Layer& layer, bool largest) {
  constexpr int kWholeSample = 10000;
  GraphBuilder& graph = layer.graph;
  const auto& parameters = layer.parameters<mnn::ArgExtreme>();
  ValueId x = layer.float_input(0);
  const int rank = graph.rank(x);
  int axis = parameters.axis();
  if (axis == kWholeSample) {
    x = reshape(graph, x, {extent_between(layer.shape(0), 0, 1), 1, -1, 1});
    axis = 2;
  } else if (axis == 0) {
    for (axis = rank - 1; axis > 1 && layer.shape(0)[axis] == 1;) --axis;
  }
  axis = resolve_axis(axis, graph.rank(x));

  const ValueId positions = graph.top_k_positions(x, axis, std::max(parameters.count(), 1), largest);
  const Term values{graph, graph.take_along(x, positions, axis)};
  std::vector<ValueId> parts = {graph.cast(positions, DType::Float32)};
  if (parameters.with_values() != 0) parts.push_back(values.value);
  if (parameters.softmax_threshold() != 0) {
    const Term unlikely = values.apply(ScalarOp::Less, 1.0 / static_cast<double>(graph.shape(x)[axis]));
    for (ValueId& part : parts) part = unlikely.select(values.number(0), {graph, part}).value;
  }
  layer.emit(graph.concat(parts, parameters.axis() == kWholeSample ? 1 : axis));
}

void arg_extreme(Layer& layer) {
  const bool largest = layer.op.type() == OpType::ArgMax;
  if (layer.layout(0) == Layout::Packed) return caffe_arg_extreme(layer, largest);
  const int axis = resolve_axis(layer.parameters<mnn::ArgExtreme>().axis(), layer.rank(0));
  layer.emit(drop_axes(layer.graph, layer.graph.arg_reduce(layer.input(0), axis, largest), {axis}));
}

void top_k(Layer& layer) {
  const int axis = resolve_axis(layer.has_input(2) ? layer.input_integer(2) : -1, layer.rank(0));
  const ValueId positions = layer.graph.top_k_positions(layer.input(0), axis, layer.input_integer(1),
                                                        layer.parameters_or_defaults<mnn::TopK>().largest());
  layer.emit(layer.graph.take_along(layer.input(0), positions, axis));
  layer.emit(positions, layer.layout(0) == Layout::Packed ? Layout::Nchw : layer.layout(0));
}

void cumulative_sum(Layer& layer) {
  const auto& parameters = layer.parameters_or_defaults<mnn::CumSum>();
  const int axis = resolve_axis(layer.has_input(1) ? layer.input_integer(1) : 0, layer.rank(0));
  layer.emit(layer.graph.cumsum(layer.input(0), {axis, parameters.exclusive(), parameters.reverse()}));
}

void running_product(Layer& layer) {
  layer.emit(cumulative_product(layer.graph, layer.input(0), {layer.parameters_or_defaults<mnn::Axis>().axis()}));
}

void cosine_similarity(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  const int axis = resolve_axis(layer.input_integer(2), layer.rank(0));
  const Term a{graph, layer.float_input(0)}, b{graph, layer.float_input(1)};
  const auto sum = [&](const Term& x) { return Term{graph, graph.reduce(x.value, Kind::Sum, {axis})}; };
  const Term cosine = sum(a * b) * (sum(a * a) * sum(b * b) + 1e-8).apply(ScalarOp::Rsqrt);
  layer.emit(drop_axes(graph, cosine.value, {axis}), Layout::Nchw);
}

constexpr Operator kReductionOps[] = {
    {OpType::Reduction, reduction, "Sum, sum of magnitudes, sum of squares, mean, max, min, product, any and all."},
    {OpType::Moments, moments},
    {OpType::ArgMax, arg_extreme, "Also Caffe's form, with the best few positions and their values."},
    {OpType::ArgMin, arg_extreme},
    {OpType::TopKV2, top_k, "Always sorted."},
    {OpType::CumSum, cumulative_sum},
    {OpType::CumProd, running_product},
    {OpType::CosineSimilarity, cosine_similarity},
};

}  // namespace

Family reduction_family() {
  return {"Reductions", kReductionOps};
}

}  // namespace runner::from_mnn
