// A plan reads the state from resident memory, and writes the next state beside it. Only when the run has succeeded is
// that copied over the old state, or does a cache's length grow. So a run can be repeated in fp32, or fail, and harm
// nothing.
#include "runtime/engine/stateful_session.h"

#include <algorithm>
#include <array>

#include "core/base/error.h"
#include "core/model/step_trace.h"
#include "runtime/engine/plan_cache.h"
#include "runtime/engine/session.h"
#include "runtime/vulkan/resident.h"

namespace runner {
namespace {

constexpr std::size_t kCachedSteps = 16;

}  // namespace

struct StatefulSession::State {
  using Names = std::span<const std::string>;
  using Inputs = std::span<const Tensor>;
  using Types = std::span<const TensorType>;

  /// One tensor of the state, or one cache.
  struct Slot {
    std::optional<TensorType> type;  ///< None until the first run has made it.
    std::optional<Tensor> on_host;   ///< Its values, if they are not in `now`.
    ResidentPtr now, next;
  };

  /// A trace whose graph has been compiled, with the memory that it binds.
  struct StepPlan {
    StepTrace trace;
    std::vector<ResidentPtr> next;
  };

  /// A finished run, which has not changed the state yet.
  struct TakenStep {
    Model::Result result;
    std::vector<TensorType> next_state;
    const StepPlan* plan = nullptr;
    std::vector<Tensor> on_host;  ///< The next state, if there was no plan.

    bool has_empty_tensor() const {
      return std::ranges::any_of(result.outputs, [](const Tensor& output) { return output.size() == 0; }) ||
             std::ranges::any_of(next_state, [](const TensorType& type) { return element_count(type.shape) == 0; });
    }
  };

  /// A state that grows moves seldom, since its memory at least doubles.
  const ResidentPtr& room_in(ResidentPtr& memory, const TensorType& type) const {
    const Index count = element_count(type.shape);
    if (!memory || memory->elements() < count) {
      memory = std::make_shared<Resident>(engine.device(), std::max(count, memory ? 2 * memory->elements() : 0));
    }
    return memory;
  }

  void bring_to_device(Types types) {
    for (std::size_t index = 0; index < slots.size(); ++index) {
      Slot& slot = slots[index];
      room_in(slot.now, types[index]);
      if (slot.on_host) updates.upload(*slot.on_host, slot.now);
      if (!slot.type) updates.fill(slot.now, 0);
      slot.on_host.reset();
    }
    updates.submit();
  }

  Digest key_of(Names wanted, Inputs inputs, Types types) const {
    Hasher hasher;
    hasher.add(wanted);
    for (std::size_t index = 0; index < inputs.size(); ++index) {
      const Tensor& input = inputs[index];
      hasher.add(input.dtype(), input.shape(), settled[index] ? digest_of(input.bytes()) : Digest{});
    }
    // Memory is replaced only by more, so its size tells which a plan binds.
    for (const TensorType& type : types) hasher.add(type.dtype, type.shape);
    for (const Slot& slot : slots) hasher.add(slot.now ? slot.now->elements() : 0);
    for (const Slot& cache : caches) hasher.add(cache.type->shape, cache.now->elements());
    return hasher.finish();
  }

  StepPlan make_plan(Names wanted, Inputs inputs, Types types) {
    StepPlan plan;
    try {
      plan.trace = trace_step(model, wanted, inputs, types, settled);
    } catch (const NeedsRunTimeValues&) {
      settled = find_settings(model, wanted, inputs, types);
      plan.trace = trace_step(model, wanted, inputs, types, settled);
    }
    const std::vector<TensorType>& needed = plan.trace.caches;
    if (!std::ranges::equal(caches, needed, {}, &Slot::type)) {
      require(length == 0, "the attention cache holds keys of another shape; reset it first");
      std::vector<Slot> fitting = caches;
      fitting.resize(needed.size());
      for (std::size_t index = 0; index < needed.size(); ++index) {
        room_in(fitting[index].now, fitting[index].type.emplace(needed[index]));
      }
      caches = std::move(fitting);
    }

    Graph& graph = plan.trace.graph;
    for (std::vector<Slot>* group : {&slots, &caches}) {
      for (Slot& slot : *group) {
        graph.resident_inputs.push_back(slot.now);
        plan.next.push_back(room_in(slot.next, graph.type(graph.outputs[wanted.size() + plan.next.size()])));
      }
    }
    graph.resident_outputs = plan.next;
    return plan;
  }

