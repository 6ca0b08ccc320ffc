#pragma once

#include <functional>

#include "core/builder/term.h"
#include "formats/common/unrolling.h"

// Recurrent layers, unrolled. The compiler rolls up again those that its kernel suits.
namespace runner {

/// What one step hands to the next, each [B, H]. The first is also the step's output.
using RecurrentState = std::vector<ValueId>;

/// One direction of a recurrent layer.
struct Direction {
  GraphBuilder& graph;
  StepCounter& steps;
  ValueId inputs = -1;  ///< [T, B, gates * H]: all steps' inputs, through their weights and biases.
  RecurrentState initial;
  bool backwards = false;
  std::optional<ValueId> lengths;  ///< [B]. Past its length, a sequence keeps its state and gives zeros.
  /// For the gates, the candidate and an LSTM's output, where they aren't sigmoid, tanh and tanh.
  std::array<std::function<Term(const Term&)>, 3> activations;
};

struct Pass {
  ValueId outputs = -1;  ///< [T, B, H]
  RecurrentState state;
};

/// Where the input, output, forget and cell gates lie among the four.
using GateOrder = std::array<Index, 4>;

struct GruWeights {
  ValueId gates = -1, candidate = -1;  ///< [H, 2 H] for the update and reset gates, and [H, H].
  ValueId candidate_bias = -1;
  bool linear_before_reset = false;
};

/// `weights` are [H, gates * H]. A plain RNN's activation is the candidate's.
Pass rnn_pass(const Direction& layer, ValueId weights);
/// `peepholes` are [3, H], for the input, output and forget gates.
Pass lstm_pass(const Direction& layer, ValueId weights, const GateOrder& order, std::optional<ValueId> peepholes = {});
Pass gru_pass(const Direction& layer, const GruWeights& weights);

/// Gives [T, D, B, H] for the D directions, and then each part of the last state as [D, B, H].
std::vector<ValueId> join_passes(GraphBuilder& graph, const std::vector<Pass>& passes);

}  // namespace runner
