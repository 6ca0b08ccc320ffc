#pragma once

#include "ops/plan/waves.h"
#include "runtime/vulkan/delivery.h"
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
  const std::vector<Wave>& waves() const;

  struct Statistics {
    Index weight_bytes = 0;
    Index arena_bytes = 0;
    Index largest_live_bytes = 0;  ///< The least that any arena could be.
    Index exchange_bytes = 0;      ///< Inputs and outputs.
    Index pipelines = 0;
    Index generic_dispatches = 0;  ///< Those that read their sizes from memory. None, once the program stays in use.
    /// Pipelines are compiled while weights are uploaded, so those two times overlap, within `load_ms`.
    double plan_ms = 0, load_ms = 0, pipelines_ms = 0, weights_ms = 0, record_ms = 0;

    Index device_bytes() const { return weight_bytes + arena_bytes + exchange_bytes; }
  };
  const Statistics& statistics() const;

  /// Mapped memory, best written in order and never read. What was written stays for later runs.
  std::span<std::byte> input(std::size_t index);
  /// Writes four-byte values into an input, from its element `first` on. If that holds halves and one doesn't fit, the
  /// next `wait` reports it. Threads may write different parts at once.
  void write_input(std::size_t index, Index first, std::span<const std::uint32_t> words);
  /// Takes the inputs of another executable of the same graph, without the host reading them: those that both hold in
  /// the same form.
  void copy_inputs_from(const Executable& other);

  enum class Timing : std::uint8_t { Off, On };  ///< Timestamps add a few microseconds to a run.
  void submit(Timing timing = Timing::Off, const Delivery& delivery = {});
  struct Outcome {
    double gpu_ms = 0;              ///< If it was timed.
    std::string overflowing_layer;  ///< The first layer that left fp16's range, if any.
  };
  /// Fails with `Fault::DeviceFailed`.
  Outcome wait();
  /// Valid from `wait` to the next `submit` or `take_outputs`.
  std::span<const std::byte> output(std::size_t index) const;
  /// Once after a `wait`. Large ones lie where the device put them, yet all are the caller's to keep.
  std::vector<Tensor> take_outputs();

  /// Each dispatch's milliseconds, with the barrier after it. A timestamp takes as long as a small kernel, so each
  /// is repeated between its two. It leaves the outputs undefined.
  std::vector<double> profile();
  /// The same with each dispatch run once, so that it finds the caches as cold as it does in an inference. These times
  /// include a timestamp's, which makes them fit only to compare one dispatch's variants.
  std::vector<double> profile_in_sequence();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// Compiles the pipelines of many programs in one go, on all cores. They last as long as the result.
std::shared_ptr<const void> prepare_pipelines(Device& device, std::span<const Dispatch> dispatches);

/// Changes whenever a kernel's code does.
Digest digest_of_kernels();

}  // namespace runner
