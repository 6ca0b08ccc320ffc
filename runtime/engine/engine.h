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
  /// None is "auto": fp16 on a GPU that has it, with fp32 for the layers whose values leave its range.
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

/// What some runs really computed in.
struct UsedPrecision {
  Precision precision = Precision::Fp32;  ///< The coarsest.
  std::vector<std::string> fp32_layers;   ///< The products that ran in fp32, if that is 16 bits.
};

class GuardHistory;

/// A graph that is ready to run again and again, guarded against values that leave fp16's range.
class CompiledGraph {
 public:
  /// The graph's inputs and outputs hold `items` items, along their first axis.
  CompiledGraph(Device& device, Graph graph, Target target, EngineOptions options, Index items = 1,
                std::shared_ptr<GuardHistory> history = nullptr);
  ~CompiledGraph();

  std::vector<Tensor> run(std::span<const Tensor> inputs);

  // The steps of `run`, for callers that overlap several runs.
  /// `values` are all of the input, or one of its equal parts: the one at `place`.
  void write_input(std::size_t index, const Tensor& values, Index place = 0);
  /// Of integers, which the caller packs.
  std::span<std::byte> input(std::size_t index);
  void submit(const Delivery& delivery = {});
  /// If values left fp16's range, it runs again with those in fp32, and warns. If the precision was forced, an overflow
  /// fails with `Fault::Mismatch`, and an underflow only warns.
  std::vector<Tensor> collect();

  struct Batch {
    std::vector<Tensor> outputs;
    /// For each item: its outputs here are wrong, or would depend on its neighbours.
    std::vector<bool> must_run_alone;
  };
  /// As `collect`, for the first `filled` items.
  Batch collect_batch(Index filled);

  /// The plan that gave the latest result, and takes the next inputs. Its outputs may end with gauges.
  Executable& executable();
  /// How long rewriting and lowering the graph took.
  double compile_ms() const;
  /// How many times the device ran for the latest result.
  int attempts() const;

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
  std::unique_ptr<CompiledGraph> compile(Graph graph, Index items = 1) const;
  std::vector<Tensor> evaluate(const Graph& graph, std::span<const Tensor> inputs) override;

  /// Of the results of all its graphs since the last call.
  UsedPrecision take_used_precision();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace runner
