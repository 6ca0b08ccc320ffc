#pragma once

#include <deque>

#include "ops/plan/arena.h"
#include "runtime/vulkan/weights.h"

namespace runner {

/// The memory of one program: where each of its buffers lies, and where the host reaches its inputs and outputs.
class Workspace {
 public:
  /// Only plans. Fails if a buffer is past the device's limits, or the whole past its memory.
  Workspace(Device::State& device, const Program& program, std::span<const Wave> waves);
  /// Allocates everything, and uploads the weights.
  void allocate();

  const Arena& arena() const { return arena_; }
  /// The room for sentinels on both sides of every buffer. Zero unless memory is poisoned.
  Index margin() const { return margin_; }

  /// What kernels bind.
  const Range& on_device(BufferId buffer) const { return on_device_[buffer]; }
  /// Whether it is an output so large that it goes to a `Landing`, and has no place on the host here.
  bool lands(BufferId buffer) const;
  /// What the host maps, of an input or any other output.
  const Range& on_host(BufferId buffer) const { return on_host_[buffer]; }
  /// Whether those two differ, so that a copy must join them.
  bool is_staged(BufferId buffer) const {
    return !lands(buffer) && on_host_[buffer].buffer != on_device_[buffer].buffer;
  }

  /// The word in which a dispatch reports an overflow.
  Range status(int dispatch) const;

 private:
  void check_limits() const;
  Range add(Memory memory, Index bytes, Index margin = 0);
  void allocate_arena();
  void allocate_exchange(BufferId buffer);

  Device::State& device_;
  const Program& program_;
  Index margin_, word_stride_, page_bytes_;
  Arena arena_;
  std::deque<DeviceBuffer> buffers_;
  std::vector<WeightStore::Shared> weights_;
  std::vector<Range> on_device_, on_host_;
  Range statuses_;
};

}  // namespace runner
