#include "ops/profiles/family.h"

#include <algorithm>

namespace runner {
namespace {

using enum GpuFamily::Matrices;

constexpr std::uint32_t kAmd = 0x1002, kNvidia = 0x10DE, kIntel = 0x8086;

// The AMD and Intel budgets are below the hardware's, by what Mesa's compilers need beyond our own count.
// scripts/compile-for-gpus shows whether they hold.
constexpr GpuFamily kFamilies[] = {
    {},
    {.name = "software", .matrices = Real, .max_threads = 1024, .thread_registers = 255},
    {.name = "nvidia", .matrices = Real, .max_threads = 1024, .thread_registers = 255, .matrices_converge = true},
    {.name = "amd-before-rdna3", .matrices = Emulated, .max_threads = 512, .thread_registers = 192},
    {.name = "amd-rdna3", .matrices = Real, .max_threads = 512, .thread_registers = 192, .fragment_copies = 2},
    {.name = "intel-before-arc", .matrices = Emulated, .subgroup_size = 8, .subgroup_registers = 96 * 8},
    {.name = "intel-arc-a", .matrices = Real, .subgroup_size = 8, .subgroup_registers = 96 * 8},
    {.name = "intel-xe2", .matrices = Real, .subgroup_size = 16, .subgroup_registers = 96 * 16, .fragment_copies = 2},
};

std::string_view intel_family(const GpuIdentity& gpu) {
  if (gpu.least_subgroup_size >= 16) return "intel-xe2";
  return gpu.device >> 8 == 0x56 ? "intel-arc-a" : "intel-before-arc";
}

std::string_view name_of_family(const GpuIdentity& gpu) {
  if (gpu.is_software) return "software";
  if (gpu.vendor == kNvidia) return "nvidia";
  if (gpu.vendor == kIntel) return intel_family(gpu);
  // That instruction came with the matrix units.
  if (gpu.vendor == kAmd) return gpu.has_fast_mixed_dot ? "amd-rdna3" : "amd-before-rdna3";
  return "unknown";
}

}  // namespace

const GpuFamily& family_of(const GpuIdentity& gpu) {
  return *family_named(name_of_family(gpu));
}

const GpuFamily* family_named(std::string_view name) {
  const auto* found = std::ranges::find(kFamilies, name, &GpuFamily::name);
  return found == std::end(kFamilies) ? nullptr : found;
}

}  // namespace runner
