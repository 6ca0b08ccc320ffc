#include "runtime/engine/session.h"

#include "core/builder/builder.h"
#include "runtime/engine/plan_cache.h"

namespace runner {
namespace {

constexpr std::size_t kCachedShapes = 16;

Digest digest_of_types(std::span<const Tensor> tensors) {
  Hasher hasher;
  for (const Tensor& tensor : tensors) hasher.add(tensor.dtype(), tensor.shape());
  return hasher.finish();
}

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
  std::optional<Digest> needs_host_steps;  ///< The latest input types that did.
};

Session::Session(ModelPtr model, Engine& engine, std::vector<std::string> wanted)
    : state_(new State{std::move(model), engine, std::move(wanted)}) {}

Session::~Session() = default;

Model::Result Session::run(std::span<const Tensor> inputs) {
  State& self = *state_;
  const Digest key = digest_of_types(inputs);
  if (self.needs_host_steps != key) {
    try {
      CompiledGraph& graph =
          self.plans.find_or_compile(key, [&] { return self.engine.compile(self.trace(inputs, key)); });
      return {graph.run(inputs), self.traces.at(key)};
    } catch (const NeedsRunTimeValues&) {
      self.needs_host_steps = key;
    }
  }
  return self.model->run(self.engine, inputs, self.wanted);
}

}  // namespace runner
