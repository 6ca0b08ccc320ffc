#pragma once

#include "runtime/vulkan/device.h"

namespace runner {

/// Finds out whether the device lays out its cooperative matrices as shaders/common/quads.glsl assumes, by trying.
void probe_quads(Device& device, Capabilities& capabilities);

}  // namespace runner
