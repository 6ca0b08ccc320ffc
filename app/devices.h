#pragma once

#include "runtime/vulkan/device.h"

namespace runner {

/// A paragraph for each device, with a mark on the one that is used by default.
std::string describe_devices(std::span<const DeviceInfo> devices);

}  // namespace runner
