#pragma once

#include "core/model/model.h"
#include "runtime/engine/engine.h"

namespace runner {

/// A model on an engine. It is traced once per set of input shapes, and per course that its host steps take.
class Session {
 public:
  /// `wanted` names the tensors to return; empty means the model's outputs.
  Session(ModelPtr model, Engine& engine, std::vector<std::string> wanted = {});
  ~Session();

  Model::Result run(std::span<const Tensor> inputs);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace runner
