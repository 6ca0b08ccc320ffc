#pragma once

#include "ops/lowering/launch.h"
#include "ops/lowering/needs.h"

// What the kernels that are built on shaders/common/quads.glsl have in common.
namespace runner::quads {

inline constexpr Index kLanes = 32;
inline constexpr Index kFragment = 16;

inline Quads backing(Storage operands, const Capabilities& device) {
  if (operands == Storage::Fp16) return device.half_quads;
  if (operands == Storage::Bf16) return device.bfloat_quads;
  return operands == Storage::Int8 ? device.int8_quads : Quads::None;
}

inline bool take(Storage operands, const Capabilities& device) {
  return backing(operands, device) != Quads::None;
}

inline bool take_floats(const Target& target) {
  return take(operand_storage(target), target.device);
}

/// The build of a kernel for such operands: see shaders/compile.py.
inline std::string kernel_name(const std::string& family, Storage operands, const Capabilities& device) {
  if (operands == Storage::Bf16) return family + "_bfloat";
  const Quads quads = backing(operands, device);
  return family + (quads == Quads::Native ? "_matrix" : quads == Quads::Portable ? "_portable" : "_emulated");
}

inline void set_backing(Launch& launch, const Capabilities& device) {
  if (device.half_quads == Quads::Portable) launch.set("MATRICES_CONVERGE", device.family.matrices_converge);
}

/// What a kernel has left, where its fragments pass through shared memory.
inline Index free_shared_bytes(const Capabilities& device, Index threads) {
  constexpr Index kThreadBytes = 32;
  return device.max_shared_bytes - (device.half_quads == Quads::Native ? 0 : threads * kThreadBytes);
}

}  // namespace runner::quads
