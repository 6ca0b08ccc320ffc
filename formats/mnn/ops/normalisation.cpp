#include <algorithm>
#include <cmath>

#include "core/builder/idioms.h"
#include "core/builder/term.h"
#include "formats/common/activations.h"
#include "formats/mnn/layouts.h"
#include "formats/mnn/operators.h"
#include "formats/mnn/weights.h"

namespace runner::from_mnn {
namespace {

void scale(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  const auto& parameters = layer.parameters<mnn::Scale>();
  const Bytes factors = layer.file.stored(parameters.scale(), layer.op, parameters.external(), 0);
  const Bytes bias = layer.file.stored(parameters.bias(), layer.op, parameters.external(), 1);
  const ValueId gamma = factors.empty()
                            ? graph.constant(random_weights(layer.file, layer.op, parameters.channels(), 1, 0.1F))
                            : layer.floats(factors);
  const ValueId y = graph.apply(ScalarOp::Multiply, {layer.input(0), per_channel(layer, gamma)});
  layer.emit(bias.empty() ? y : graph.apply(ScalarOp::Add, {y, per_channel(layer, layer.floats(bias))}));
}

/// Multiplies by gamma and adds beta, if the layer has both. They take this shape.
template <typename Table>
ValueId affine(const Layer& layer, ValueId x, const Shape& shape) {
  const auto& parameters = layer.parameters<Table>();
  const Bytes gamma = layer.file.stored(parameters.gamma(), layer.op, parameters.external(), 0);
  const Bytes beta = layer.file.stored(parameters.beta(), layer.op, parameters.external(), 1);
  if (gamma.empty() || beta.empty()) return x;
  const auto term = [&](const Bytes& bytes) {
    return Term{layer.graph, layer.floats(bytes, bytes.size() == 4 ? Shape{} : shape)};
  };
  return (Term{layer.graph, x} * term(gamma) + term(beta)).value;
}

void layer_norm(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  const auto& parameters = layer.parameters<mnn::LayerNorm>();
  ValueId x = layer.float_input(0);
  if (layer.input_count() == 2 && layer.output_count() == 2) {
    x = graph.apply(ScalarOp::Add, {x, layer.input(1)});
    layer.emit(x);
  }
  const Shape shape = graph.shape(x);
  const int rank = graph.rank(x);
  if (parameters.groups() > 1) {
    const ValueId chunks = normalise_groups(graph, x, parameters.groups(), parameters.epsilon(), !parameters.rms());
    return layer.emit(graph.reshape(affine<mnn::LayerNorm>(layer, chunks, {-1}), shape));
  }

  const std::vector<Index> axes = integers(parameters.axes());
  const bool packed = layer.layout(0) == Layout::Packed || layer.op.source_layout() == Layout::Packed;
  int first = 1, end = 2;
  if (!packed || rank < 2 || extent_between(shape, 2, rank) > 1) {
    // Axes that end at the last one count only by their number.
    end = axes.empty() ? rank : resolve_axis(axes.back(), rank) + 1;
    first = end - std::max(checked_rank(std::ssize(axes)), 1);
    require(first >= 0, "it has more axes than its input of shape {}", to_string(shape));
  }
  Shape weight_shape(rank, 1);
  std::copy(shape.begin() + first, shape.begin() + end, weight_shape.begin() + first);
  layer.emit(affine<mnn::LayerNorm>(layer, graph.normalize(x, {first, end, parameters.epsilon(), !parameters.rms()}),
                                    weight_shape));
}

void group_norm(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  const auto& parameters = layer.parameters<mnn::GroupNorm>();
  ValueId x = image_input(layer, 0);
  const Shape shape = graph.shape(x);
  if (layer.has_input(1)) x = graph.apply(ScalarOp::Add, {x, reshape(graph, layer.input(1), {-1, shape[1], 1, 1})});
  x = graph.reshape(normalise_groups(graph, x, parameters.groups(), parameters.epsilon(), true), shape);
  x = affine<mnn::GroupNorm>(layer, x, {shape[1], 1, 1});
  layer.emit(like_image_input(layer, parameters.silu() != 0 ? graph.apply(ScalarOp::Silu, {x}) : x));
}

/// Statistics are inputs 1 and 2, or stored. Before 0.2.1.6, InstanceNorm's number meant BatchNorm.
void batch_norm(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  const auto& parameters = layer.parameters<mnn::BatchNorm>();
  const auto stored = [&](const List<float>* list) { return Term{graph, per_channel(layer, layer.floats(list))}; };
  const Term mean = layer.has_input(1) ? Term{graph, layer.input(1)} : stored(parameters.mean());
  const Term variance = layer.has_input(1) ? Term{graph, layer.input(2)} : stored(parameters.variance());
  ValueId factor = (variance + parameters.epsilon()).apply(ScalarOp::Rsqrt).value;
  if (size_of(parameters.gamma()) > 0) factor = (stored(parameters.gamma()) * Term{graph, factor}).value;
  const Term y = (Term{graph, layer.input(0)} - mean) * Term{graph, factor};
  layer.emit(size_of(parameters.beta()) > 0 ? (y + stored(parameters.beta())).value : y.value);
}

/// x / sqrt(sum + epsilon), as an RMS norm, whose sum can't overflow fp16.
void l2_norm(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  const auto& parameters = layer.parameters<mnn::L2Norm>();
  const ValueId x = image_input(layer, 0);
  const int end = parameters.across_pixels() != 0 ? 4 : 2;
  const auto count = static_cast<float>(std::max<Index>(extent_between(graph.shape(x), 1, end), 1));
  const Term unit{graph, graph.normalize(x, {1, end, parameters.epsilon() / count, false})};
  const Term factors{graph, along_axis(graph, layer.floats(parameters.scale()), 1, 4)};
  layer.emit(like_image_input(layer, (unit * (factors / std::sqrt(count))).value));
}

void local_response_norm(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  const auto& parameters = layer.parameters<mnn::LocalResponseNorm>();
  const Term x{graph, image_input(layer, 0)};
  const Term mean = local_mean_square(x, parameters.size(), parameters.within_channel() != 0);
  const Term factor = (mean * parameters.alpha() + parameters.bias()).apply(ScalarOp::Power, -parameters.beta());
  layer.emit(like_image_input(layer, (x * factor).value));
}

constexpr Operator kNormalisationOps[] = {
    {OpType::Scale, scale, "With or without a bias."},
    {OpType::LayerNorm, layer_norm, "Also RMS, group and instance norm, which the converter writes as this op."},
    {OpType::GroupNorm, group_norm},
    {OpType::InstanceNorm, batch_norm},
    {OpType::BatchNorm, batch_norm},
    {OpType::Normalize, l2_norm},
    {OpType::LRN, local_response_norm, "Across channels or within one."},
};

}  // namespace

Family normalisation_family() {
  return {"Normalisation", kNormalisationOps};
}

}  // namespace runner::from_mnn
