#include "ops/lowering/general.h"

#include "core/base/arithmetic.h"
#include "ops/lowering/primitives.h"

namespace runner {

bool general_takes_epilogue(const Op& op) {
  return is_one_of<Reduce, ArgReduce, Softmax, Normalize, CumSum, Gather, Scatter, Resize, GridSample, RoiAlign,
                   RoiPool, Resample>(op);
}

Dispatch over_units(Launch& launch, Shape extents, int lanes) {
  extents.insert(extents.begin(), 6 - extents.size(), 1);
  launch.set_extents(extents).set("LANES", lanes).hold("LANES");
  extents.back() = divide_up(extents.back(), lanes);
  return launch.over_items(element_count(extents));
}

}  // namespace runner
