#include "ops/profiles/costs.h"

namespace runner {

constinit const CostProfile kHopperCosts{
#define COST(name, value) .name = (value),
#include "ops/profiles/hopper.inc"
#undef COST
};

}  // namespace runner
