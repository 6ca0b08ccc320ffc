#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <vector>

namespace runner {

/// What a pipeline fixes about its kernel.
struct Tailoring {
  std::map<std::uint32_t, std::uint32_t> constants;  ///< By id.
  /// Each becomes the binding at its position here, so that small devices have enough. Nothing reaches the others.
  std::vector<std::uint32_t> slots;
  std::vector<std::uint32_t> nearest_widths;  ///< Floats of these widths round to nearest.
};

/// One of our own kernels, without the branches and functions that its specialization constants rule out.
/// The pipeline still needs the constants. Drivers would reach the same code, but only after inlining all of it.
/// SPIRV-Tools' optimiser could do this too, but takes about 60 ms a pipeline, which every start would pay.
///
/// Its float sums and products are all marked `precise`. A driver would otherwise fuse and reorder them as the code
/// around them suggests, and a kernel's generic and specialised builds would round differently.
std::vector<std::uint32_t> tailored_code(std::span<const std::uint32_t> spirv, const Tailoring& tailoring);

}  // namespace runner
