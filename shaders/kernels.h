#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace runner {

/// A specialization constant: see common/kernel.glsl.
struct KernelConstant {
  const char* name;
  bool required;
  bool is_size;  ///< One that a generic build can read from memory.
};

/// One build of a kernel, NAME.comp, as compile.py describes it.
struct KernelCode {
  std::string_view name;
  bool narrow;  ///< Needs `Capabilities::narrow_storage`.
  bool generic;
  std::span<const KernelConstant> constants;  ///< By id.
  std::span<const char* const> tensors;       ///< Their names, by slot.
  std::span<const std::uint32_t> spirv;
};

std::span<const KernelCode> embedded_kernels();

}  // namespace runner
