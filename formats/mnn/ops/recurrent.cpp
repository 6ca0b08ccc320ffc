// Recurrent layers, unrolled. The inputs of all steps go through their weights in one product.
#include "formats/common/recurrent.h"

#include "core/builder/idioms.h"
#include "core/builder/term.h"
#include "formats/mnn/operators.h"

namespace runner::from_mnn {
namespace {

/// Emits [T, D, B, H] if asked to, then each part of the last state as [D, B, H].
void emit_passes(Layer& layer, const std::vector<Pass>& passes, bool all_steps) {
  const std::vector<ValueId> results = join_passes(layer.graph, passes);
  for (const ValueId result : std::span(results).subspan(all_steps ? 0 : 1)) layer.emit(result);
}

Shape sequence_shape(const Layer& layer) {
  require(layer.rank(0) == 3, "its input has shape {}, not time, batch and features", to_string(layer.shape(0)));
  return layer.shape(0);
}

ValueId initial_state(const Layer& layer, int input, Index direction, const Shape& shape) {
  if (!layer.has_input(input)) return filled(layer.graph, {DType::Float32, shape});
  return element_at(layer.graph, reshape(layer.graph, layer.float_input(input), {-1, shape[0], shape[1]}), 0,
                    direction);
}

/// x is [T, B, I], and the weights are [gates * H, I] and [gates * H, H]. A state with one part means a plain RNN.
Pass lstm_direction(const Layer& layer, ValueId x, ValueId input_weights, ValueId state_weights, ValueId bias,
                    const RecurrentState& initial, const GateOrder& order, bool backwards) {
  GraphBuilder& graph = layer.graph;
  const ValueId inputs = graph.apply(ScalarOp::Add, {graph.matmul(x, transpose(graph, input_weights)), bias});
  const Direction recurrence{graph, layer.tracer.steps, inputs, initial, backwards};
  const ValueId weights = transpose(graph, state_weights);
  return initial.size() == 1 ? rnn_pass(recurrence, weights) : lstm_pass(recurrence, weights, order);
}

/// The input is [B, T, 1, I]. Weights are three blobs, or all in the first with two biases.
void caffe_lstm(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  const auto& parameters = layer.parameters<mnn::Lstm>();
  const Shape shape = layer.shape(0);
  require(shape.size() == 4, "its input has shape {}, not rank 4", to_string(shape));
  const Index units = parameters.units(), rows = element_count({4, units}), features = shape[2] * shape[3];
  const auto values = [&](const mnn::Blob* blob) { return layer.floats(present(blob, "a blob of weights").floats()); };
  const bool together = parameters.state_weights() == nullptr;
  const ValueId first = values(parameters.input_weights());
  const Index input_size = element_count({rows, features}), state_size = element_count({rows, units});

  const ValueId input_weights = graph.slice(first, 0, 0, input_size);
  const ValueId state_weights =
      together ? graph.slice(first, 0, input_size, state_size) : values(parameters.state_weights());
  const ValueId biases = size_of(or_defaults(parameters.bias()).floats()) > 0
                             ? values(parameters.bias())
                             : graph.slice(first, 0, input_size + state_size, rows);
  const ValueId x = move_axis(graph, graph.reshape(layer.float_input(0), {shape[0], shape[1], features}), 0, 1);
  const ValueId zeros = filled(graph, {DType::Float32, {shape[0], units}});
  const Pass pass = lstm_direction(layer, x, graph.reshape(input_weights, {rows, features}),
                                   graph.reshape(state_weights, {rows, units}),
                                   graph.reduce(reshape(graph, biases, {-1, rows}), Reduce::Kind::Sum, {0}),
                                   {zeros, zeros}, together ? GateOrder{0, 3, 1, 2} : GateOrder{0, 2, 1, 3}, false);
  layer.emit(insert_axis(graph, move_axis(graph, pass.outputs, 0, 1), 2));
}

void lstm(Layer& layer) {
  if (layer.input_count() <= 2) return caffe_lstm(layer);
  GraphBuilder& graph = layer.graph;
  const Shape state_shape = {sequence_shape(layer)[1], layer.parameters<mnn::Lstm>().units()};
  const Index directions = extent_between(layer.shape(1), 0, 1);
  require(directions == 1 || directions == 2, "it has {} directions", directions);

  std::vector<Pass> passes;
  for (Index direction = 0; direction < directions; ++direction) {
    const auto part = [&](ValueId both) { return element_at(graph, both, 0, direction); };
    RecurrentState initial = {initial_state(layer, 4, direction, state_shape)};
    if (layer.op.type() == OpType::LSTM) initial.push_back(initial_state(layer, 5, direction, state_shape));
    const ValueId bias =
        layer.has_input(3) ? part(reshape(graph, layer.float_input(3), {directions, -1})) : graph.scalar(0);
    passes.push_back(lstm_direction(layer, layer.float_input(0), part(layer.float_input(1)), part(layer.float_input(2)),
                                    bias, initial, {0, 1, 2, 3}, direction == 1));
  }
  emit_passes(layer, passes, true);
}

/// Inputs from `first` on: gate weights [I + H, 2H] and bias, candidate weights [I + H, H] and bias, and the three
/// recurrent biases.
Pass gru_direction(const Layer& layer, int first, ValueId initial, bool backwards) {
  GraphBuilder& graph = layer.graph;
  const bool linear_before_reset = layer.parameters<mnn::Gru>().linear_before_reset();
  const Index features = layer.shape(0)[2], units = graph.shape(initial)[1];
  const auto vector = [&](int input) { return Term{graph, reshape(graph, layer.float_input(first + input), {-1})}; };
  const auto rows = [&](int input, Index start, Index count) {
    return graph.slice(reshape(graph, layer.float_input(first + input), {features + units, -1}), 0, start, count);
  };
  const auto columns = [&](const Term& x, Index start, Index count) {
    return Term{graph, graph.slice(x.value, -1, start, count)};
  };
  const auto product = [&](ValueId x, ValueId weights) { return Term{graph, graph.matmul(x, weights)}; };

  const Term gate_bias = vector(1) + columns(vector(4), 0, 2 * units),
             state_bias = columns(vector(4), 2 * units, units);
  const Term gate_inputs = product(layer.float_input(0), rows(0, 0, features)) + gate_bias;
  const Term candidate_inputs = product(layer.float_input(0), rows(2, 0, features)) + vector(3);
  const Direction recurrence{
      graph, layer.tracer.steps, graph.concat({gate_inputs.value, candidate_inputs.value}, -1), {initial}, backwards};
  return gru_pass(recurrence,
                  {rows(0, features, units), rows(2, features, units), state_bias.value, linear_before_reset});
}

void gru(Layer& layer) {
  constexpr int kInputsPerDirection = 5;
  const auto& parameters = layer.parameters<mnn::Gru>();
  const Shape state_shape = {sequence_shape(layer)[1], parameters.units()};
  const int directions = parameters.bidirectional() ? 2 : 1;
  const int state_input = std::max(layer.input_count() - 1, 1 + kInputsPerDirection * directions);
  std::vector<Pass> passes;
  passes.reserve(directions);
  for (int direction = 0; direction < directions; ++direction) {
    passes.push_back(gru_direction(layer, 1 + kInputsPerDirection * direction,
                                   initial_state(layer, state_input, direction, state_shape), direction == 1));
  }
  emit_passes(layer, passes, parameters.all_steps());
}

std::string unsupported_gru(const mnn::Op& op) {
  return size_of(op.inputs()) < 6 ? "as written before 1.1.6" : "";
}

/// TensorFlow's single step. Inputs: x, cell, state, weights, three peepholes and bias.
void lstm_cell(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  const auto& parameters = layer.parameters_or_defaults<mnn::LstmCell>();
  const auto input = [&](int index) { return Term{graph, layer.float_input(index)}; };
  const Term sums =
      Term{graph, graph.matmul(graph.concat({input(0).value, input(2).value}, 1), input(3).value)} + input(7);
  const Index units = graph.shape(sums.value).back() / 4;
  const auto part = [&](Index gate) { return Term{graph, graph.slice(sums.value, -1, gate * units, units)}; };
  const auto gate = [&](const Term& sum, const Term& cell, int peephole) {
    return (parameters.peepholes() ? sum + cell * input(peephole) : sum).apply(ScalarOp::Sigmoid);
  };

  const Term admitted = gate(part(0), input(1), 4), kept = gate(part(2) + parameters.forget_bias(), input(1), 5);
  const Term candidate = part(1).apply(ScalarOp::Tanh), recalled = input(1) * kept,
             sum = candidate * admitted + recalled;
  const Term cell{graph,
                  parameters.clip() > 0 ? graph.clamp(sum.value, -parameters.clip(), parameters.clip()) : sum.value};
  const Term shown = gate(part(3), cell, 6), squashed = cell.apply(ScalarOp::Tanh);
  for (const Term& output : {admitted, cell, kept, shown, candidate, squashed, squashed * shown})
    layer.emit(output.value);
}

constexpr Operator kRecurrentOps[] = {
    {OpType::LSTM, lstm, "ONNX's form in one or two directions, and Caffe's."},
    {OpType::RNN, lstm},
    {OpType::RNNSequenceGRU, gru, "From converter 1.1.6 on.", unsupported_gru},
    {OpType::LSTMBlockCell, lstm_cell},
};

}  // namespace

Family recurrent_family() {
  return {"Recurrent layers", kRecurrentOps};
}

}  // namespace runner::from_mnn
