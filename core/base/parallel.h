#pragma once

#include <cstddef>
#include <functional>

namespace runner {

/// The cores that this process may use.
unsigned usable_cores();

/// Calls `work` once for each index below `count`, on all cores. Rethrows the first exception.
void parallel_for(std::size_t count, const std::function<void(std::size_t)>& work);

}  // namespace runner