  void require_room(const StepTrace& trace) const {
    const Index total = length + trace.added_positions;
    if (total > model.cache_length()) {
      fail(Fault::BadInput, {"cache_length", "; reset it, or raise {}"},
           "the attention cache holds {} of {} positions, and can't take {} more", length, model.cache_length(),
           trace.added_positions);
    }
    for (const Index covered : trace.total_lengths) {
      require(covered == total, "the mask covers {} keys, and there are {} new ones of {} in all", covered,
              trace.added_positions, total);
    }
  }

  /// Nothing reads a cache past its length, so this need not wait to see how the run ends.
  void append_to_caches(const StepPlan& plan) {
    auto next = plan.next.begin() + std::ssize(slots);
    for (const Slot& cache : caches) {
      const Index row = element_count(cache.type->shape) / model.cache_length();
      updates.copy(*next++, cache.now, length * row, plan.trace.added_positions * row);
    }
    updates.submit();
  }

  TakenStep step_on_device(Names wanted, Inputs inputs, Types types) {
    bring_to_device(types);
    Digest key = key_of(wanted, inputs, types);
    if (!compiled.contains(key)) {
      std::erase_if(plans, [&](const auto& entry) { return !compiled.contains(entry.first); });
      StepPlan made = make_plan(wanted, inputs, types);
      key = key_of(wanted, inputs, types);  // Planning may have settled inputs and made caches.
      plans.try_emplace(key, std::move(made));
    }
    const StepPlan& plan = plans.at(key);
    require_room(plan.trace);
    CompiledGraph& graph = compiled.find_or_compile(key, [&] { return engine.compile(plan.trace.graph); });
    std::size_t fed = 0;
    for (std::size_t index = 0; index < inputs.size(); ++index) {
      if (!settled[index]) graph.write_input(fed++, inputs[index]);
    }
    if (!caches.empty()) graph.write_input(fed, Tensor::of_ints({1}, std::array{static_cast<std::int32_t>(length)}));
    graph.submit();
    try {
      append_to_caches(plan);
    } catch (...) {
      graph.executable().wait();  // So that a later run can start.
      throw;
    }
    std::vector<Tensor> outputs = graph.collect();
    if (graph.attempts() > 1) append_to_caches(plan);
    outputs.resize(wanted.size());
    return {{std::move(outputs), {.output_orders = plan.trace.orders}}, plan.trace.next_state, &plan};
  }

  TakenStep step_through_host(Names wanted, Inputs inputs, Types types) {
    std::vector<Tensor> state;
    for (Slot& slot : slots) {
      if (slot.type && !slot.on_host) slot.on_host = updates.download(slot.now, *slot.type);
      state.push_back(slot.on_host ? *slot.on_host : Tensor(types[state.size()]));
    }
    const std::vector<std::string> names = with_state_outputs(model, wanted);
    if (!with_host_steps || names != host_step_names) with_host_steps.emplace(model.whole(), engine, names);
    host_step_names = names;

    TakenStep step{with_host_steps->run(model.whole_inputs<Tensor>(inputs, state))};
    for (const Tensor& next : std::span(step.result.outputs).subspan(wanted.size())) {
      step.on_host.push_back(copy_of(next));
      step.next_state.push_back(next.type());
    }
    step.result.outputs.resize(wanted.size());
    step.result.trace.output_orders.resize(wanted.size());
    return step;
  }

  TakenStep step(Names wanted, Inputs inputs, Types types) {
    if (with_host_steps && host_step_names == with_state_outputs(model, wanted)) {
      return step_through_host(wanted, inputs, types);
    }
    try {
      return step_on_device(wanted, inputs, types);
    } catch (const NeedsRunTimeValues& need) {
      if (model.cache_length() > 0) {
        fail(Fault::Unsupported, "an attention cache is not supported beside '{}', which is a host step", need.layer);
      }
      if (warn) warn(format("'{}' is a host step, so the state passes through the host's memory", need.layer));
      return step_through_host(wanted, inputs, types);
    }
  }

