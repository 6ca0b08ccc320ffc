// A run's result is that of the first plan on a ladder that holds it: the fast plan, then one with fp32 for the layer
// that left fp16's range, and so on. A graph starts each run on the rung where the last one ended, and keeps the
// result only if the witnesses show that climbing would have led there too.
#include <algorithm>
#include <list>
#include <map>

#include "core/base/error.h"
#include "core/base/stopwatch.h"
#include "ops/compile.h"
#include "runtime/engine/engine.h"
#include "runtime/engine/guard.h"

namespace runner {
namespace {

/// A whole ladder.
constexpr std::size_t kKeptPlans = kMostWidenings + 1;

std::string describe_trouble(const Widening& trouble) {
  return format("{}: {} fp16", trouble.layer,
                trouble.hazard == Hazard::Overflow ? "a value overflows" : "values underflow");
}

}  // namespace

struct CompiledGraph::State {
  /// A finished run.
  struct Attempt {
    std::vector<Tensor> outputs;
    Readings readings;
    std::optional<Widening> trouble;
  };

  struct Plan {
    Rung rung;
    std::unique_ptr<Executable> executable;
  };

  /// It takes the inputs, and gave the latest result.
  Executable& current() const { return *plans.front().executable; }
  const Rung& rung() const { return plans.front().rung; }

  void warn(const std::string& text) {
    if (options.warn && warnings.insert(text).second) options.warn(text);
  }

  [[noreturn]] static void refuse(const std::string& trouble) {
    fail(Fault::Mismatch, {"precision", "; use {} auto or fp32"}, "{}", trouble);
  }

  void add_plan(const Rung& wanted) {
    const Stopwatch clock;
    Program program = compile(graph, target, {items, wanted});
    compile_ms += clock.milliseconds();
    if (const std::string& layer = program.precision.overflowing_weights; !layer.empty()) {
      if (options.precision) refuse(layer + ": a weight overflows fp16");
      warn(layer + ": a weight overflows fp16, so this layer runs in fp32");
    }
    plans.push_front({wanted, std::make_unique<Executable>(device, std::move(program))});
    if (plans.size() > kKeptPlans) plans.pop_back();
  }

  /// Makes the plan current, with the inputs of the one that was.
  void move_to(const Rung& wanted) {
    Executable& previous = current();
    if (const auto found = std::ranges::find(plans, wanted, &Plan::rung); found != plans.end()) {
      plans.splice(plans.begin(), plans, found);
    } else {
      try {
        add_plan(wanted);
      } catch (const Error& error) {
        if (error.fault() != Fault::DeviceFailed || plans.size() == 1) throw;
        plans.resize(1);  // To make room.
        add_plan(wanted);
      }
    }
    current().copy_inputs_from(previous);
    const auto is_rounded = [&](std::size_t index) {
      return current().program().holds_halves(index) || previous.program().holds_halves(index);
    };
    for (std::size_t index = 0; items > 1 && index < graph.inputs.size(); ++index) {
      if (is_rounded(index)) std::ranges::fill(current().input(index), std::byte{0});  // For the empty places.
    }
    for (const auto& [where, values] : unrounded) {
      if (is_rounded(where.first)) current().write_input(where.first, where.second, values.words());
    }
  }

  void submit() const {
    // An output that serves as a gauge must reach the host.
    Delivery needed = delivery;
    for (const Gauge& gauge : current().program().precision.gauges) {
      needed.left_behind = std::min(needed.left_behind, gauge.output);
    }
    current().submit(Executable::Timing::Off, needed);
  }

  Attempt wait(Index filled) {
    ++attempts;
    const std::string overflowing = current().wait().overflowing_layer;
    const Stopwatch clock;
    std::vector<Tensor> outputs = current().take_outputs();
    Readings readings(current().program().precision, outputs, items, filled);
    outputs.resize(graph.outputs.size());
    phases.download_ms = clock.milliseconds();
    std::optional<Widening> trouble = overflowing.empty() ? readings.underflow() : Widening{overflowing};
    return {std::move(outputs), std::move(readings), widens_everything(rung()) ? std::nullopt : std::move(trouble)};
  }

  Attempt run_on(const Rung& wanted, Index filled) {
    move_to(wanted);
    submit();
    return wait(filled);
  }

  bool is_confirmed(const Attempt& attempt) const {
    return !attempt.trouble && attempt.readings.needs_all(rung().size());
  }

  Attempt climb(Attempt attempt, Index filled) {
    const Rung start = rung();
    if (!start.empty() && !is_confirmed(attempt)) attempt = run_on({}, filled);
    while (attempt.trouble) {
      Rung next = rung();
      next.push_back(*attempt.trouble);
      attempt = run_on(next, filled);
    }
    if (rung() != start) history->note_change(start, rung());
    return attempt;
  }

