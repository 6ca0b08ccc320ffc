#include "core/model/step_trace.h"

#include <utility>

#include "core/builder/attention_caches.h"
#include "core/model/host_values.h"

namespace runner {

std::vector<std::string> with_state_outputs(const StatefulModel& model, std::span<const std::string> wanted) {
  std::vector<std::string> names(wanted.begin(), wanted.end());
  for (const StateLink& link : model.links()) names.push_back(link.output);
  return names;
}

StepTrace trace_step(const StatefulModel& model, std::span<const std::string> wanted, std::span<const Tensor> inputs,
                     std::span<const TensorType> state, const std::vector<bool>& settled) {
  GraphBuilder builder;
  std::vector<ValueId> given, carried;
  for (const Tensor& input : inputs) {
    given.push_back(settled[given.size()] ? builder.constant(copy_of(input)) : builder.input(input.type()));
  }
  AttentionCaches caches(model.cache_length(), model.cache_length() > 0 ? builder.input({DType::Int32, {1}}) : -1);
  for (const TensorType& type : state) carried.push_back(builder.input(type));
  const std::vector<ValueId> all = model.whole_inputs<ValueId>(given, carried);

  const Model& whole = *model.whole();
  std::vector<std::string> names = with_state_outputs(model, wanted);
  const std::size_t kept = names.size();
  if (model.cache_length() > 0) {
    builder.set_attention_caches(&caches);
    // Every cache has to grow, even that of a layer which nothing wanted depends on.
    names.insert(names.end(), whole.summary().outputs.begin(), whole.summary().outputs.end());
  }
  HostValues host(builder, nullptr);
  Trace trace = whole.trace(builder, host, all, names);
  trace.outputs.resize(kept);
  trace.output_orders.resize(wanted.size());

  StepTrace step{.orders = std::move(trace.output_orders)};
  for (const ValueId next : std::span(trace.outputs).subspan(wanted.size())) {
    step.next_state.push_back(builder.graph().type(next));
  }
  for (const auto& [added, mask_width] : caches.caches()) {
    trace.outputs.push_back(added);
    TensorType& type = step.caches.emplace_back(builder.graph().type(added));
    step.added_positions = std::exchange(type.shape[0], model.cache_length());
    if (mask_width > step.added_positions) step.total_lengths.push_back(mask_width);
  }
  step.graph = builder.finish(trace.outputs);
  return step;
}

std::vector<bool> find_settings(const StatefulModel& model, std::span<const std::string> wanted,
                                std::span<const Tensor> inputs, std::span<const TensorType> state) {
  std::vector<bool> settled;
  for (const Tensor& input : inputs) settled.push_back(input.shape().size() <= 1 && input.size() <= kMaxRank);
  trace_step(model, wanted, inputs, state, settled);
  for (std::size_t index = 0; index < settled.size(); ++index) {
    if (!settled[index]) continue;
    settled[index] = false;
    try {
      trace_step(model, wanted, inputs, state, settled);
    } catch (const NeedsRunTimeValues&) {
      settled[index] = true;
    }
  }
  return settled;
}

}  // namespace runner
