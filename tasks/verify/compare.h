#pragma once

#include <limits>

#include "core/graph/tensor.h"
#include "ops/plan/target.h"
#include "tasks/verify/finding.h"

namespace runner {

/// A tensor passes if its relative L2 error is within `whole`, and the error of every element is within
/// `absolute + relative * |expected| + of_scale * scale`. Int32 values must be equal, unless `absolute` allows more.
struct Tolerance {
  double whole = std::numeric_limits<double>::infinity();
  double absolute = 0, relative = 0, of_scale = 0;
  /// The scale is the tensor's largest magnitude. With this set it is that of the element's row, column or channel,
  /// whichever is least, but no less than 1. Then scores can't hide beside coordinates in the hundreds.
  bool local_scale = false;
  bool allow_nonfinite = false;  ///< Where the same is expected.
};

/// What rounding alone stays within.
Tolerance default_tolerance(Precision precision);
/// For what follows int8 layers that may each have rounded differently. One such difference spreads, so this is wide.
inline constexpr Tolerance kAfterInt8Layers{.whole = 0.3, .of_scale = 1};

/// `expected` may be flat, or differ in axes of extent 1.
Finding compare(const std::string& name, const Tensor& got, const Tensor& expected, const Tolerance& tolerance);

Finding compare_runs(std::span<const Tensor> first, std::span<const Tensor> second);

}  // namespace runner