  /// Waits for the run in flight. In a batch, only the items that needed all of the plan's widenings keep its result.
  Batch finish(Index filled) {
    attempts = 0;
    Attempt attempt = wait(filled);
    std::vector<bool> alone(filled);
    if (!options.precision) {
      try {
        attempt = climb(std::move(attempt), filled);
      } catch (const Error& error) {
        // A second plan for a whole batch may not fit the device, where one for an item does.
        if (items == 1 || error.fault() != Fault::DeviceFailed) throw;
        return {{}, std::vector<bool>(filled, true)};
      }
      for (Index item = 0; items > 1 && item < filled; ++item) {
        alone[item] = !attempt.readings.item_needs_all(item, rung().size());
      }
    } else if (attempt.trouble && attempt.trouble->hazard == Hazard::Underflow) {
      warn(attempt.trouble->layer + ": values may underflow fp16, so the result may be wrong");
    } else if (attempt.trouble) {
      if (items == 1) refuse(describe_trouble(*attempt.trouble));
      alone.flip();
    }
    if (std::ranges::count(alone, false) > 0) note_result(attempt.readings);
    return {std::move(attempt.outputs), std::move(alone)};
  }

  void note_result(const Readings& readings) {
    history->note_result(current().program().precision);
    const char* remedy =
        widens_everything(rung()) ? ", so the model runs in fp32" : ", so the layers concerned run in fp32";
    for (std::size_t i = 0; i < rung().size(); ++i) {
      if (!readings.shows_only_zeros(i)) warn(describe_trouble(rung()[i]) + remedy);
    }
  }

  Device& device;
  Graph graph;
  Target target;
  EngineOptions options;
  Index items = 1;
  std::shared_ptr<GuardHistory> history;
  double compile_ms = 0;
  Delivery delivery;
  int attempts = 0;
  std::list<Plan> plans;  ///< Latest first.
  std::mutex unrounded_mutex;
  /// What another plan may hold in another form, by input and first element.
  std::map<std::pair<std::size_t, Index>, Tensor> unrounded;
  std::set<std::string> warnings;
  Phases phases;
};

CompiledGraph::CompiledGraph(Device& device, Graph graph, Target target, EngineOptions options, Index items,
                             std::shared_ptr<GuardHistory> history)
    : state_(new State{device, std::move(graph), std::move(target), std::move(options), items,
                       history ? std::move(history) : std::make_shared<GuardHistory>()}) {
  state_->add_plan(state_->history->likely_widenings(state_->graph));
}

CompiledGraph::~CompiledGraph() = default;

std::vector<Tensor> CompiledGraph::run(std::span<const Tensor> inputs) {
  Stopwatch clock;
  const std::vector<TensorType>& types = executable().program().input_types;
  require(inputs.size() == types.size(), "{} inputs were given, and {} are needed", inputs.size(), types.size());
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    const TensorType& given = inputs[index].type();
    const TensorType& needed = types[index];
    if (given.shape != needed.shape || is_integer(given.dtype) != is_integer(needed.dtype)) {
      fail(Fault::BadInput, "input {} is {} {}, and {} {} is needed", index, to_string(given.dtype),
           to_string(given.shape), to_string(needed.dtype), to_string(needed.shape));
    }
    write_input(index, inputs[index]);
  }
  state_->phases.upload_ms = clock.lap();
  submit();
  std::vector<Tensor> outputs = collect();
  state_->phases.execute_ms = clock.lap() - state_->phases.download_ms;
  return outputs;
}

void CompiledGraph::write_input(std::size_t index, const Tensor& values, Index place) {
  if (executable().program().holds_halves(index) || (!state_->rung().empty() && !is_integer(values.dtype()))) {
    const std::scoped_lock lock(state_->unrounded_mutex);
    state_->unrounded[{index, place * values.size()}] = values;
  }
  executable().write_input(index, place * values.size(), values.words());
}

std::span<std::byte> CompiledGraph::input(std::size_t index) {
  return executable().input(index);
}

void CompiledGraph::submit(const Delivery& delivery) {
  state_->delivery = delivery;
  state_->submit();
}

std::vector<Tensor> CompiledGraph::collect() {
  if (state_->items > 1) fail(Fault::Internal, "a batch was collected as one item");
  return state_->finish(1).outputs;
}

CompiledGraph::Batch CompiledGraph::collect_batch(Index filled) {
  Batch batch = state_->finish(filled);
  if (state_->items > 1) state_->unrounded.clear();
  return batch;
}

Executable& CompiledGraph::executable() {
  return state_->current();
}

int CompiledGraph::attempts() const {
  return state_->attempts;
}

const CompiledGraph::Phases& CompiledGraph::phases() const {
  return state_->phases;
}

double CompiledGraph::compile_ms() const {
  return state_->compile_ms;
}

}  // namespace runner
