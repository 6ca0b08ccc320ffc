#include <algorithm>
#include <cmath>
#include <limits>

#include "core/builder/attention_caches.h"
#include "core/builder/idioms.h"
#include "core/builder/term.h"
#include "formats/common/linear_algebra.h"
#include "formats/common/products.h"
#include "formats/mnn/operators.h"
#include "formats/mnn/weights.h"

namespace runner::from_mnn {
namespace {

void multiply(Layer& layer, bool transpose_a, bool transpose_b) {
  GraphBuilder& graph = layer.graph;
  const auto operand = [&](int index, bool transposed) {
    const ValueId x = layer.input(index);
    return transposed && graph.rank(x) >= 2 ? layer.derive_once(x, [&] { return transpose(graph, x); }) : x;
  };
  const ValueId a = operand(0, transpose_a), b = operand(1, transpose_b);
  layer.emit(with_vectors_as_matrices(graph, a, b, [&](ValueId left, ValueId right) {
    const ValueId y = matrix_product_of(graph, left, right);
    return layer.has_input(2) ? graph.apply(ScalarOp::Add, {y, reshape(graph, layer.input(2), {-1})}) : y;
  }));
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

void short_time_fourier(Layer& layer) {
  layer.emit(fourier_of_frames(layer.graph, layer.float_input(0), layer.input_integer(1), layer.float_input(2),
                               layer.parameters_or_defaults<mnn::Stft>().one_sided()));
}

void matrix_determinant(Layer& layer) {
  layer.emit(determinant(layer.graph, layer.input(0)));
}

constexpr Operator kMatrixOps[] = {
    {OpType::MatMul, matrix_product<mnn::MatMul>, "Transposes, vectors, broadcast batches and a bias."},
    {OpType::BatchMatMul, matrix_product<mnn::BatchMatMul>},
    {OpType::InnerProduct, inner_product},
    {OpType::Attention, attention,
     "Grouped heads, and causal or given masks. It can keep its keys and values from run to run.",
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
