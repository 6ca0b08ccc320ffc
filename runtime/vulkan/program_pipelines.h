#pragma once

#include "runtime/vulkan/background.h"
#include "runtime/vulkan/memory.h"
#include "runtime/vulkan/pipelines.h"

namespace runner {

/// The pipelines that one program runs on. A program for a new size starts on generic ones, which are compiled
/// already. If it stays in use, it moves to specialised ones, which are faster and give the same bits.
class ProgramPipelines {
 public:
  ProgramPipelines(Device::State& device, const Program& program) : device_(device), program_(program) {}

  /// Finds or compiles them. It may run beside the loading of weights.
  void acquire();
  /// Afterwards, gives the generic ones their sizes.
  void upload_sizes();

  const Pipeline& pipeline(int dispatch) const { return *current_[dispatch].pipeline; }
  Index groups(int dispatch) const;
  /// The sizes of all dispatches, and the word at which one's start. None if it is specialised.
  std::optional<std::pair<Range, Index>> sizes(int dispatch) const;

  Index distinct_count() const;
  Index generic_count() const;

  /// Call it before each run. True if specialised pipelines are ready for `take_specialised`.
  bool count_run();
  /// No commands that were recorded before may run again.
  void take_specialised();

 private:
  Device::State& device_;
  const Program& program_;
  std::vector<DispatchPipeline> current_, specialised_;
  std::optional<DeviceBuffer> sizes_;
  std::vector<Index> first_sizes_;
  int runs_to_wait_ = 0;  ///< Before it starts to specialise.
  std::atomic<bool> ready_ = false;
  std::optional<Background> specialising_;  ///< Last, as it writes the others.
};

}  // namespace runner
