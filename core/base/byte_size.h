#pragma once

#include <cstdint>

#include "core/base/format.h"

namespace runner {

/// As "1.5 MiB".
inline std::string byte_size(std::int64_t bytes) {
  if (bytes < 1024) return format("{} bytes", bytes);
  const int power = bytes >> 30 ? 3 : bytes >> 20 ? 2 : 1;
  return format("{:.1f} {}iB", static_cast<double>(bytes) / static_cast<double>(1 << (10 * power)), " KMG"[power]);
}

}  // namespace runner
