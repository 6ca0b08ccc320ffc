#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <vector>

namespace runner {

/// One of our own kernels, without the branches and functions that these specialization constants rule out.
/// The pipeline still needs the constants. Drivers would reach the same code, but only after inlining all of it.
/// SPIRV-Tools' optimiser could do this too, but takes about 60 ms a pipeline, which every start would pay.
///
/// Its float sums and products are all marked `precise`. A driver would otherwise fuse and reorder them as the code
/// around them suggests, and a kernel's generic and specialised builds would round differently.
std::vector<std::uint32_t> without_dead_code(std::span<const std::uint32_t> spirv,
                                             const std::map<std::uint32_t, std::uint32_t>& constants);

}  // namespace runner
