#pragma once

#include "core/model/kept_traces.h"
#include "runtime/engine/engine.h"

namespace runner {

/// A model with its inputs, compiled to be timed. It is one graph, or several if the model has host steps.
class Workload {
 public:
  /// `batch` multiplies the inputs, which are one item.
  Workload(const Model& model, const Engine& engine, std::vector<Tensor> inputs, std::vector<std::string> wanted,
           Index batch);

  /// From inputs in host memory to outputs there.
  std::vector<Tensor> run();
  /// The graphs that the latest `run` ran, in order. They still hold their inputs.
  const std::vector<CompiledGraph*>& segments() const { return segments_; }

  /// How many copies of the graph run side by side, for a model that can't take a batch.
  Index copies() const { return copies_; }
  const std::vector<std::string>& host_steps() const { return host_steps_; }
  double trace_ms() const { return trace_ms_; }

 private:
  std::vector<Tensor> evaluate(const Graph& graph, Digest key, std::span<const Tensor> inputs);

  const Engine& engine_;
  std::vector<Tensor> inputs_;
  std::vector<std::string> wanted_, host_steps_;
  Index copies_ = 1;
  double trace_ms_ = 0;
  std::unique_ptr<CompiledGraph> whole_;
  std::map<Digest, std::unique_ptr<CompiledGraph>> parts_;
  std::vector<CompiledGraph*> segments_;
  KeptTraces traces_;
};

}  // namespace runner
