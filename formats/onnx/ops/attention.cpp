// ONNX's attention, and the fused forms that ONNX Runtime's optimiser writes.
#include <cmath>
#include <limits>

#include "formats/onnx/operators.h"
#include "formats/onnx/ops/coding.h"

namespace runner::from_onnx {
namespace {

constexpr double kHidden = -std::numeric_limits<double>::infinity();

/// From [B, S, heads * d] to [B, heads, S, d]. A tensor of rank 4 has that form already.
ValueId split_heads(GraphBuilder& graph, ValueId x, Index heads) {
  const Shape shape = graph.shape(x);
  if (shape.size() == 4) return x;
  require(shape.size() == 3 && heads > 0, "shape {} doesn't divide into {} heads", to_string(shape), heads);
  return move_axis(graph, graph.reshape(x, {shape[0], shape[1], heads, shape[2] / heads}), 2, 1);
}

ValueId merge_heads(GraphBuilder& graph, ValueId x) {
  const Shape shape = graph.shape(x);
  return graph.reshape(move_axis(graph, x, 1, 2), {shape[0], shape[2], shape[1] * shape[3]});
}

/// Queries [B, H, S, d], keys and values [B, G, T, d], and what is added to their scores.
struct Heads {
  GraphBuilder& graph;
  ValueId q, k, v;
  std::optional<ValueId> bias = {};

  Index queries() const { return graph.shape(q)[2]; }
  Index keys() const { return graph.shape(k)[2]; }
  Term key_positions() const { return {graph, positions_along(graph, keys(), 3, 4)}; }
  /// One number for each sample, shaped to meet the scores.
  Term per_sample(const Term& x) const { return {graph, along_axis(graph, x.value, 0, 4)}; }
  Term whole_number(Index number) const { return {graph, graph.scalar(static_cast<double>(number), DType::Int32)}; }

  void follow(ValueId past_keys, ValueId past_values) {
    k = graph.concat({past_keys, k}, 2);
    v = graph.concat({past_values, v}, 2);
  }
  void add(const Term& more) { bias = bias ? (Term{graph, *bias} + more).value : more.value; }
  void show_only(const Term& visible, double hidden = kHidden) {
    add(visible.select({graph, graph.scalar(0)}, {graph, graph.scalar(hidden)}));
  }
  /// Query i is at key `offset + i`, and sees so many keys on either side. -1 is all.
  void show_window(const Term& offset, Index before, Index after) {
    if (before < 0 && after < 0) return;
    const Term ahead = key_positions() - (Term{graph, positions_along(graph, queries(), 2, 4)} + offset);
    if (after >= 0) show_only(ahead.apply(ScalarOp::LessEqual, after));
    if (before >= 0) show_only(ahead.apply(ScalarOp::Negate).apply(ScalarOp::LessEqual, before));
  }

  /// Adds a key that has a fixed score for each head and a value of 0, and so only takes weight from the others.
  void add_sink(ValueId scores) {
    Shape shape = graph.shape(q);
    shape[3] = keys();
    const ValueId others = graph.broadcast(bias.value_or(graph.scalar(0)), shape);
    shape[3] = 1;
    bias = graph.concat({others, graph.broadcast(along_axis(graph, scores, 1, 4), shape)}, 3);
    for (ValueId* x : {&k, &v}) *x = graph.pad(*x, {0, 0, 0, 0}, {0, 0, 1, 0});
  }

