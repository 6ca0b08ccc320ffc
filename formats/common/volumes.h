#pragma once

#include "core/builder/builder.h"

namespace runner {

using Triple = std::array<Index, 3>;  ///< Depth, vertical, horizontal.

/// As `Window`, over three axes. Its size is the weights'.
struct VolumeWindow {
  Triple stride{1, 1, 1}, dilation{1, 1, 1};
  Triple pad{0, 0, 0};
  Index groups = 1;
};

/// (x [N, C, D, H, W], weights [O, C / groups, kd, kh, kw]) gives [N, O, output_size...].
ValueId volume_convolution(GraphBuilder& graph, ValueId x, ValueId weights, const VolumeWindow& window,
                           Triple output_size);
/// (x [N, C, D, H, W], weights [C, O / groups, kd, kh, kw]) gives [N, O, output_size...].
ValueId transposed_volume_convolution(GraphBuilder& graph, ValueId x, ValueId weights, const VolumeWindow& window,
                                      Triple output_size);

}  // namespace runner
