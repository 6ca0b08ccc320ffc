#pragma once

#include "runtime/engine/engine.h"
#include "tasks/verify/finding.h"

namespace runner {

/// Runs a small problem for every family of kernels, twice, and compares the results with the host reference.
/// Each finding's detail names the kernels that ran.
std::vector<Finding> verify_kernels(Device& device, Precision precision);

}  // namespace runner
