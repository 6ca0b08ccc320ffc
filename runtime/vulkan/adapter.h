#pragma once

#include "core/base/hash.h"
#include "runtime/vulkan/device.h"
#include "runtime/vulkan/device_limits.h"
#include "runtime/vulkan/hpp.h"
#include "runtime/vulkan/overrides.h"

namespace runner {

/// A physical device, and what we would use of it.
struct Adapter {
  Adapter(vk::raii::PhysicalDevice physical_device, int index, const Overrides& overrides);

  /// Enables the features behind `offers` and no others, so that validation catches a kernel that oversteps.
  vk::raii::Device open() const;

  vk::raii::PhysicalDevice physical;
  DeviceInfo info;
  Capabilities offers;  ///< What `info.capabilities` and its alternatives use between them.
  DeviceLimits limits;
  Digest identity;  ///< Changes with the kind of device, and with the driver's build.
  std::uint32_t queue_family = 0;
  std::optional<std::uint32_t> transfer_family;  ///< Of engines that only copy, and so work beside the kernels.
  std::uint32_t timestamp_bits = 0;
  double nanoseconds_per_tick = 0;
};

}  // namespace runner
