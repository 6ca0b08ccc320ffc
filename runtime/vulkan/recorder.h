#pragma once

#include "runtime/vulkan/commands.h"
#include "runtime/vulkan/poison.h"
#include "runtime/vulkan/program_pipelines.h"
#include "runtime/vulkan/workspace.h"

namespace runner {

/// A program with all that it needs on the device.
struct LoadedProgram {
  const Program& program;
  std::span<const Wave> waves;
  const ProgramPipelines& pipelines;
  const Workspace& workspace;
};

/// One inference: inputs in, the waves with one barrier between each two, and outputs out. If it is `timed`, it has
/// one interval, which leaves out the copies. `poison` may be null.
std::unique_ptr<Commands> record_inference(Device::State& device, const LoadedProgram& loaded, const Poison* poison,
                                           bool timed);

/// Dispatch i alone, `repeats[i]` times with a barrier after each. It has one interval per dispatch, in wave order.
std::unique_ptr<Commands> record_profile(Device::State& device, const LoadedProgram& loaded,
                                         std::span<const int> repeats);

}  // namespace runner
