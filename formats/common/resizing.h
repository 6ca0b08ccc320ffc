#pragma once

#include <optional>

#include "core/builder/builder.h"

namespace runner {

/// That of `Resize::Filter::Cubic`.
inline constexpr float kUsualCubicCoefficient = -0.75F;

/// Output position p samples the input at `p * step + offset`.
struct AxisMapping {
  Index extent = 0;
  float step = 1, offset = 0;

  bool keeps(Index input_extent) const { return extent == input_extent && step == 1 && offset == 0; }
  double source(Index position) const { return static_cast<double>(position) * step + offset; }
};

/// On the resizing kernel, with one mapping for each axis.
ValueId resize_axes(GraphBuilder& graph, ValueId x, Resize::Filter filter, const std::vector<AxisMapping>& axes);

/// A filter that the kernel lacks.
struct AxisFilter {
  std::optional<double> cubic;    ///< The coefficient of Keys' kernel. None is linear.
  double stretch = 1;             ///< Widens the kernel, against aliasing.
  bool excludes_outside = false;  ///< Otherwise taps clamp to the edge.
};
ValueId filter_axis(GraphBuilder& graph, ValueId x, int axis, const AxisMapping& mapping, const AxisFilter& filter);

}  // namespace runner
