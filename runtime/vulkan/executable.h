#pragma once

#include "runtime/plan/program.h"
#include "runtime/vulkan/device.h"

namespace runner {

/// A program on a device: weights uploaded, memory placed, commands recorded. It has one run in flight at most, so
/// overlapping runs take one executable each. Different executables may be used from different threads.
class Executable {
 public:
  Executable(Device& device, Program program);
  ~Executable();
  Executable(const Executable&) = delete;
  Executable& operator=(const Executable&) = delete;

  const Program& program() const;

  /// Mapped memory, best written in order and never read. What was written stays for later runs.
  std::span<std::byte> input(std::size_t index);
  void submit();
  struct Outcome {
    double gpu_ms = 0;
    std::string overflowing_layer;  ///< The first layer that left fp16's range, if any.
  };
  /// Fails with `Fault::DeviceFailed`.
  Outcome wait();
  /// Valid from `wait` to the next `submit`.
  std::span<const std::byte> output(std::size_t index) const;

  /// Runs with a barrier and a timestamp after every dispatch. Returns each one's milliseconds.
  std::vector<double> profile();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace runner
