#pragma once

#include <optional>
#include <string>

namespace runner {

/// The outcome of one comparison.
struct Finding {
  std::string name;
  bool passed = false;
  std::string detail;
  std::optional<double> relative_error;
};

}  // namespace runner
