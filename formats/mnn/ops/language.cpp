// The ops that MNN's llmexport writes. Their tensors hold one row for each token, as [tokens, features, 1, 1].
#include "core/builder/idioms.h"
#include "core/builder/term.h"
#include "formats/mnn/operators.h"
#include "formats/mnn/weights.h"

namespace runner::from_mnn {
namespace {

/// Over axis `axis` alone.
ValueId normalise_features(const Layer& layer, const mnn::LayerNorm& norm, ValueId x, int axis) {
  GraphBuilder& graph = layer.graph;
  require(norm.groups() <= 1, "its normalisation has groups");
  Term y{graph, graph.normalize(x, {axis, axis + 1, norm.epsilon(), !norm.rms()})};
  const auto per_feature = [&](const Bytes& bytes) {
    return Term{graph, along_axis(graph, layer.floats(bytes, {graph.shape(x)[axis]}), axis, graph.rank(x))};
  };
  const Bytes gamma = layer.file.stored(norm.gamma(), layer.op, norm.external(), 0);
  const Bytes beta = layer.file.stored(norm.beta(), layer.op, norm.external(), 1);
  if (!gamma.empty()) y.value = (y * per_feature(gamma)).value;
  return beta.empty() ? y.value : (y + per_feature(beta)).value;
}

ValueId token_rows(const Layer& layer, int input) {
  require(layer.rank(input) >= 2, "input {} has rank {}, not 2 or more", input, layer.rank(input));
  const Shape shape = layer.shape(input);
  return layer.graph.reshape(layer.float_input(input), {shape[0], shape[1], 1, 1});
}

/// Rotary position embedding: feature i of a head's first half turns with feature i of its second.
void rotate_queries_and_keys(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  const auto& parameters = layer.parameters<mnn::Rotary>();
  const Index tokens = graph.shape(token_rows(layer, 0))[0], size = parameters.head_size();
  const Index stated = parameters.rotated_size(), half = (stated > 0 && stated < size ? stated : size) / 2;
  require(half > 0, "its heads have {} features", size);
  const auto table = [&](int input) {
    return Term{graph, graph.reshape(layer.float_input(input), {tokens, 1, 2, half})};
  };
  const Term signs{graph, generate(graph, {DType::Float32, {2, 1}}, [](Index i) { return i == 0 ? -1 : 1; })};

  const auto rotate = [&](int input, Index heads, const mnn::LayerNorm* norm) {
    ValueId x = graph.reshape(token_rows(layer, input), {tokens, heads, size});
    if (size_of(or_defaults(norm).gamma()) > 0) x = normalise_features(layer, *norm, x, 2);
    const Term halves{graph, graph.reshape(graph.slice(x, 2, 0, 2 * half), {tokens, heads, 2, half})};
    const Term swapped{graph, graph.slice(halves.value, 2, 1, 2, -1)};
    ValueId y = graph.reshape((halves * table(2) + swapped * signs * table(3)).value, {tokens, heads, 2 * half});
    if (2 * half < size) y = graph.concat({y, graph.slice(x, 2, 2 * half, size - 2 * half)}, 2);
    layer.emit(graph.reshape(y, {1, tokens, heads, size}), Layout::Nhwc);
  };
  rotate(0, parameters.heads(), parameters.query_norm());
  rotate(1, parameters.key_heads(), parameters.key_norm());
}

/// Several projections of one input, which may first be added to a residual and normalised.
void fused_linear(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  const auto& parameters = layer.parameters<mnn::FusedLinear>();
  const int count = size_of(parameters.projections());
  require(parameters.gated() ? count == 2 : count == 3 || count == 4, "it has {} projections", count);
  ValueId x = token_rows(layer, 0), residual = -1;
  if (parameters.normalises()) {
    residual = graph.apply(ScalarOp::Add, {x, token_rows(layer, 1)});
    x = normalise_features(layer, present(parameters.norm(), "its normalisation"), residual, 1);
  }

  const auto emit = [&](ValueId rows) {
    Shape shape = graph.shape(rows);
    shape.resize(layer.rank(0), 1);
    layer.emit(graph.reshape(rows, shape));
  };
  const auto project = [&](int index) {
    const mnn::Convolution& projection = *parameters.projections()->Get(index);
    const auto& geometry = present(projection.geometry(), "its geometry");
    const ConstantPtr weights = projection_weights(layer.file, layer.op, projection);
    require(weights != nullptr, "projection {} has no weights", index);
    if (geometry.relu() || geometry.relu6()) fail(Fault::Unsupported, "a projection's activation is not supported");
    const Index outputs = geometry.output_channels();
    const Term y{graph, graph.convolution(x, layer.weights(weights, {outputs, graph.shape(x)[1], 1, 1}), {}, {1, 1})};
    const Bytes bias = convolution_bias(layer.file, layer.op, projection);
    return bias.empty() ? y : y + Term{graph, layer.floats(bias, {outputs, 1, 1})};
  };
  if (parameters.gated()) {
    const Term gate = project(0).apply(ScalarOp::Silu);
    emit((project(1) * gate).value);
  } else {
    for (int index = 0; index < count; ++index) emit(project(index).value);
  }
  if (residual >= 0) emit(residual);
}

/// Input 0 has a row for each head of each token, and the gate a row for each token.
void gated_rms_norm(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  const ValueId heads = normalise_features(layer, layer.parameters<mnn::LayerNorm>(), token_rows(layer, 0), 1);
  const Term gate = Term{graph, layer.float_input(1)}.apply(ScalarOp::Silu);
  layer.emit((Term{graph, graph.reshape(heads, layer.shape(1))} * gate).value, layer.layout(1));
}

constexpr Operator kLanguageOps[] = {
    {OpType::RoPE, rotate_queries_and_keys, "All or part of each head, after an optional norm of queries and keys."},
    {OpType::FusedLinear, fused_linear, "Queries, keys and values, or a gated pair, after an optional residual norm."},
    {OpType::GatedRMSNorm, gated_rms_norm},
};

}  // namespace

Family language_family() {
  return {"Language models", kLanguageOps};
}

}  // namespace runner::from_mnn
