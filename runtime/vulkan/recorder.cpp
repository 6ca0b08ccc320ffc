#include "runtime/vulkan/recorder.h"

#include <algorithm>
#include <utility>

#include "core/base/error.h"
#include "runtime/vulkan/state.h"

namespace runner {
namespace {

/// Moving a byte takes about as long as this many operations.
constexpr double kOperationsPerByte = 16;
/// About 7, as fp32, as fp16 and as an index that is out of range.
constexpr std::uint32_t kWrongWord = 0x40E04700;

class Recorder {
 public:
  Recorder(Device::State& device, const LoadedProgram& loaded, int timestamps)
      : device_(device), loaded_(loaded), commands_(std::make_unique<Commands>(device, timestamps)) {}

  Commands& commands() { return *commands_; }

  void copy_inputs() {
    if (copy_staged(Buffer::Role::Input, [] {})) commands_->barrier(Stage::Copies, Stage::Kernels);
  }

  void copy_outputs() {
    const bool copied = copy_staged(Buffer::Role::Output, [&] { commands_->barrier(Stage::Kernels, Stage::Copies); });
    commands_->barrier(copied ? Stage::Device : Stage::Kernels, Stage::Host);
  }

  void dispatch(int index) {
    const Dispatch& dispatch = loaded_.program.dispatches[index];
    launch(dispatch, loaded_.pipelines.groups(index), naming_errors(dispatch.kernel, [&] { return bind(index); }));
    const std::string& victim = device_.overrides.corrupt;
    if (!victim.empty() && (victim == dispatch.layer || victim == dispatch.kernel)) corrupt(dispatch);
  }

  std::unique_ptr<Commands> finish() {
    commands_->finish();
    return std::move(commands_);
  }

 private:
  template <typename Action>
  bool copy_staged(Buffer::Role role, Action&& before_first) {
    const Workspace& workspace = loaded_.workspace;
    bool copied = false;
    for (BufferId buffer = 0; buffer < std::ssize(loaded_.program.buffers); ++buffer) {
      if (loaded_.program.buffers[buffer].role != role || !workspace.is_staged(buffer)) continue;
      if (!std::exchange(copied, true)) before_first();
      if (role == Buffer::Role::Input) {
        commands_->copy(workspace.on_host(buffer), workspace.on_device(buffer));
      } else {
        commands_->copy(workspace.on_device(buffer), workspace.on_host(buffer));
      }
    }
    return copied;
  }

  PushConstants bind(int index) {
    const Workspace& workspace = loaded_.workspace;
    const Pipeline& pipeline = loaded_.pipelines.pipeline(index);
    std::vector<Range> buffers{workspace.status(index)};
    PushConstants constants{};
    for (const Binding& binding : loaded_.program.dispatches[index].bindings) {
      const std::uint32_t slot = pipeline.interface->slot(binding.name);
      Range& range = buffers.emplace_back(workspace.on_device(binding.buffer));
      // Some drivers drop writes past a binding, which would keep them from the sentinels.
      range.bytes = std::min(range.bytes + workspace.margin(), device_.info.capabilities.max_binding_bytes);
      constants.offsets[slot] = static_cast<std::int32_t>(binding.offset);
    }
    if (const auto sizes = loaded_.pipelines.sizes(index)) {
      buffers.push_back(sizes->first);
      constants.offsets[kBindingSlots - 1] = static_cast<std::int32_t>(sizes->second);
    }
    commands_->bind(pipeline, buffers);
    return constants;
  }

  /// In pieces, if the grid is too large for one command or the work too long for one submission.
  void launch(const Dispatch& dispatch, Index group_count, PushConstants constants) {
    const double budget = device_.limits.work_budget;
    const auto groups = static_cast<double>(group_count);
    const double group_work = (dispatch.flops + kOperationsPerByte * dispatch.bytes) / groups;
    const auto affordable = static_cast<Index>(std::max(1.0, std::min(groups, budget / group_work)));
    const Index piece = std::min(affordable, device_.info.capabilities.max_groups);
    for (Index first = 0; first < group_count; first += piece) {
      const Index count = std::min(piece, group_count - first);
      const double work = group_work * static_cast<double>(count);
      if (submitted_work_ > 0 && submitted_work_ + work > budget) {
        commands_->split();
        submitted_work_ = 0;
      }
      submitted_work_ += work;
      // The validation layer can't tell that pieces write different elements.
      if (first > 0 && device_.overrides.validate) commands_->barrier(Stage::Kernels, Stage::Kernels);
      constants.first_group = static_cast<std::int32_t>(first);
      commands_->launch(constants, count);
    }
  }

  void corrupt(const Dispatch& dispatch) {
    for (const Binding& binding : dispatch.bindings) {
      if (binding.access == Access::Read) continue;
      commands_->barrier(Stage::Device, Stage::Copies);
      commands_->fill(loaded_.workspace.on_device(binding.buffer), kWrongWord);
      commands_->barrier(Stage::Copies, Stage::Device);
      commands_->barrier(Stage::Copies, Stage::Host);
    }
  }

  Device::State& device_;
  const LoadedProgram& loaded_;
  std::unique_ptr<Commands> commands_;
  double submitted_work_ = 0;
};

}  // namespace

std::unique_ptr<Commands> record_inference(Device::State& device, const LoadedProgram& loaded, const Poison* poison,
                                           bool timed) {
  Recorder recorder(device, loaded, timed ? 2 : 0);
  Commands& commands = recorder.commands();
  recorder.copy_inputs();
  if (timed) commands.timestamp();
  for (std::size_t wave = 0; wave < loaded.waves.size(); ++wave) {
    if (wave > 0) commands.barrier(Stage::Kernels, Stage::Kernels);
    if (poison) poison->record_before(wave, commands);
    for (const int dispatch : loaded.waves[wave]) recorder.dispatch(dispatch);
    if (poison) poison->record_after(wave, commands);
  }
  if (timed) commands.timestamp();
  recorder.copy_outputs();
  return recorder.finish();
}

std::unique_ptr<Commands> record_profile(Device::State& device, const LoadedProgram& loaded,
                                         std::span<const int> repeats) {
  Recorder recorder(device, loaded, static_cast<int>(loaded.program.dispatches.size()) + 1);
  Commands& commands = recorder.commands();
  recorder.copy_inputs();
  commands.timestamp();
  for (const Wave& wave : loaded.waves) {
    for (const int dispatch : wave) {
      for (int repeat = 0; repeat < repeats[dispatch]; ++repeat) {
        recorder.dispatch(dispatch);
        commands.barrier(Stage::Kernels, Stage::Kernels);
      }
      commands.timestamp();
    }
  }
  recorder.copy_outputs();
  return recorder.finish();
}

}  // namespace runner
