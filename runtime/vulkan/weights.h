#pragma once

#include <mutex>

#include "ops/plan/program.h"
#include "runtime/vulkan/device.h"
#include "runtime/vulkan/memory.h"

namespace runner {

/// Weights on the device. Each content is held once, for as long as a program uses it.
class WeightStore {
 public:
  using Shared = std::shared_ptr<const DeviceBuffer>;

  explicit WeightStore(Device::State& device) : device_(device) {}

  /// How much memory `acquire` would add.
  Index missing_bytes(std::span<const Buffer> buffers);
  /// One entry for each buffer, null unless it holds weights. Those that are new are filled on all cores.
  /// Each has `margin` bytes of sentinels on both sides.
  std::vector<Shared> acquire(std::span<const Buffer> buffers, Index margin);

  Index uploaded_bytes() const { return uploaded_bytes_; }

 private:
  using Key = std::pair<Digest, Index>;

  Device::State& device_;
  std::mutex mutex_;
  std::map<Key, std::weak_ptr<const DeviceBuffer>> held_;
  std::atomic<Index> uploaded_bytes_ = 0;
};

}  // namespace runner
