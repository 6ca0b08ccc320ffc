#pragma once

#include "core/graph/primitives.h"
#include "ops/plan/target.h"

// How workgroups cover a convolution in shaders/windows/patches.comp.
namespace runner {

struct PatchProblem {
  Window window;
  Index images = 1, height = 1, width = 1;  ///< Of the output.
  Index channels = 1, columns = 1;

  Index blocks() const;  ///< Of 16 columns.
  Index chunks() const;  ///< Of 16 channels.
  /// The blocks over which a lane's columns are neighbours.
  Index run() const { return 2 - blocks() % 2; }
  /// As `Dispatch::problem`.
  std::string name() const;
};

struct PatchTiling {
  Index part_m = 1, part_n = 1;  ///< A subgroup's rows of 16 pixels, and its blocks of columns.
  Index subgroups_m = 1, subgroups_n = 1;
  Index slab_chunks = 1;  ///< That shared memory holds.

  Index rows() const { return part_m * subgroups_m; }
  Index blocks() const { return part_n * subgroups_n; }
  Index threads() const;
  Index groups(const PatchProblem& problem) const;
  std::string name() const;
};

double estimate_cycles(const PatchTiling& tiling, const PatchProblem& problem, const Capabilities& device);
/// All that fit the device, best first by the cost model.
std::vector<PatchTiling> patch_tilings(const PatchProblem& problem, const Capabilities& device);

}  // namespace runner
