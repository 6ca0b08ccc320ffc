#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace runner {

/// One compiled `shaders/NAME.comp`. Debug names are kept: constants and bindings are set by name.
struct KernelCode {
  std::string_view name;
  bool narrow;  ///< Needs `Capabilities::narrow_storage`.
  std::span<const std::uint32_t> spirv;
};

std::span<const KernelCode> embedded_kernels();

}  // namespace runner
