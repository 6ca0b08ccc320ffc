#include "runtime/engine/session.h"

#include "core/builder/builder.h"
#include "core/model/kept_traces.h"
#include "core/model/script.h"
#include "runtime/engine/plan_cache.h"

namespace runner {
namespace {

constexpr std::size_t kCachedShapes = 16;
constexpr std::size_t kCachedSegments = 64;

}  // namespace

struct Session::State {
  Graph trace(std::span<const Tensor> inputs, Digest key) {
    GraphBuilder builder;
    std::vector<ValueId> values;
    for (const Tensor& input : inputs) values.push_back(builder.input(input.type()));
    std::erase_if(traces, [&](const auto& entry) { return !plans.contains(entry.first); });
    const Trace& traced = traces[key] = model->trace(builder, values, wanted);
    return builder.finish(traced.outputs);
  }

  ModelPtr model;
  Engine& engine;
  std::vector<std::string> wanted;
  PlanCache plans{kCachedShapes};
  std::map<Digest, Trace> traces;
  // For a model with host steps.
  PlanCache segments{kCachedSegments};
  KeptTraces kept{*model, wanted, [this](const Graph& graph, Digest key, std::span<const Tensor> inputs) {
                    return segments.find_or_compile(key, [&] { return engine.compile(graph); }).run(inputs);
                  }};
};

Session::Session(ModelPtr model, Engine& engine, std::vector<std::string> wanted)
    : state_(new State{std::move(model), engine, std::move(wanted)}) {}

Session::~Session() = default;

Model::Result Session::run(std::span<const Tensor> inputs) {
  State& self = *state_;
  const Digest key = digest_of_types(inputs);
  if (self.plans.contains(key) || !self.kept.has_met(inputs)) {
    try {
      CompiledGraph& graph =
          self.plans.find_or_compile(key, [&] { return self.engine.compile(self.trace(inputs, key)); });
      return {graph.run(inputs), self.traces.at(key)};
    } catch (const NeedsRunTimeValues&) {
      return self.kept.run(inputs);
    }
  }
  return self.kept.run(inputs);
}

}  // namespace runner
