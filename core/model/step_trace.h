#pragma once

#include "core/model/stateful_model.h"

namespace runner {

/// One run of a stateful model, as a graph.
///
/// Its inputs are the given ones that are not settled, with caches their length, the state, and each cache.
/// Its outputs are the wanted ones, the next state, and the rows that each cache gains.
struct StepTrace {
  Graph graph;
  std::vector<AxisOrder> orders;  ///< Of the wanted outputs.
  std::vector<TensorType> next_state, caches;
  Index added_positions = 0;
  std::vector<Index> total_lengths;  ///< What the masks that reach into the caches say their length becomes.
};

/// The wanted tensors' names, and then each link's output.
std::vector<std::string> with_state_outputs(const StatefulModel& model, std::span<const std::string> wanted);

/// The inputs that are `settled` become constants, so the graph holds only for their values.
/// Throws `NeedsRunTimeValues` if the model still has a host step.
StepTrace trace_step(const StatefulModel& model, std::span<const std::string> wanted, std::span<const Tensor> inputs,
                     std::span<const TensorType> state, const std::vector<bool>& settled);

/// A model's only host steps often just read a setting among its inputs: a flag, a scale, an index. This finds the
/// fewest such inputs to settle, so that it has none. Throws `NeedsRunTimeValues` if no choice does that.
std::vector<bool> find_settings(const StatefulModel& model, std::span<const std::string> wanted,
                                std::span<const Tensor> inputs, std::span<const TensorType> state);

}  // namespace runner