  std::vector<TensorType> state_types(Inputs inputs, StatefulModel::Guess guess) const {
    std::vector<Shape> shapes;
    for (const Tensor& input : inputs) shapes.push_back(input.shape());
    std::vector<TensorType> types;
    types.reserve(slots.size());
    for (const Slot& slot : slots) {
      types.push_back(slot.type ? *slot.type : model.first_type(model.links()[types.size()], shapes, guess));
    }
    return types;
  }

  /// An open axis of a first state is taken for an empty history, unless the model makes no sense of that.
  TakenStep step_with_any_state(Names wanted, Inputs inputs) {
    const std::vector<TensorType> types = state_types(inputs, StatefulModel::Guess::Broadcast);
    if (const auto empty = state_types(inputs, StatefulModel::Guess::History); empty != types) {
      try {
        if (TakenStep taken = step(wanted, inputs, empty); !taken.has_empty_tensor()) return taken;
      } catch (const Error& error) {
        if (error.fault() != Fault::BadInput) throw;
      }
    }
    return step(wanted, inputs, types);
  }

  void commit(const TakenStep& taken) {
    // Whatever may fail comes before any change.
    std::vector<Slot> after = slots;
    for (std::size_t index = 0; index < slots.size(); ++index) {
      const TensorType& type = taken.next_state[index];
      if (model.means_unchanged(model.links()[index], type)) continue;
      model.check(model.links()[index], type);
      after[index].type = type;
      if (taken.plan != nullptr) {
        room_in(after[index].now, type);
      } else {
        after[index].on_host = taken.on_host[index];
      }
    }
    slots = std::move(after);
    if (taken.plan == nullptr) return;

    auto next = taken.plan->next.begin();
    for (std::size_t index = 0; index < slots.size(); ++index) {
      updates.copy(*next++, slots[index].now, 0, element_count(taken.next_state[index].shape));
    }
    length += taken.plan->trace.added_positions;
    updates.submit();
  }

  const StatefulModel& model;
  Engine& engine;
  Listener warn;
  std::vector<Slot> slots{model.links().size()}, caches;
  Index length = 0;
  std::vector<bool> settled = std::vector<bool>(model.summary().inputs.size());
  std::map<Digest, StepPlan> plans;
  PlanCache compiled{kCachedSteps};
  std::optional<Session> with_host_steps;
  std::vector<std::string> host_step_names;
  ResidentUpdates updates{engine.device()};
};

StatefulSession::StatefulSession(const StatefulModel& model, Engine& engine, Listener warn)
    : state_(new State{model, engine, std::move(warn)}) {
  reset();
}

StatefulSession::~StatefulSession() = default;

Model::Result StatefulSession::run(std::span<const Tensor> inputs, std::span<const std::string> wanted,
                                   const Judge& is_good) {
  const ModelSummary& summary = state_->model.summary();
  require(inputs.size() == summary.inputs.size(), "the model has {} inputs beside its state, and {} were given",
          summary.inputs.size(), inputs.size());
  State::TakenStep taken = state_->step_with_any_state(wanted.empty() ? std::span(summary.outputs) : wanted, inputs);
  if (!is_good || is_good(taken.result.outputs)) state_->commit(taken);
  return std::move(taken.result);
}

void StatefulSession::set_state(std::size_t link, const Tensor& values) {
  state_->model.check(state_->model.links().at(link), values.type());
  state_->slots[link].on_host = copy_of(values);
  state_->slots[link].type = values.type();
}

void StatefulSession::reset() {
  state_->length = 0;
  for (std::size_t index = 0; index < state_->slots.size(); ++index) {
    State::Slot& slot = state_->slots[index];
    slot.on_host = state_->model.links()[index].first;
    slot.type = slot.on_host ? std::optional(slot.on_host->type()) : std::nullopt;
  }
}

}  // namespace runner
