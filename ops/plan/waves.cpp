#include "ops/plan/waves.h"

#include <algorithm>

namespace runner {
namespace {

Access access_of(const Binding& binding, SharedBuffers shared) {
  return binding.access == Access::Write && shared == SharedBuffers::InTurn ? Access::Update : binding.access;
}

/// The wave of each dispatch, as early as it can be.
std::vector<int> earliest_waves(const Program& program, SharedBuffers shared) {
  std::vector<int> after_writers(program.buffers.size()), after_users(program.buffers.size());
  std::vector<int> waves;
  waves.reserve(program.dispatches.size());
  for (const Dispatch& dispatch : program.dispatches) {
    int wave = 0;
    for (const Binding& binding : dispatch.bindings) {
      const Access access = access_of(binding, shared);
      if (access == Access::Read) wave = std::max(wave, after_writers[binding.buffer]);
      if (access == Access::Update) wave = std::max(wave, after_users[binding.buffer]);
    }
    for (const auto& [name, buffer, offset, access] : dispatch.bindings) {
      after_users[buffer] = std::max(after_users[buffer], wave + 1);
      if (access != Access::Read) after_writers[buffer] = std::max(after_writers[buffer], wave + 1);
    }
    waves.push_back(wave);
  }
  return waves;
}

/// Marks the dispatches that wait for no activation: those that read only inputs, weights and what weights become.
std::vector<bool> find_preparations(const Program& program) {
  std::vector<bool> depends_on_input(program.buffers.size());
  for (const BufferId input : program.inputs) depends_on_input[input] = true;
  std::vector<bool> preparations;
  preparations.reserve(program.dispatches.size());
  for (const Dispatch& dispatch : program.dispatches) {
    bool varies = false, reads_activation = false;
    for (const Binding& binding : dispatch.bindings) {
      if (binding.access == Access::Write || !depends_on_input[binding.buffer]) continue;
      varies = true;
      reads_activation |= program.buffers[binding.buffer].role != Buffer::Role::Input;
    }
    for (const Binding& binding : dispatch.bindings) {
      if (varies && binding.access != Access::Read) depends_on_input[binding.buffer] = true;
    }
    preparations.push_back(!reads_activation);
  }
  return preparations;
}

/// Preparations could all run first, but their results would then fill the arena. Each moves to just before its use.
void delay_preparations(const Program& program, SharedBuffers shared, int wave_count, std::vector<int>& waves) {
  const std::vector<bool> preparations = find_preparations(program);
  // The first waves in which later dispatches wait for a buffer's writers, and for its readers too.
  std::vector<int> next_user(program.buffers.size(), wave_count), next_update = next_user;
  for (std::size_t index = waves.size(); index-- > 0;) {
    const std::vector<Binding>& bindings = program.dispatches[index].bindings;
    if (preparations[index]) {
      int needed = wave_count;
      for (const Binding& binding : bindings) {
        needed = std::min(needed, (binding.access == Access::Read ? next_update : next_user)[binding.buffer]);
      }
      waves[index] = needed - 1;
    }
    for (const Binding& binding : bindings) {
      const Access access = access_of(binding, shared);
      if (access != Access::Write) next_user[binding.buffer] = std::min(next_user[binding.buffer], waves[index]);
      if (access == Access::Update) next_update[binding.buffer] = std::min(next_update[binding.buffer], waves[index]);
    }
  }
}

}  // namespace

std::vector<Wave> schedule_waves(const Program& program, SharedBuffers shared) {
  if (program.dispatches.empty()) return {};
  std::vector<int> wave_of = earliest_waves(program, shared);
  const int wave_count = *std::max_element(wave_of.begin(), wave_of.end()) + 1;
  delay_preparations(program, shared, wave_count, wave_of);

  std::vector<Wave> waves(wave_count);
  for (std::size_t index = 0; index < wave_of.size(); ++index) waves[wave_of[index]].push_back(static_cast<int>(index));
  return waves;
}

}  // namespace runner
