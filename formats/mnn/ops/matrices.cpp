#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "core/builder/attention_caches.h"
#include "core/builder/idioms.h"
#include "core/builder/term.h"
#include "formats/common/linear_algebra.h"
#include "formats/mnn/operators.h"
#include "formats/mnn/weights.h"

namespace runner::from_mnn {
namespace {

ValueId multiply_integers(GraphBuilder& graph, ValueId a, ValueId b) {
  const ValueId products = graph.apply(ScalarOp::Multiply, {insert_axis(graph, a, -1), insert_axis(graph, b, -3)});
  return element_at(graph, graph.reduce(products, Reduce::Kind::Sum, {-2}), -2, 0);
}

void multiply(Layer& layer, bool transpose_a, bool transpose_b) {
  GraphBuilder& graph = layer.graph;
  const bool integers = is_integer(graph.dtype(layer.input(0))) && is_integer(graph.dtype(layer.input(1)));
  const auto operand = [&](int index, bool transposed) {
    ValueId x = integers ? layer.input(index) : layer.float_input(index);
    if (graph.rank(x) < 2) return insert_axis(graph, x, index);
    return transposed ? layer.derive_once(x, [&] { return transpose(graph, x); }) : x;
  };
  const ValueId a = operand(0, transpose_a), b = operand(1, transpose_b);
  ValueId y = integers ? multiply_integers(graph, a, b) : graph.matmul(a, b);
  if (layer.has_input(2)) y = graph.apply(ScalarOp::Add, {y, reshape(graph, layer.input(2), {-1})});

  // A vector's added axis goes again.
  if (layer.rank(0) == 1) y = element_at(graph, y, -2, 0);
  if (layer.rank(1) == 1) y = element_at(graph, y, -1, 0);
  layer.emit(y);
}

template <typename Table>
void matrix_product(Layer& layer) {
  const auto& parameters = layer.parameters_or_defaults<Table>();
  multiply(layer, parameters.transpose_a(), parameters.transpose_b());
}

/// As a 1x1 convolution, whose weights have the same order.
void inner_product(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  const auto& parameters = layer.parameters<mnn::InnerProduct>();
  const Index outputs = parameters.output_channels();
  const ValueId x = reshape(graph, layer.float_input(0), {extent_between(layer.shape(0), 0, 1), -1, 1, 1});
  const Index depth = graph.shape(x)[1];
  ConstantPtr weights = layer_weights(layer.file, layer.op);
  if (!weights) {
    weights = random_weights(layer.file, layer.op, element_count({outputs, depth}), 0,
                             std::sqrt(3.0F / static_cast<float>(depth)));
  }
  ValueId y = graph.convolution(x, layer.weights(weights, {outputs, depth, 1, 1}), {}, {1, 1});
  if (size_of(parameters.bias()) > 0)
    y = graph.apply(ScalarOp::Add, {y, layer.floats(parameters.bias(), {outputs, 1, 1})});
  Shape shape = graph.shape(y);
  shape.resize(std::max(layer.rank(0), 2), 1);
  layer.emit(graph.reshape(y, shape));
}

/// Operands are [B, S, heads, d], and the result is [B, S, heads * d].
ValueId attend(GraphBuilder& graph, ValueId q, ValueId k, ValueId v, std::optional<ValueId> mask, float scale = 0,
               AttentionCaches* caches = nullptr) {
  const auto heads_first = [&](ValueId x) { return graph.permute(x, {0, 2, 1, 3}); };
  q = heads_first(q);
  const Shape shape = graph.shape(q);
  if (scale == 0) scale = 1 / std::sqrt(static_cast<float>(shape[3]));
  k = heads_first(k);
  v = heads_first(v);
  const ValueId y =
      caches != nullptr ? caches->attend(graph, q, k, v, mask, scale) : graph.attention(q, k, v, mask, scale);
  return reshape(graph, heads_first(y), {shape[0], shape[2], -1});
}

/// What to add to the scores. A scalar zero means that no query sees a later key, and so does no mask in a decoder,
/// which is known by its cache.
std::optional<ValueId> attention_mask(const Layer& layer, Index queries, Index keys) {
  GraphBuilder& graph = layer.graph;
  const Term zero{graph, graph.scalar(0)}, hidden{graph, graph.scalar(-std::numeric_limits<double>::infinity())};
  if (layer.has_input(3) && layer.rank(3) > 0) {
    const Term mask{graph, layer.input(3)};
    return is_integer(graph.dtype(mask.value)) ? mask.select(zero, hidden).value : mask.value;
  }
  const bool causal =
      layer.has_input(3) ? layer.input_number(3) < 1e-6 : layer.parameters_or_defaults<mnn::Attention>().cached();
  if (!causal) return std::nullopt;
  const Term query{graph, positions_along(graph, queries, 0, 2)}, key{graph, positions_along(graph, keys, 1, 2)};
  return key.apply(ScalarOp::LessEqual, query + (keys - queries)).select(zero, hidden).value;
}

void attention(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  const auto& parameters = layer.parameters_or_defaults<mnn::Attention>();
  require(layer.rank(0) == 4 && layer.rank(1) == 4, "its queries and keys must have rank 4");
  const Shape keys = layer.shape(1);
  const ValueId values = reshape(graph, layer.float_input(2), {keys[0], keys[1], keys[2], -1});
  const ValueId y = attend(graph, layer.float_input(0), layer.float_input(1), values,
                           attention_mask(layer, layer.shape(0)[1], keys[1]), parameters.scale(),
                           parameters.cached() ? graph.attention_caches() : nullptr);
  if (!parameters.packed_output()) return layer.emit(y);
  layer.emit(reshape(graph, y, {-1, graph.shape(y)[2], 1, 1}), Layout::Packed);
}

std::string unsupported_attention(const mnn::Op& op) {
  const auto& parameters = or_defaults(op.parameters_as_Attention());
  if (size_of(parameters.shared_cache()) > 0 || parameters.shared_cache_index() >= 0) return "another layer's keys";
  return size_of(op.inputs()) > 4 ? "sinks" : "";
}

/// From [B, S, heads * parts * d] to [B, S, heads, d].
ValueId head_part(const Layer& layer, int input, Index heads, Index parts, Index part) {
  require(layer.rank(input) == 3, "input {} has rank {}, not 3", input, layer.rank(input));
  const Shape shape = layer.shape(input);
  return element_at(layer.graph, reshape(layer.graph, layer.float_input(input), {shape[0], shape[1], heads, parts, -1}),
                    3, part);
}

void self_attention(Layer& layer) {
  const auto part = [&](Index index) {
    return head_part(layer, 0, layer.parameters<mnn::SelfAttention>().heads(), 3, index);
  };
  const ValueId q = part(0), k = part(1), v = part(2);
  layer.emit(attend(layer.graph, q, k, v, std::nullopt));
}

void cross_attention(Layer& layer) {
  const Index heads = layer.parameters<mnn::CrossAttention>().heads();
  const ValueId q = head_part(layer, 0, heads, 1, 0), k = head_part(layer, 1, heads, 2, 0),
                v = head_part(layer, 1, heads, 2, 1);
  layer.emit(attend(layer.graph, q, k, v, std::nullopt));
}

/// (signal [B, length, 1 or 2], step, window) gives [B, frames, bins, 2], as a product with the Fourier matrix.
void short_time_fourier(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  require(layer.rank(0) == 2 || layer.rank(0) == 3, "its signal has rank {}, not 2 or 3", layer.rank(0));
  const Shape shape = layer.shape(0);
  const Index parts = shape.size() == 3 ? shape[2] : 1, step = layer.input_integer(1),
              size = element_count(layer.shape(2));
  require(step > 0 && size > 0 && size <= shape[1] && (parts == 1 || parts == 2),
          "its step or window doesn't suit its signal");
  const Index frames = (shape[1] - size) / step + 1;
  const Index bins = layer.parameters_or_defaults<mnn::Stft>().one_sided() ? size / 2 + 1 : size;

  const ValueId fourier = generate(graph, {DType::Float32, {size, parts, bins, 2}}, [&](Index i) {
    const Index time = i / (2 * bins * parts), quarter_turns = i / (2 * bins) % parts - i % 2;
    const double turns = static_cast<double>(time * (i / 2 % bins) % size) / static_cast<double>(size);
    return std::cos(2 * std::numbers::pi * (static_cast<double>(quarter_turns) / 4 - turns));
  });
  const ValueId weights = graph.apply(ScalarOp::Multiply, {fourier, along_axis(graph, layer.float_input(2), 0, 4)});
  const ValueId windows =
      graph.strided(layer.float_input(0), {0, {shape[1] * parts, step * parts, 1}}, {shape[0], frames, size * parts});
  layer.emit(
      graph.reshape(graph.matmul(windows, reshape(graph, weights, {-1, 2 * bins})), {shape[0], frames, bins, 2}));
}

void matrix_determinant(Layer& layer) {
  layer.emit(determinant(layer.graph, layer.input(0)));
}

constexpr Operator kMatrixOps[] = {
    {OpType::MatMul, matrix_product<mnn::MatMul>, "Transposes, vectors, broadcast batches and a bias."},
    {OpType::BatchMatMul, matrix_product<mnn::BatchMatMul>},
    {OpType::InnerProduct, inner_product},
    {OpType::Attention, attention,
     "Grouped heads, and causal or given masks. Every run starts with an empty key-value cache.",
     unsupported_attention},
    {OpType::FmhaV2, self_attention},
    {OpType::Fmhca, cross_attention},
    {OpType::Stft, short_time_fourier},
    {OpType::Det, matrix_determinant, "Up to 512 rows."},
};

}  // namespace

Family matrix_family() {
  return {"Matrix products and attention", kMatrixOps};
}

}  // namespace runner::from_mnn
