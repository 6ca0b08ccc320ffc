// Recurrent layers, unrolled. The inputs of all steps go through their weights in one product.
#include "formats/common/recurrent.h"

#include <cmath>

#include "formats/onnx/operators.h"
#include "formats/onnx/ops/activations.h"

namespace runner::from_onnx {
namespace {

struct Cell {
  Index gates;
  int activations;  ///< For each direction.
};
constexpr Cell kPlainCell{1, 1}, kGruCell{3, 2}, kLstmCell{4, 3};

/// Those that take parameters use up the lists of alphas and betas in turn.
void read_activations(const Layer& layer, const Cell& cell, Index direction, Direction& recurrence) {
  const Attribute* stated = layer.find("activations");
  const std::array lists{layer.find("activation_alpha"), layer.find("activation_beta")};
  std::array<std::size_t, 2> used{};
  const bool clips = layer.has("clip");
  const float bound = layer.number("clip", 0);
  for (Index index = 0; index < (direction + 1) * cell.activations; ++index) {
    const Index role = cell.activations == 1 ? 1 : index % cell.activations;
    require(stated == nullptr || index < std::ssize(stated->texts), "it has too few activations");
    const Activation& activation = activation_named(stated != nullptr ? stated->texts[index]
                                                    : role == 0       ? "Sigmoid"
                                                                      : "Tanh");
    std::array<float, 2> parameters = activation.defaults;
    for (const int i : {0, 1}) {
      if (!activation.attributes[i].empty() && lists[i] != nullptr && used[i] < lists[i]->numbers.size())
        parameters[i] = lists[i]->numbers[used[i]++];
    }
    recurrence.activations[role] = [=, function = activation.function](const Term& x) {
      return function(clips && role < 2 ? Term{x.graph, x.graph.clamp(x.value, -bound, bound)} : x, parameters[0],
                      parameters[1]);
    };
  }
}

/// The weights are [D, I, gates * H] and [D, H, gates * H].
void emit_recurrence(Layer& layer, const Cell& cell, ValueId input_weights, ValueId state_weights) {
  GraphBuilder& graph = layer.graph;
  const bool batch_first = layer.flag("layout");
  const auto time_first = [&](int input) {
    return move_axis(graph, layer.floats(input).value, batch_first ? 1 : 0, 0);
  };
  const int sense = layer.choice("direction", {"forward", "reverse", "bidirectional"});
  const Index directions = sense == 2 ? 2 : 1, batch = layer.shape(0, 3)[batch_first ? 0 : 1];
  const Index units = graph.shape(state_weights).back() / cell.gates, width = cell.gates * units;
  require(graph.shape(state_weights) == Shape{directions, units, width} &&
              graph.shape(input_weights) == Shape{directions, layer.shape(0)[2], width},
          "its weights don't suit its input and its directions");
  if (layer.flag("input_forget")) fail(Fault::Unsupported, "coupled input and forget gates are not supported");

  std::vector<Pass> passes;
  for (Index direction = 0; direction < directions; ++direction) {
    const auto own = [&](ValueId both, const Shape& shape) {
      return graph.reshape(element_at(graph, both, 0, direction), shape);
    };
    const auto initial = [&](int input) {
      return layer.has_input(input) ? own(time_first(input), {batch, units})
                                    : filled(graph, {DType::Float32, {batch, units}});
    };
    const ValueId biases =
        layer.has_input(3) ? own(layer.floats(3).value, {2, width}) : filled(graph, {DType::Float32, {2, width}});
    // A GRU's candidate keeps its second bias apart.
    const Index shared = cell.gates == kGruCell.gates ? 2 * units : width;
    const ValueId second = element_at(graph, biases, 0, 1), weights = own(state_weights, {units, width});
    const Term bias = Term{graph, element_at(graph, biases, 0, 0)} +
                      Term{graph, graph.pad(graph.slice(second, 0, 0, shared), {0}, {width - shared})};
    const Term inputs = Term{graph, graph.matmul(time_first(0), element_at(graph, input_weights, 0, direction))} + bias;

    Direction recurrence{graph, layer.tracer.steps, inputs.value, {initial(5)}, sense == 1 || direction == 1};
    if (layer.has_input(4)) recurrence.lengths = graph.reshape(layer.indices(4).value, {batch});
    read_activations(layer, cell, direction, recurrence);
    if (cell.gates == kLstmCell.gates) {
      recurrence.initial.push_back(initial(6));
      passes.push_back(
          lstm_pass(recurrence, weights, {0, 1, 2, 3},
                    layer.has_input(7) ? std::optional(own(layer.floats(7).value, {3, units})) : std::nullopt));
    } else if (cell.gates == kGruCell.gates) {
      passes.push_back(
          gru_pass(recurrence, {graph.slice(weights, 1, 0, shared), graph.slice(weights, 1, shared, units),
                                graph.slice(second, 0, shared, units), layer.flag("linear_before_reset")}));
    } else {
      passes.push_back(rnn_pass(recurrence, weights));
    }
  }
  for (const ValueId y : join_passes(graph, passes)) layer.emit(batch_first ? move_axis(graph, y, -2, 0) : y);
}

template <const Cell& cell>
void recurrent(Layer& layer) {
  const ValueId input_weights = transpose(layer.graph, layer.floats(1).value);
  emit_recurrence(layer, cell, input_weights, transpose(layer.graph, layer.floats(2).value));
}

/// Each direction's weights have one scale, or one for each column.
void quantised_lstm(Layer& layer) {
  const auto weights = [&](int codes, int scale) {
    const auto spread = [&](int input) {
      return Term{layer.graph, reshape(layer.graph, layer.floats(input).value, {layer.shape(codes, 3)[0], 1, -1})};
    };
    return ((layer.floats(codes) - spread(scale + 1)) * spread(scale)).value;
  };
  const ValueId input_weights = weights(1, 8);
  emit_recurrence(layer, kLstmCell, input_weights, weights(2, 10));
}

/// Inputs: queries, keys and values [B, T, heads * d], then a state [B, heads, dk, dv], its decay and its update rate.
void linear_attention(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  const int rule = layer.choice("update_rule", {"gated_delta", "gated", "delta", "linear"});
  const Shape shape = layer.shape(0, 3);
  const Index batch = shape[0], steps = shape[1], query_heads = layer.integer("q_num_heads"),
              key_heads = layer.integer("kv_num_heads");
  const Index heads = std::max(layer.integer("v_num_heads", 0), key_heads);
  require(query_heads > 0 && key_heads > 0 && query_heads % key_heads == 0 && heads % key_heads == 0,
          "its numbers of heads don't suit each other");
  check_trips(steps - 1);
  // State heads are [key heads, repeats], and a step's queries are rows.
  const Index repeats = heads / key_heads, depth = shape[2] / query_heads, width = layer.shape(2, 3)[2] / heads;
  const Shape state_shape{batch, key_heads, repeats, depth, width};
  const float scale = layer.number("scale", 0) != 0 ? layer.number("scale") : 1 / std::sqrt(static_cast<float>(depth));

  ValueId state = layer.has_input(3) ? graph.reshape(layer.floats(3).value, state_shape)
                                     : filled(graph, {DType::Float32, state_shape});
  std::vector<ValueId> outputs{
      filled(graph, {DType::Float32, {batch, 0, element_count({query_heads, repeats, width})}})};
  std::vector<ValueId> states{filled(graph, {DType::Float32, {batch, 0, heads, depth, width}})};
  for (Index time = 0; time < steps; ++time) {
    layer.tracer.steps.count();
    const auto now = [&](int input, const Shape& as) {
      return Term{graph, reshape(graph, graph.slice(layer.floats(input).value, 1, time, 1), as)};
    };
    const auto times_state = [&](const Term& rows) { return Term{graph, graph.matmul(rows.value, state)}; };
    if (rule <= 1) state = (Term{graph, state} * now(4, {batch, key_heads, repeats, -1, 1}).apply(ScalarOp::Exp)).value;
    ValueId update = now(2, {batch, key_heads, repeats, 1, width}).value;
    if (rule % 2 == 0) {
      const Term rate =
          now(5, layer.shape(5, 3)[2] == 1 ? Shape{batch, 1, 1, 1, 1} : Shape{batch, key_heads, repeats, 1, 1});
      update = ((Term{graph, update} - times_state(now(1, {batch, key_heads, 1, 1, depth}))) * rate).value;
    }
    state = (now(1, {batch, key_heads, 1, depth, 1}) * Term{graph, update} + Term{graph, state}).value;
    outputs.push_back(
        reshape(graph, (times_state(now(0, {batch, key_heads, 1, -1, depth})) * scale).value, {batch, 1, -1}));
    if (layer.wants_output(2)) states.push_back(graph.reshape(state, {batch, 1, heads, depth, width}));
  }
  const ElementType state_type = layer.type(layer.has_input(3) ? 3 : 0);
  layer.emit(graph.concat(outputs, 1));
  layer.emit(graph.reshape(state, {batch, heads, depth, width}), state_type);
  layer.emit(graph.concat(states, 1), state_type);
}

constexpr Operator kRecurrentOps[] = {
    {"RNN", recurrent<kPlainCell>},
    {"GRU", recurrent<kGruCell>},
    {"LSTM", recurrent<kLstmCell>, "Without coupled input and forget gates."},
    {"LinearAttention", linear_attention, "Unrolled, one token at a time."},
    {"com.microsoft.DynamicQuantizeLSTM", quantised_lstm, "Its inputs and its state stay floats."},
};

}  // namespace

Family recurrent_family() {
  return {"Recurrent layers", kRecurrentOps};
}

}  // namespace runner::from_onnx
