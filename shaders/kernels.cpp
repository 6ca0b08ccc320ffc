#include "shaders/kernels.h"

#define LIST(...) __VA_ARGS__

// The assembler copies each file in. As lists of numbers, they would take the compiler many seconds.
#define KERNEL(build, file, digest, bytes, constants, tensors, ...)                                       \
  asm(".pushsection .rodata\n.balign 4\n.globl spirv_" #build "\n.hidden spirv_" #build "\nspirv_" #build \
      ":\n"                                                                                               \
      ".incbin \"" file "\"\n.popsection /* " digest " */");                                              \
  extern "C" const std::uint32_t spirv_##build[(bytes) / 4];                                              \
  constexpr runner::KernelConstant constants_##build[] = LIST constants;                                  \
  constexpr const char* tensors_##build[] = LIST tensors;
#include "all_kernels.inc"
#undef KERNEL

namespace runner {

std::span<const KernelCode> embedded_kernels() {
  static constexpr KernelCode kKernels[] = {
#define KERNEL(build, file, digest, bytes, constants, tensors, ...) \
  {__VA_ARGS__, constants_##build, tensors_##build, spirv_##build},
#include "all_kernels.inc"
  };
  return kKernels;
}

}  // namespace runner
