#pragma once

namespace runner {

/// The constants of the cost models, which rank a kernel's tilings. Each name starts with its kernel family's.
/// A rate is in bytes a cycle of one multiprocessor, and a delay in cycles. They are fitted to the order of measured
/// tilings, so they rank well without each being a true figure. The defaults are Hopper's, the only GPU measured.
struct CostProfile {
#define COST(name, value) double name = value;
#include "ops/profiles/hopper.inc"
#undef COST
};

inline constexpr CostProfile kHopperCosts;

}  // namespace runner