  float scale(const Layer& layer) const {
    const float stated = layer.number("scale", 0);
    return stated != 0 ? stated : 1 / std::sqrt(static_cast<float>(graph.shape(q)[3]));
  }
  /// [B, H, S, n] times [B, G, n, m], where several heads share a matrix.
  Term grouped_product(ValueId rows, ValueId matrices) const {
    Shape shape = graph.shape(rows);
    const ValueId y = graph.matmul(reshape(graph, rows, {shape[0], graph.shape(matrices)[1], -1, shape[3]}), matrices);
    shape[3] = graph.shape(matrices)[3];
    return {graph, graph.reshape(y, shape)};
  }
  /// The scores as they are scaled, then capped, then biased, and then as probabilities.
  std::array<ValueId, 4> stages(const Layer& layer) const {
    const float cap = layer.number("softcap", 0);
    const Term scaled = grouped_product(q, transpose(graph, k)) * scale(layer);
    const Term capped = cap > 0 ? (scaled / cap).apply(ScalarOp::Tanh) * cap : scaled,
               biased = bias ? capped + Term{graph, *bias} : capped;
    return {scaled.value, capped.value, biased.value, graph.softmax(biased.value, 3)};
  }
  Term attend(const Layer& layer) const {
    return layer.number("softcap", 0) > 0 ? grouped_product(stages(layer)[3], v)
                                          : Term{graph, graph.attention(q, k, v, bias, scale(layer))};
  }
};

Heads heads_of(const Layer& layer, const std::array<ValueId, 3>& inputs, Index query_heads, Index key_heads) {
  GraphBuilder& graph = layer.graph;
  return {graph, split_heads(graph, inputs[0], query_heads), split_heads(graph, inputs[1], key_heads),
          split_heads(graph, inputs[2], key_heads)};
}

std::array<ValueId, 3> first_three(const Layer& layer) {
  return {layer.floats(0).value, layer.floats(1).value, layer.floats(2).value};
}

void refuse_inputs_from(const Layer& layer, int first) {
  for (int index = first; index < layer.input_count(); ++index) {
    if (layer.has_input(index)) fail(Fault::Unsupported, "its input {} is not supported", index);
  }
}

void attention(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  Heads heads = heads_of(layer, first_three(layer), layer.integer("q_num_heads", 0), layer.integer("kv_num_heads", 0));
  const Index fresh = heads.keys(), before = layer.integer("left_window_size", -1);
  if (layer.has_input(4)) heads.follow(layer.floats(4).value, layer.floats(5).value);
  if (layer.has_input(3)) {
    const bool flags = is_integer(held_as(layer.type(3)));
    // From opset 24 on, a short mask hides the keys that it leaves out.
    std::vector<Index> none(layer.rank(3)), missing = none;
    if (layer.rank(3) > 0 && (layer.node.opset >= 24 || layer.shape(3).back() > 1))
      missing.back() = heads.keys() - layer.shape(3).back();
    const Term mask{graph, graph.pad(layer.input(3), none, missing, flags ? 0 : kHidden)};
    flags ? heads.show_only(mask) : heads.add(mask);
  }
  if (layer.has_input(6))
    heads.show_only(heads.key_positions().apply(ScalarOp::Less, heads.per_sample(layer.indices(6))));
  heads.show_window(layer.has_input(6) ? heads.per_sample(layer.indices(6)) - heads.queries()
                                       : heads.whole_number(heads.keys() - fresh),
                    before, layer.flag("is_causal") ? 0 : layer.integer("right_window_size", -1));

  const int stage = resolve_axis(layer.integer("qk_matmul_output_mode", 0), 4);
  ValueId scores = layer.wants_output(3) ? heads.stages(layer)[stage] : -1, y = -1;
  if (heads.bias && (layer.has_input(3) || layer.has_input(6) || before >= 0)) {
    // A query that sees no key gives zeros.
    const Term bias{graph, graph.rank(*heads.bias) > 0 ? *heads.bias : graph.reshape(*heads.bias, {1})},
        zero = bias.number(0);
    const Term sees = Term{graph, graph.reduce(bias.apply(ScalarOp::NotEqual, kHidden).value, Reduce::Kind::Max, {-1})};
    heads.bias = sees.select(bias, zero).value;
    y = sees.select(heads.attend(layer), zero).value;
    if (scores >= 0 && stage == 3) scores = sees.select({graph, scores}, zero).value;
  } else {
    y = heads.attend(layer).value;
  }
  layer.emit(layer.rank(0) == 4 ? y : merge_heads(graph, y));
  layer.emit(heads.k);
  layer.emit(heads.v, layer.type(2));
  if (scores >= 0) layer.emit(scores);
}

void flexible_attention(Layer& layer) {
  layer.shape(0, 4);
  const Heads heads = heads_of(layer, first_three(layer), 0, 0);
  const auto modified = [&](std::string_view attribute, ValueId x) {
    if (!layer.has(attribute)) return x;
    const std::vector<Operand> results = layer.call(layer.subgraph(attribute), std::array{Operand{x}});
    require(results.size() == 1, "its {} has {} outputs", attribute, results.size());
    return layer.graph.reshape(layer.tracer.value_of(results[0]), layer.graph.shape(x));
  };
  const ValueId probabilities = layer.graph.softmax(modified("score_mod", heads.stages(layer)[0]), 3);
  layer.emit(heads.grouped_product(modified("prob_mod", probabilities), heads.v));
}

/// Turns pairs of the first features of x [B, H, S, d] by angles whose cosines and sines are [B, S, pairs].
ValueId rotated(GraphBuilder& graph, ValueId x, ValueId cosines, ValueId sines, bool interleaved) {
  require(graph.rank(cosines) == 3, "its cosines have shape {}", to_string(graph.shape(cosines)));
  Shape shape = graph.shape(x);
  const Index pairs = graph.shape(cosines)[2], step = interleaved ? 2 : 1;
  const Term c{graph, insert_axis(graph, cosines, 1)}, s{graph, insert_axis(graph, sines, 1)};
  const Term a{graph, graph.slice(x, 3, 0, pairs, step)},
      b{graph, graph.slice(x, 3, interleaved ? 1 : pairs, pairs, step)};
  const ValueId rest = graph.slice(x, 3, 2 * pairs, shape[3] - 2 * pairs);
  const std::vector<ValueId> halves{(a * c - b * s).value, (a * s + b * c).value};
  shape[3] = 2 * pairs;
  return graph.concat({graph.reshape(interleaved ? stack(graph, halves, 4) : graph.concat(halves, 3), shape), rest}, 3);
}

/// The tables of cosines and sines are the inputs from `first` on, and `positions` pick their rows.
ValueId rotated_by_tables(const Layer& layer, ValueId x, int first, std::optional<ValueId> positions,
                          bool interleaved) {
  GraphBuilder& graph = layer.graph;
  const Index features = layer.integer("rotary_embedding_dim", 0);
  const auto angles = [&](int input) {
    const ValueId rows = positions ? graph.take(layer.floats(input).value, *positions, 0) : layer.floats(input).value;
    return features > 0 ? graph.slice(rows, -1, 0, features / 2) : rows;
  };
  const ValueId cosines = angles(first);
  return rotated(graph, x, cosines, angles(first + 1), interleaved);
}

void emit_rotated(Layer& layer, ValueId x, int tables, std::optional<ValueId> positions) {
  const ValueId y = rotated_by_tables(layer, x, tables, positions, layer.flag("interleaved"));
  layer.emit(layer.rank(0) == 4 ? y : merge_heads(layer.graph, y));
}

void rotary_embedding(Layer& layer) {
  const ValueId x = split_heads(layer.graph, layer.floats(0).value, layer.integer("num_heads", 0));
  emit_rotated(layer, x, 1, layer.has_input(3) ? std::optional(layer.indices(3).value) : std::nullopt);
}

/// A single position is that of the first token.
void runtime_rotary_embedding(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  if (layer.flag("is_packed_batching")) fail(Fault::Unsupported, "packed batches are not supported");
  const Index stated = layer.integer("num_heads", 0), features = std::max<Index>(2 * layer.shape(2, 2)[1], 1);
  const ValueId x = split_heads(graph, layer.floats(0).value,
                                stated > 0 ? stated : layer.shape(0)[resolve_axis(-1, layer.rank(0))] / features);
  const Term given = layer.indices(1);
  emit_rotated(
      layer, x, 2,
      (layer.rank(1) < 2 ? given + Term{graph, positions_along(graph, graph.shape(x)[2], 1, 2)} : given).value);
}

/// Parts of the last axis, of these sizes.
std::array<ValueId, 3> in_three(GraphBuilder& graph, ValueId x, const std::vector<Index>& sizes) {
  require(sizes.size() == 3 && sizes[0] + sizes[1] + sizes[2] == graph.shape(x)[resolve_axis(-1, graph.rank(x))],
          "its queries, keys and values don't make up shape {}", to_string(graph.shape(x)));
  return {graph.slice(x, -1, 0, sizes[0]), graph.slice(x, -1, sizes[0], sizes[1]),
          graph.slice(x, -1, sizes[0] + sizes[1], sizes[2])};
}

/// The mask has flags, or each sample's end, which its start may follow. The bias is the next input that is given.
void emit_masked_attention(Layer& layer, Heads& heads, int mask, int bias) {
  GraphBuilder& graph = layer.graph;
  const double hidden = layer.number("mask_filter_value", -10000);
  const Index batch = graph.shape(heads.q)[0];
  if (layer.has_input(mask)) {
    const Shape shape = layer.shape(mask);
    const ValueId given = layer.indices(mask).value;
    const auto bound = [&](Index which) {
      return heads.per_sample({graph, graph.slice(given, 0, which * batch, batch)});
    };
    if (shape.size() == 2 || shape.size() == 3) {
      heads.show_only(heads.whole_number(0).apply(ScalarOp::Less,
                                                  Term{graph, reshape(graph, given, {shape[0], 1, -1, shape.back()})}),
                      hidden);
    } else if (shape == Shape{batch} || shape == Shape{2 * batch}) {
      const Term keys = heads.key_positions(), early = keys.apply(ScalarOp::Less, bound(0));
      heads.show_only(shape[0] == batch ? early : early * bound(1).apply(ScalarOp::LessEqual, keys), hidden);
    } else {
      fail(Fault::Unsupported, "a mask of shape {} is not supported", to_string(shape));
    }
  }
  if (layer.has_input(bias)) heads.add(layer.floats(bias));
  if (layer.flag("unidirectional")) heads.show_window(heads.whole_number(heads.keys() - heads.queries()), -1, 0);
  layer.emit(merge_heads(graph, heads.attend(layer).value));
}

/// Inputs: x, weights, bias, mask, past keys and values together, and the scores' bias.
void projected_attention(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  refuse_inputs_from(layer, 6);
  if (layer.flag("do_rotary") || layer.flag("past_present_share_buffer"))
    fail(Fault::Unsupported, "rotation and shared buffers are not supported");
  const std::vector<Index> sizes = layer.has("qkv_hidden_sizes") ? layer.integers("qkv_hidden_sizes")
                                                                 : std::vector<Index>(3, layer.shape(1, 2)[1] / 3);
  const Operand all = project(layer, layer.operand(0), {layer.operand(1), true},
                              layer.has_input(2) ? std::optional(layer.floats(2).value) : std::nullopt);
  Heads heads =
      heads_of(layer, in_three(graph, all.value, sizes), layer.integer("num_heads"), layer.integer("num_heads"));
  if (layer.has_input(4)) {
    const ValueId past_keys = element_at(graph, layer.floats(4).value, 0, 0);
    heads.follow(past_keys, element_at(graph, layer.floats(4).value, 0, 1));
  }
  emit_masked_attention(layer, heads, 3, 5);
  if (layer.wants_output(1)) layer.emit(stack(graph, {heads.k, heads.v}, 0));
}

/// Inputs: codes, weights, bias, their two scales, mask, their two zeros, and the past.
void quantised_attention(Layer& layer) {
  std::vector<Operand> given = layer.inputs;
  given.resize(9);
  const Operand x = dequantised(layer, layer.operand(0), {layer.operand(3), given[6]});
  const Operand weights = dequantised(layer, layer.operand(1), {layer.operand(4), given[7]});
  layer.inputs = {x, weights, given[2], given[5], given[8]};
  projected_attention(layer);
}

/// The last input that is given is [B, S, heads, parts, d], and holds those that are left out too.
std::array<ValueId, 3> unpacked_inputs(const Layer& layer) {
  const int packed = layer.has_input(1) ? 1 : 0;
  const Shape shape = layer.shape(packed, 5);
  require(shape[3] == 3 - packed, "its packed input has shape {}", to_string(shape));
  std::array<ValueId, 3> inputs{layer.floats(0).value};
  for (int index = packed; index < 3; ++index) {
    const ValueId part = element_at(layer.graph, layer.floats(packed).value, 3, index - packed);
    inputs[index] = layer.graph.reshape(part, {shape[0], shape[1], shape[2] * shape[4]});
  }
  return inputs;
}

/// Inputs: queries, keys, values, their biases together, mask, the scores' bias, past keys and past values.
void multi_head_attention(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  refuse_inputs_from(layer, 8);
  if (layer.wants_output(3)) fail(Fault::Unsupported, "an output of scores is not supported");
  std::array<ValueId, 3> inputs = layer.has_input(2) ? first_three(layer) : unpacked_inputs(layer);
  if (layer.has_input(3)) {
    const Index width = graph.shape(inputs[0])[resolve_axis(2, graph.rank(inputs[0]))];
    const auto biases = in_three(graph, layer.floats(3).value, {width, width, layer.shape(3, 1)[0] - 2 * width});
    // Keys and values that are in heads already come from a cache, with their biases.
    for (const int i : {0, 1, 2})
      inputs[i] = graph.rank(inputs[i]) == 4 ? inputs[i] : graph.apply(ScalarOp::Add, {inputs[i], biases[i]});
  }
  Heads heads = heads_of(layer, inputs, layer.integer("num_heads"), layer.integer("num_heads"));
  if (layer.has_input(6)) heads.follow(layer.floats(6).value, layer.floats(7).value);
  emit_masked_attention(layer, heads, 4, 5);
  layer.emit(heads.k);
  layer.emit(heads.v);
}

/// Inputs: queries, keys, values, their past, each sample's last position, the longest's length, cosines, sines,
/// positions, the scores' bias and the sinks. New keys are written after each sample's own past.
void group_query_attention(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  refuse_inputs_from(layer, 12);
  if (layer.flag("sliding_window_cache") || layer.wants_output(3) || !layer.flag("causal", true)) {
    fail(Fault::Unsupported, "a sliding cache, an output of scores and seeing later keys are not supported");
  }
  const Index query_heads = layer.integer("num_heads"), key_heads = layer.integer("kv_num_heads");
  require(query_heads > 0 && key_heads > 0, "it has no heads");
  const Index depth = layer.shape(0, 3)[2] / (query_heads + 2 * key_heads);
  Heads heads = heads_of(layer,
                         layer.has_input(1) ? first_three(layer)
                                            : in_three(graph, layer.floats(0).value,
                                                       {query_heads * depth, key_heads * depth, key_heads * depth}),
                         query_heads, key_heads);
  const Index fresh = heads.keys(), total = layer.input_integer(6),
              held = layer.has_input(3) ? layer.shape(3, 4)[2] : 0;
  const Term past =
      total == fresh ? heads.per_sample(heads.whole_number(0)) : heads.per_sample(layer.indices(5)) + (1 - fresh);
  if (layer.flag("do_rotary")) {
    const Term counted =
        Term{graph, along_axis(graph, past.value, 0, 2)} + Term{graph, positions_along(graph, fresh, 1, 2)};
    const ValueId positions = layer.has_input(9) ? layer.indices(9).value : counted.value;
    for (ValueId* x : {&heads.q, &heads.k})
      *x = rotated_by_tables(layer, *x, 7, positions, layer.flag("rotary_interleaved"));
  }
  if (held > 0) {
    heads.follow(layer.floats(3).value, layer.floats(4).value);
    // The past may be a buffer with room to spare. Its unused end is zeros, which the index -1 reads.
    const Term place{graph, positions_along(graph, std::max(held, total), 2, 4)}, step = place - past;
    const Term source = step.apply(ScalarOp::Less, 0)
                            .select(place, step.apply(ScalarOp::Less, fresh).select(step + held, step.number(-1)));
    for (ValueId* x : {&heads.k, &heads.v}) {
      Shape shape = graph.shape(*x);
      shape[2] = std::max(held, total);
      *x = graph.add(Gather{2}, {*x, source.value}, {DType::Float32, shape});
    }
  }
  if (layer.has_input(10)) heads.add(layer.floats(10));
  const Index window = layer.integer("local_window_size", -1);
  heads.show_window(past, window > 0 ? window - 1 : -1, 0);
  Heads seen = heads;
  if (layer.has_input(11) || layer.integer("smooth_softmax", 0) == 1)
    seen.add_sink(layer.has_input(11) ? layer.floats(11).value : graph.scalar(0));
  layer.emit(merge_heads(graph, seen.attend(layer).value));
  layer.emit(heads.k);
  layer.emit(heads.v);
}

constexpr Operator kAttentionOps[] = {
    {"Attention", attention},
    {"RotaryEmbedding", rotary_embedding},
    {"ai.onnx.preview.FlexAttention", flexible_attention},
    {"com.microsoft.Attention", projected_attention, "Without rotation or shared buffers."},
    {"com.microsoft.QAttention", quantised_attention},
    {"com.microsoft.MultiHeadAttention", multi_head_attention, "Without shared buffers."},
    {"com.microsoft.GroupQueryAttention", group_query_attention, "Without a quantised or sliding cache."},
    {"com.microsoft.RotaryEmbedding", runtime_rotary_embedding},
};

}  // namespace

Family attention_family() {
  return {"Attention", kAttentionOps};
}

}  // namespace runner::from_onnx
