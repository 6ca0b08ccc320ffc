#include "runtime/vulkan/executable.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <future>
#include <set>
#include <utility>

#include "core/base/copy_crew.h"
#include "core/base/error.h"
#include "core/base/half.h"
#include "core/base/stopwatch.h"
#include "core/base/streaming.h"
#include "runtime/vulkan/activity.h"
#include "runtime/vulkan/download.h"
#include "runtime/vulkan/recorder.h"
#include "runtime/vulkan/state.h"
#include "shaders/kernels.h"

namespace runner {
namespace {

/// A dispatch is repeated to fill this time, beside which a timestamp's microsecond or two hardly count.
constexpr double kProfileIntervalMs = 0.15;
constexpr double kMostRepeats = 32;

/// The first dispatch that binds the buffer.
int first_user(const Program& program, BufferId buffer) {
  const auto binds = [&](const Dispatch& each) {
    return std::ranges::count(each.bindings, buffer, &Binding::buffer) > 0;
  };
  return static_cast<int>(std::ranges::find_if(program.dispatches, binds) - program.dispatches.begin());
}

}  // namespace

struct Executable::State {
  State(Device::State& owner, Program source, Stopwatch clock = {})
      : device(owner),
        program(std::move(source)),
        waves(schedule_waves(program, owner.overrides.validate ? SharedBuffers::InTurn : SharedBuffers::Together)),
        workspace(owner, program, waves),
        download(owner, program, workspace) {
    statistics.plan_ms = clock.lap();
    load();
    statistics.load_ms = clock.lap();
    if (device.overrides.poison && !waves.empty()) poison.emplace(device.allocator, program, workspace, waves.size());
    inference(Timing::Off);
    count();
    statistics.record_ms = clock.lap();
  }

  void load() {
    const Stopwatch clock;
    std::future<void> compiled = std::async(std::launch::async, [&] {
      pipelines.acquire();
      statistics.pipelines_ms = clock.milliseconds();
    });
    workspace.allocate();
    statistics.weights_ms = clock.milliseconds();
    compiled.get();
    pipelines.upload_sizes();
  }

  void count() {
    std::set<Digest> contents;
    for (const Buffer& buffer : program.buffers) {
      if (buffer.role == Buffer::Role::Weights) {
        if (contents.insert(buffer.content).second) statistics.weight_bytes += buffer.bytes;
      } else if (buffer.role != Buffer::Role::Scratch && !buffer.resident) {
        statistics.exchange_bytes += buffer.bytes;
      }
    }
    statistics.arena_bytes = workspace.arena().bytes;
    statistics.largest_live_bytes = workspace.arena().largest_live_bytes;
    count_pipelines();
  }

  void count_pipelines() {
    statistics.pipelines = pipelines.distinct_count();
    statistics.generic_dispatches = pipelines.generic_count();
  }

  void take_specialised_pipelines() {
    for (std::unique_ptr<Commands>* commands : {&untimed, &timed, &profiled, &profiled_in_sequence}) commands->reset();
    pipelines.take_specialised();
    count_pipelines();
  }

  LoadedProgram loaded() const { return {program, waves, pipelines, workspace}; }

  Commands& inference(Timing wanted) {
    std::unique_ptr<Commands>& commands = wanted == Timing::On ? timed : untimed;
    if (!commands) commands = record_inference(device, loaded(), poison ? &*poison : nullptr, wanted == Timing::On);
    return *commands;
  }

  /// Clears the status words, and returns the first layer that had set its own.
  std::string take_overflow() {
    const BufferId input = overflowing_input.exchange(-1);
    const int reader = input < 0 ? -1 : first_user(program, input);
    std::string layer;
    for (int index = 0; index < std::ssize(program.dispatches); ++index) {
      auto& word = *reinterpret_cast<std::uint32_t*>(workspace.status(index).mapped);
      if (word == 0 && index != reader) continue;
      word = 0;
      const Dispatch& dispatch = program.dispatches[index];
      if (layer.empty()) layer = dispatch.layer.empty() ? dispatch.kernel : dispatch.layer;
    }
    return layer;
  }

  /// Each dispatch's milliseconds, for all its repeats.
  std::vector<double> run_profile(Commands& commands) {
    commands.submit(Commands::Purpose::Inference);
    commands.wait();
    take_overflow();
    const std::vector<double> intervals = commands.intervals();
    std::vector<double> milliseconds(intervals.size());
    auto interval = intervals.begin();
    for (const Wave& wave : waves) {
      for (const int dispatch : wave) milliseconds[dispatch] = *interval++;
    }
    return milliseconds;
  }

