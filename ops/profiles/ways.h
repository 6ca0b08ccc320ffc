#pragma once

#include "ops/plan/target.h"

namespace runner {

/// The subgroup sizes that a device can be held to.
struct SubgroupRange {
  int least = 0, most = 0;
  Index most_in_a_workgroup = 0;
};

struct Ways {
  Capabilities usual;
  std::vector<Alternative> others;  ///< Each kind of product kernel, in each subgroup size.
};

/// How to use a device that offers all of these. Its family says what is usual.
Ways ways_to_use(const Capabilities& offered, const SubgroupRange& subgroups);

}  // namespace runner
