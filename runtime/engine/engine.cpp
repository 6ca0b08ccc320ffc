#include "runtime/engine/engine.h"

#include <mutex>

#include "core/base/error.h"
#include "core/base/half.h"
#include "core/graph/describe.h"
#include "ops/lowering/gemm/ranking.h"
#include "runtime/engine/guard.h"
#include "runtime/engine/plan_cache.h"
#include "runtime/engine/size_history.h"
#include "runtime/engine/tuning.h"

namespace runner {
namespace {

/// A model with host steps needs a plan for each of its segments.
constexpr std::size_t kCachedGraphs = 64;

}  // namespace

std::string_view to_string(Precision precision) {
  constexpr std::string_view kNames[] = {"fp32", "fp16", "bf16"};
  return kNames[static_cast<int>(precision)];
}

Target target_for(const Device& device, const EngineOptions& options) {
  const Capabilities& capabilities = device.info().capabilities;
  // A CPU only emulates fp16, so there it is slower as well as coarser.
  const bool half_is_faster = capabilities.narrow_storage && !capabilities.software;
  const Precision precision = options.precision.value_or(half_is_faster ? Precision::Fp16 : Precision::Fp32);
  const Advice automatic{"precision", "; use {} auto"};
  if (precision == Precision::Fp16 && !capabilities.narrow_storage) {
    fail(Fault::NoDevice, automatic, "{} can't run fp16, as it lacks 16-bit storage", device.info().name);
  }
  if (precision == Precision::Bf16 && !capabilities.bfloat) {
    fail(Fault::NoDevice, automatic, "{} can't run bf16, as it lacks VK_KHR_shader_bfloat16", device.info().name);
  }
  return {.device = capabilities,
          .precision = precision,
          .fuse = options.fuse,
          .low_memory = options.low_memory,
          .int8_activations = options.int8_activations,
          .half_inputs = !capabilities.software && converts_halves_quickly(),
          .gauges = true,
          .tuned = load_tuning(device, precision),
          .alternatives = device.info().alternatives};
}

struct Engine::State {
  Device& device;
  EngineOptions options;
  Target target = target_for(device, options);
  std::shared_ptr<GuardHistory> history = std::make_shared<GuardHistory>();
  PlanCache plans{kCachedGraphs};
  SizeHistory sizes;
  std::shared_ptr<TilingMemo> tiling_memo = std::make_shared<TilingMemo>();

  std::mutex tuning_mutex;
  Target tuned_target = target;  ///< With what has been tuned since. `target` never changes, as callers refer to it.

  Target tune_for(const Graph& graph) {
    const std::scoped_lock lock(tuning_mutex);
    const std::vector<TunedProblem> results = tune(device, graph, tuned_target);
    for (const TunedProblem& result : results) {
      tuned_target.tuned[result.problem] = result.winner;
      if (options.on_tuned) options.on_tuned(result);
    }
    if (!results.empty() && !store_tuning(device, tuned_target) && options.warn) {
      options.warn("what was tuned can't be cached, so it lasts only for this run");
    }
    return tuned_target;
  }
};

Engine::Engine(Device& device, EngineOptions options) : state_(new State{device, std::move(options)}) {}

Engine::~Engine() = default;

Device& Engine::device() const {
  return state_->device;
}

const Target& Engine::target() const {
  return state_->target;
}

std::unique_ptr<CompiledGraph> Engine::compile(Graph graph, Index items) const {
  Target target = state_->options.tune ? state_->tune_for(graph) : state_->target;
  target.sizes_vary = state_->sizes.is_new_size(graph, items);
  target.tiling_memo = state_->tiling_memo;
  return std::make_unique<CompiledGraph>(state_->device, std::move(graph), std::move(target), state_->options, items,
                                         state_->history);
}

std::vector<Tensor> Engine::evaluate(const Graph& graph, std::span<const Tensor> inputs) {
  return state_->plans.find_or_compile(fingerprint(graph), [&] { return compile(graph); }).run(inputs);
}

UsedPrecision Engine::take_used_precision() {
  return state_->history->take_used_precision(state_->target.precision);
}

}  // namespace runner
