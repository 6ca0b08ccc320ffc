#pragma once

#include <cstddef>
#include <functional>

namespace runner {

/// Calls `copy(first, count)` for parts that cover `words` four-byte values. One core can't fill a bus, and starting
/// a thread takes longer than most copies, so a large copy gets help from threads that are kept for it. `copy` must
/// not throw.
void copy_in_parts(std::size_t words, const std::function<void(std::size_t first, std::size_t count)>& copy);

}  // namespace runner
