#pragma once

#include <array>

#include "runtime/vulkan/delivery.h"
#include "runtime/vulkan/memory.h"
#include "runtime/vulkan/pipelines.h"

namespace runner {

/// Who touches memory, on either side of a barrier.
enum class Stage : std::uint8_t { Kernels, Copies, Device, Host };  ///< Device is kernels and copies.

/// A device that has no queue for transfers alone takes them in its other one.
enum class Queue : std::uint8_t { Compute, Transfer };

/// Commands that are recorded once, and then run any number of times, one run at a time.
class Commands {
 public:
  explicit Commands(Device::State& device, int timestamp_count = 0, Queue queue = Queue::Compute);
  ~Commands();
  Commands(const Commands&) = delete;
  Commands& operator=(const Commands&) = delete;

  /// Sets what `launch` runs.
  /// The buffers are in the order of `KernelSettings::slots`.
  void bind(const Pipeline& pipeline, std::span<const Range> buffers);
  void launch(const PushConstants& constants, Index groups);
  void copy(const Range& from, const Range& to);
  void fill(const Range& range, std::uint32_t word);
  /// Over all memory.
  void barrier(Stage before, Stage after);
  /// Notes when all earlier commands have finished.
  void timestamp();
  /// What follows goes in another submission, which gives the driver's watchdog a fresh start.
  void split();
  void finish();
  /// Forgets a recording of copies, to begin another.
  void restart();

  /// Only inferences count towards a simulated fault.
  enum class Purpose : std::uint8_t { Inference, Transfer };
  /// Both fail with `Fault::DeviceFailed`, after which the device takes no more work.
  void submit(Purpose purpose);
  void wait(Pace pace = Pace::Alone);
  /// Finishes, submits and waits.
  void run_once();

  /// After a run, the milliseconds from each timestamp to the next.
  std::vector<double> intervals() const;

  /// Lets a run that is in flight end. False if it won't: then nothing that it uses may be destroyed.
  bool settle() noexcept;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace runner
