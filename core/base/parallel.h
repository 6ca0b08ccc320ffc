#pragma once

#include <cstddef>
#include <functional>

#include "core/base/system.h"

namespace runner {

/// Calls `work` once for each index below `count`, on all cores. Rethrows the first exception.
void parallel_for(std::size_t count, const std::function<void(std::size_t)>& work);

}  // namespace runner
