#pragma once

#include <string>
#include <vector>

#include "tasks/verify/finding.h"

namespace runner {

struct Verdict {
  std::string subject, device, precision;
  std::vector<std::string> fp32_layers;  ///< The products that ran in fp32, though others had 16 bits.
  std::string reference;                 ///< What the device was compared with.
  std::vector<Finding> findings;
  std::string first_divergence;  ///< A layer's name.
  std::string error;             ///< What stopped the check from finishing.

  /// Nothing passes unless something was compared.
  bool passed() const;
};

std::string to_text(const Verdict& verdict);
std::string to_json_line(const Verdict& verdict);
std::string to_junit(const Verdict& verdict, double seconds);

}  // namespace runner
