#pragma once

#include <list>

#include "core/model/model.h"

namespace runner {

/// Runs a model that has host steps, without tracing it each time.
///
/// A trace of such a model is a script: evaluate this graph, call that function, read this condition. The next step
/// depends only on what the trace has learnt, which is the values that it read and the shapes that functions gave. So
/// the scripts for one set of input shapes form a tree, and a run traces only when it leaves that.
class KeptTraces {
 public:
  /// As `Evaluator::evaluate`, with the graph's fingerprint.
  using Evaluate = std::function<std::vector<Tensor>(const Graph&, Digest, std::span<const Tensor>)>;

  /// `wanted` names the tensors to return; empty means the model's outputs.
  KeptTraces(const Model& model, std::vector<std::string> wanted, Evaluate evaluate);
  ~KeptTraces();

  /// Gives what `Model::run` would.
  Model::Result run(std::span<const Tensor> inputs);
  /// Whether it has lately run on inputs of these types.
  bool has_met(std::span<const Tensor> inputs) const;

 private:
  struct Branch;
  struct Tree;
  class Resumed;
  std::optional<Model::Result> replay(const Tree& tree, std::span<const Tensor> inputs, Resumed& evaluator) const;
  Model::Result trace(Tree& tree, std::span<const Tensor> inputs, Resumed& evaluator) const;

  const Model& model_;
  std::vector<std::string> wanted_;
  Evaluate evaluate_;
  std::list<Tree> trees_;  ///< Latest first.
};

}  // namespace runner
