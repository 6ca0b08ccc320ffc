#pragma once

#include <list>

#include "runtime/batch/sequence.h"
#include "tasks/files/npy.h"

namespace runner {

/// Runs a model on named tensors as they are, with no preprocessing and no head. Several threads may use it.
class TensorRunner {
 public:
  /// `sequence` is null unless the model is stateful. `shapes` take the place of declared ones.
  TensorRunner(ModelPtr model, const DevicePool& devices, Sequence* sequence,
               const std::map<std::string, Shape>& shapes);

  /// `wanted` names any tensors; empty means the model's outputs. Each has its declared type. A feed for an input that
  /// has state replaces that state. Nothing refers to the feeds' memory afterwards.
  std::vector<Tensor> run(std::span<const NamedTensor> feeds, std::span<const std::string> wanted);

 private:
  struct NamedSession {
    NamedSession(const ModelPtr& model, Engine& engine, const std::vector<std::string>& names)
        : wanted(names), session(model, engine, names) {}

    std::vector<std::string> wanted;
    Session session;
  };

  Model::Result run_without_state(std::span<const Tensor> inputs, std::span<const std::string> wanted);

  ModelPtr model_;
  const StatefulModel* stateful_;
  const DevicePool& devices_;
  Sequence* sequence_;
  std::vector<ModelInput> inputs_;    ///< The model's, and then those of its links.
  std::list<NamedSession> sessions_;  ///< Latest first.
};

}  // namespace runner
