#pragma once

#include "core/graph/tensor.h"

namespace runner {

/// What running needs to know about a device, beyond what kernel choice does.
struct DeviceLimits {
  Index binding_alignment = 256;
  Index max_allocation_bytes = Index{1} << 30;
  Index mappable_bytes = 0;     ///< The size of the device memory that the host can write.
  bool unified_memory = false;  ///< The host can also read it at full speed.
  bool integrated = false;      ///< Host memory is as near to the device as its own.
  bool pins_subgroups =
      false;  ///< A pipeline can ask for a subgroup size. Otherwise there is only one, or none is known.
  bool can_drop_checks = false;               ///< A pipeline can ask for no checks of buffers' bounds.
  bool has_statistics = false;                ///< Its compiler's are wanted, and to be had.
  std::vector<std::uint32_t> nearest_widths;  ///< Of the floats that kernels ask to have rounded to nearest.
  Index import_alignment = 0;                 ///< Of host memory that the device can borrow. 0 if it can borrow none.
  double work_budget = 0;  ///< Operations that one submission finishes well before a driver's watchdog.
};

}  // namespace runner