  Device::State& device;
  const Program program;
  const std::vector<Wave> waves;
  Workspace workspace;
  Download download;
  ProgramPipelines pipelines{device, program};
  std::optional<Poison> poison;
  std::unique_ptr<Commands> untimed, timed, profiled, profiled_in_sequence;
  std::vector<int> repeats;     ///< Of each dispatch in `profiled`.
  Timing timing = Timing::Off;  ///< Of the latest run.
  bool has_run = false;
  std::optional<Activity> first_run;  ///< On a software driver, which puts its compiling off until then.
  std::atomic<BufferId> overflowing_input = -1;
  Statistics statistics;
};

Executable::Executable(Device& device, Program program)
    : state_(std::make_unique<State>(device.state(), std::move(program))) {}

Executable::~Executable() {
  bool settled = state_->download.settle();
  for (Commands* commands :
       {state_->untimed.get(), state_->timed.get(), state_->profiled.get(), state_->profiled_in_sequence.get()}) {
    if (commands && !commands->settle()) settled = false;
  }
  if (!settled) std::ignore = state_.release();
}

const Program& Executable::program() const {
  return state_->program;
}

const std::vector<Wave>& Executable::waves() const {
  return state_->waves;
}

const Executable::Statistics& Executable::statistics() const {
  return state_->statistics;
}

std::span<std::byte> Executable::input(std::size_t index) {
  const Index bytes = element_count(program().input_types.at(index).shape) * (program().holds_halves(index) ? 2 : 4);
  return state_->workspace.on_host(program().inputs[index]).span().first(bytes);
}

void Executable::write_input(std::size_t index, Index first, std::span<const std::uint32_t> words) {
  const std::span<std::byte> target = input(index);
  copy_in_parts(words.size(), [&](std::size_t start, std::size_t count) {
    if (!program().holds_halves(index)) {
      stream_bytes(std::as_bytes(words.subspan(start, count)), &target[(first + start) * 4]);
    } else if (!floats_to_halves({reinterpret_cast<const float*>(&words[start]), count},
                                 &target[(first + start) * 2])) {
      state_->overflowing_input = program().inputs[index];
    }
  });
}

std::span<const std::byte> Executable::output(std::size_t index) const {
  return state_->download.output(index);
}

std::vector<Tensor> Executable::take_outputs() {
  return state_->download.take();
}

void Executable::copy_inputs_from(const Executable& other) {
  Commands commands(state_->device);
  for (std::size_t index = 0; index < program().inputs.size(); ++index) {
    if (program().holds_halves(index) != other.program().holds_halves(index)) continue;
    const Range& from = other.state_->workspace.on_host(other.program().inputs.at(index));
    const Range& to = state_->workspace.on_host(program().inputs[index]);
    commands.copy(from.part(0, std::min(from.bytes, to.bytes)), to);
  }
  commands.barrier(Stage::Copies, Stage::Device);
  commands.run_once();
}

void Executable::submit(Timing timing, const Delivery& delivery) {
  if (state_->pipelines.count_run()) state_->take_specialised_pipelines();
  if (!std::exchange(state_->has_run, true) && state_->device.info.kind == DeviceInfo::Kind::Software) {
    state_->first_run.emplace(state_->device.options, "compiling kernels as they first run", 1);
  }
  state_->inference(timing).submit(Commands::Purpose::Inference);
  state_->timing = timing;
  try {
    state_->download.submit(delivery);
  } catch (...) {
    state_->inference(timing).wait();  // So that a later run can start.
    state_->take_overflow();
    throw;
  }
}

Executable::Outcome Executable::wait() {
  Commands& commands = state_->inference(state_->timing);
  commands.wait(state_->download.pace());
  state_->first_run.reset();
  state_->download.wait();
  if (state_->poison) state_->poison->verify();
  return {.gpu_ms = state_->timing == Timing::On ? commands.intervals().front() : 0,
          .overflowing_layer = state_->take_overflow()};
}

std::vector<double> Executable::profile() {
  State& self = *state_;
  if (!self.profiled) {
    self.repeats.clear();
    for (const double rough : profile_in_sequence())
      self.repeats.push_back(static_cast<int>(std::clamp(kProfileIntervalMs / rough, 1.0, kMostRepeats)));
    self.profiled = record_profile(self.device, self.loaded(), self.repeats);
  }
  std::vector<double> milliseconds = self.run_profile(*self.profiled);
  std::ranges::transform(milliseconds, self.repeats, milliseconds.begin(), std::divides{});
  return milliseconds;
}

std::vector<double> Executable::profile_in_sequence() {
  State& self = *state_;
  if (!self.profiled_in_sequence) {
    self.profiled_in_sequence = record_profile(self.device, self.loaded(), std::vector(program().dispatches.size(), 1));
  }
  return self.run_profile(*self.profiled_in_sequence);
}

Digest digest_of_kernels() {
  Hasher hasher;
  for (const KernelCode& kernel : embedded_kernels()) hasher.add(digest_of(std::as_bytes(kernel.spirv)));
  return hasher.finish();
}

std::shared_ptr<const void> prepare_pipelines(Device& device, std::span<const Dispatch> dispatches) {
  return std::make_shared<std::vector<DispatchPipeline>>(device.state().pipelines.acquire(dispatches));
}

}  // namespace runner
