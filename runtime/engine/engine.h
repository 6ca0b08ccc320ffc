#pragma once

#include <functional>

#include "core/base/fault.h"
#include "core/graph/graph.h"
#include "runtime/vulkan/executable.h"

namespace runner {

/// What tuning found for one `Dispatch::problem`.
struct TunedProblem {
  std::string problem;
  std::string layer;  ///< The first that poses it.
  int uses = 0;
  std::vector<std::pair<std::string, double>> variant_ms;  ///< For one use, in the cost model's order.
  std::string winner;
};

struct EngineOptions {
  /// None is "auto": fp16 on a GPU that has it, and a second run in fp32 if a value overflows.
  std::optional<Precision> precision;
  bool fuse = true;
  bool low_memory = false;
  bool int8_activations = false;
  bool tune = false;  ///< Measures the variants of every problem that this device hasn't been tuned for.
  Listener warn;
  std::function<void(const TunedProblem&)> on_tuned;
};

/// As "fp16".
std::string_view to_string(Precision precision);

/// What graphs compile for on a device, with the variants that were tuned on it.
/// Fails with `Fault::NoDevice` if it lacks the precision that was asked for.
Target target_for(const Device& device, const EngineOptions& options);

/// A graph that is ready to run again and again, with the overflow guard around it.
class CompiledGraph {
 public:
  CompiledGraph(Device& device, Graph graph, Target target, EngineOptions options);
  ~CompiledGraph();

  std::vector<Tensor> run(std::span<const Tensor> inputs);

  // The steps of `run`, for callers that overlap several runs.
  /// `values` are all of the input, or one of its equal parts: the one at `place`. Only whole inputs can be collected.
  void write_input(std::size_t index, const Tensor& values, Index place = 0);
  /// Of integers, which the caller packs.
  std::span<std::byte> input(std::size_t index);
  void submit();
  /// On overflow it runs again in fp32 and warns, or fails with `Fault::Mismatch` if the precision was forced.
  std::vector<Tensor> collect();

  /// The fast path.
  Executable& executable();
  /// Of the fast path. It is fp32, whatever the target says, if "auto" met weights that are too large for fp16.
  Precision precision() const;
  /// The layer that made the latest `collect` run again in fp32. Empty if there was none.
  const std::string& overflowing_layer() const;
  /// How long rewriting and lowering the graph took.
  double compile_ms() const;

  struct Phases {
    double upload_ms = 0, execute_ms = 0, download_ms = 0;
  };
  /// Of the latest `run`.
  const Phases& phases() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// Runs graphs on a device, keeping the most recently used ones compiled.
class Engine : public Evaluator {
 public:
  Engine(Device& device, EngineOptions options);
  ~Engine() override;

  Device& device() const;
  const Target& target() const;

  /// A new copy that is not cached. It shares weights and pipelines with all others.
  std::unique_ptr<CompiledGraph> compile(Graph graph) const;
  std::vector<Tensor> evaluate(const Graph& graph, std::span<const Tensor> inputs) override;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace runner
