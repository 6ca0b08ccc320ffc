#pragma once

#include <list>
#include <mutex>

#include "runtime/vulkan/device.h"
#include "runtime/vulkan/memory.h"

namespace runner {

/// Host memory that the device copies large outputs to.
struct Landing {
  virtual ~Landing() = default;

  Range range;
  /// Set if the memory is the process's own, which the device only borrows. It then outlives the device, so tensors
  /// can be handed over in it. Otherwise it is the driver's, and they have to be copied out.
  std::shared_ptr<std::byte[]> memory;
};

/// The landings that a device's programs share. Pinning memory takes far longer than filling it, so each is used again
/// once nothing refers to it. One that a tensor keeps for long is unpinned, and becomes ordinary memory.
class LandingStore {
 public:
  explicit LandingStore(Device::State& device) : device_(device) {}

  /// One that nothing else is using. Fails with `Fault::DeviceFailed`.
  std::shared_ptr<const Landing> acquire(Index bytes);

 private:
  std::shared_ptr<const Landing> create(Index bytes) const;

  Device::State& device_;
  std::mutex mutex_;
  std::list<std::shared_ptr<const Landing>> landings_;  ///< Latest first.
};

}  // namespace runner
