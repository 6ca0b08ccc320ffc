#pragma once

#include "ops/plan/target.h"

// What the kernels that are built on shaders/common/quads.glsl have in common.
namespace runner::quads {

inline constexpr Index kLanes = 32;
inline constexpr Index kFragment = 16;

inline bool take_halves(const Capabilities& device) {
  return device.half_quads || device.emulates_quads;
}

inline bool take_bytes(const Capabilities& device) {
  return device.int8_quads || device.emulates_quads;
}

inline std::string kernel_name(const std::string& family, const Capabilities& device) {
  return family + (device.emulates_quads ? "_emulated" : "_matrix");
}

}  // namespace runner::quads
