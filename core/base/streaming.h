#pragma once

#include <cstddef>
#include <span>

namespace runner {

/// Copies into memory that may be a device's. `memcpy` can be ten times slower there, as it is tuned for the cache.
void stream_bytes(std::span<const std::byte> source, std::byte* target);

}  // namespace runner
