#pragma once

#include <string_view>

#include "core/graph/tensor.h"

namespace runner {

/// What Vulkan doesn't tell about a family of GPUs. The defaults are careful ones, for a family that we don't know.
struct GpuFamily {
  enum class Matrices : std::uint8_t {
    Untried,   ///< If the driver offers them, only tuning uses them.
    Emulated,  ///< The driver offers them without hardware, and takes minutes to compile them.
    Real,
  };

  std::string_view name = "unknown";
  Matrices matrices = Matrices::Untried;
  int subgroup_size = 32;  ///< Preferred. The device's nearest is taken.
  int max_threads = 256;   ///< In a workgroup.

  // Registers, as the cost models count them. Each is four bytes of one thread.
  Index thread_registers = 96;
  Index subgroup_registers = 96 * 128;  ///< Less, where the threads of a larger subgroup share the same ones.
  Index unit_registers = 65536;         ///< Of a multiprocessor.
  Index fragment_copies = 1;            ///< Of each element of a matrix operand, among the threads of a subgroup.

  /// Its matrix instructions wait for every lane, so no control barrier need come before them. That matters on NVIDIA,
  /// whose compiler unrolls no loop that holds one.
  bool matrices_converge = false;
};

/// What a driver says that tells families apart.
struct GpuIdentity {
  std::uint32_t vendor = 0, device = 0;  ///< PCI IDs.
  bool is_software = false;
  int least_subgroup_size = 0;
  bool has_fast_mixed_dot = false;  ///< Dot products of signed with unsigned bytes are accelerated.
};

const GpuFamily& family_of(const GpuIdentity& gpu);
/// Null if there is none of that name.
const GpuFamily* family_named(std::string_view name);

}  // namespace runner
