#pragma once

#include <string>

#include "ops/profiles/family.h"

namespace runner {

/// What `DeviceOptions::overrides` asks for. Each member's name is its word there, with hyphens. Zero means unset.
struct Overrides {
  // Masks, so that one device reaches every path.
  bool no_matrix = false, no_quads = false, no_narrow = false, no_subgroups = false, no_dot = false;
  bool no_bfloat = false, no_portable_quads = false;
  bool no_host_visible = false;                ///< Inputs, weights and large outputs go through copies.
  bool no_import = false;                      ///< The device borrows no host memory, so large outputs are copied.
  bool winograd = false, no_winograd = false;  ///< Wherever it applies, or nowhere.
  bool patches = false, no_patches = false;    ///< The same.
  bool emulate_quads = false;                  ///< Runs the kernels for NVIDIA's matrices on any device, slowly.
  bool pretend_integrated = false;             ///< Treats host memory as an integrated GPU does.
  const GpuFamily* family = nullptr;           ///< In place of the device's own.
  bool pretend_gpu = false;                    ///< Chooses precision and kernels for a software device as for a GPU.

  // Lowered limits.
  Index max_groups = 0, max_threads = 0, max_buffers = 0;
  Index max_binding = 0, max_allocation = 0, max_shared = 0;  ///< In bytes.
  Index work_budget = 0;                                      ///< Operations in one submission.

  // Checks.
  bool validate = false;    ///< Any message from the validation layer is an error.
  bool statistics = false;  ///< See `DeviceOptions::on_statistics`.
  bool poison = false;      ///< Unwritten memory holds NaN, and a write beside a buffer is an error.

  // Simulated faults. Each lasts from the Nth run or allocation on, counting from 1.
  Index lose_at = 0, hang_at = 0, fail_allocation_at = 0;
  std::string corrupt;  ///< Dispatches of the layer or kernel with this name give wrong results.
};

/// Fails with `Fault::Usage` on a word that it doesn't know.
Overrides parse_overrides(std::string_view text);

}  // namespace runner
