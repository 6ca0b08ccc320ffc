#include "formats/common/recurrent.h"

#include "core/base/error.h"
#include "core/builder/idioms.h"
#include "core/model/limits.h"

namespace runner {
namespace {

enum Role : std::uint8_t { kGate, kCandidate, kShownCell };

Term activated(const Direction& layer, Role role, const Term& x) {
  if (layer.activations[role]) return layer.activations[role](x);
  return x.apply(role == kGate ? ScalarOp::Sigmoid : ScalarOp::Tanh);
}

Term columns_of(const Term& x, Index first, Index count) {
  return {x.graph, x.graph.slice(x.value, -1, first, count)};
}

/// `step` takes a step's inputs and the state, and gives the next state.
Pass unroll(const Direction& layer, const std::function<RecurrentState(const Term&, const RecurrentState&)>& step) {
  GraphBuilder& graph = layer.graph;
  const Index steps = graph.shape(layer.inputs)[0];
  require(steps > 0, "its sequence is empty");
  require(steps <= kMaxLoopTrips, "{} steps are past the limit of {}", steps, kMaxLoopTrips);
  RecurrentState state = layer.initial;
  std::vector<ValueId> outputs(steps);
  for (Index count = 0; count < steps; ++count) {
    layer.steps.count();
    const Index time = layer.backwards ? steps - 1 - count : count;
    RecurrentState next = step({graph, element_at(graph, layer.inputs, 0, time)}, state);
    outputs[time] = next[0];
    if (layer.lengths) {
      const Term ended =
          Term{graph, along_axis(graph, *layer.lengths, 0, 2)}.apply(ScalarOp::LessEqual, static_cast<double>(time));
      outputs[time] = ended.select({graph, graph.scalar(0)}, {graph, next[0]}).value;
      for (std::size_t i = 0; i < next.size(); ++i) next[i] = ended.select({graph, state[i]}, {graph, next[i]}).value;
    }
    state = std::move(next);
  }
  return {stack(graph, outputs, 0), std::move(state)};
}

}  // namespace

Pass rnn_pass(const Direction& layer, ValueId weights) {
  return unroll(layer, [&](const Term& inputs, const RecurrentState& state) -> RecurrentState {
    return {activated(layer, kCandidate, Term{layer.graph, layer.graph.matmul(state[0], weights)} + inputs).value};
  });
}

Pass lstm_pass(const Direction& layer, ValueId weights, const GateOrder& order, std::optional<ValueId> peepholes) {
  GraphBuilder& graph = layer.graph;
  const Index units = graph.shape(layer.initial[0])[1];
  return unroll(layer, [&](const Term& inputs, const RecurrentState& state) -> RecurrentState {
    const Term sums = Term{graph, graph.matmul(state[0], weights)} + inputs, previous{graph, state[1]};
    const auto gate = [&](int which, const Term& cell) {
      const Term sum = columns_of(sums, order[which] * units, units);
      return activated(layer, kGate, peepholes ? sum + cell * Term{graph, graph.slice(*peepholes, 0, which, 1)} : sum);
    };
    const Term kept = gate(2, previous) * previous, admitted = gate(0, previous);
    const Term cell = kept + admitted * activated(layer, kCandidate, columns_of(sums, order[3] * units, units));
    const Term shown = gate(1, cell);
    return {(shown * activated(layer, kShownCell, cell)).value, cell.value};
  });
}

Pass gru_pass(const Direction& layer, const GruWeights& weights) {
  GraphBuilder& graph = layer.graph;
  const Index units = graph.shape(layer.initial[0])[1];
  const auto product = [&](const Term& x, ValueId matrix) { return Term{graph, graph.matmul(x.value, matrix)}; };
  // Unless the reset gate comes first, one product serves all three.
  const ValueId matrix =
      weights.linear_before_reset ? graph.concat({weights.gates, weights.candidate}, 1) : weights.gates;
  return unroll(layer, [&](const Term& inputs, const RecurrentState& state) -> RecurrentState {
    const Term previous{graph, state[0]}, bias{graph, weights.candidate_bias}, sums = product(previous, matrix);
    const Term gates = activated(layer, kGate, columns_of(sums, 0, 2 * units) + columns_of(inputs, 0, 2 * units));
    const Term update = columns_of(gates, 0, units), reset = columns_of(gates, units, units);
    const Term recalled = weights.linear_before_reset ? (columns_of(sums, 2 * units, units) + bias) * reset
                                                      : product(reset * previous, weights.candidate) + bias;
    const Term candidate = activated(layer, kCandidate, recalled + columns_of(inputs, 2 * units, units));
    return {((previous - candidate) * update + candidate).value};
  });
}

std::vector<ValueId> join_passes(GraphBuilder& graph, const std::vector<Pass>& passes) {
  std::vector<ValueId> results;
  for (std::size_t i = 0; i <= passes[0].state.size(); ++i) {
    std::vector<ValueId> parts;
    parts.reserve(passes.size());
    for (const Pass& pass : passes) parts.push_back(i == 0 ? pass.outputs : pass.state[i - 1]);
    results.push_back(stack(graph, parts, i == 0 ? 1 : 0));
  }
  return results;
}

}  // namespace runner
