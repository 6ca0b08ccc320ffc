#pragma once

#include <cstddef>
#include <cstdint>

namespace runner {

/// What a run is in a hurry for.
enum class Pace : std::uint8_t {
  Alone,       ///< Its own result: the host polls for it, and downloads follow the kernels in their queue.
  Overlapped,  ///< Other runs: the host sleeps, and downloads leave the queue to their kernels.
};

/// How a run's outputs reach the host. It never changes their values.
struct Delivery {
  Pace pace = Pace::Alone;
  std::size_t left_behind = 0;  ///< This many of the first outputs stay on the device, and are given as empty.
};

}  // namespace runner
