#pragma once

#include "core/model/stateful_model.h"
#include "runtime/engine/engine.h"

namespace runner {

/// A stateful model on an engine. Its state and its attention caches stay on the device from run to run.
class StatefulSession {
 public:
  /// The model must outlive it.
  StatefulSession(const StatefulModel& model, Engine& engine, Listener warn = {});
  ~StatefulSession();

  /// Takes the inputs that carry no state. `wanted` names any tensors; empty means the model's outputs.
  /// A run that fails leaves the state as it was, and so does one whose outputs a judge rejects.
  using Judge = std::function<bool(std::span<const Tensor> outputs)>;
  Model::Result run(std::span<const Tensor> inputs, std::span<const std::string> wanted = {},
                    const Judge& is_good = {});

  /// Replaces what the input of the link at this position takes next.
  void set_state(std::size_t link, const Tensor& values);
  /// The next run is a first one.
  void reset();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace runner
