#pragma once

#include "formats/mnn/ops/integer.h"

namespace runner::from_mnn {

/// A Convolution table's weights as integers. None if they are floats, or have several scales in an output channel.
std::optional<IntegerFilters> coded_filters(const Layer& layer);

/// Pools input 0's codes as the op's Pool table says.
ValueId pool_int8(const Layer& layer);

/// Emits codes as the layer's input came: bare, or beside the floats that they stand for.
void emit_codes(Layer& layer, ValueId codes, const Grid& grid, Layout layout);

/// Also takes DepthwiseConvInt8, which MNN's converter writes for TFLite's depthwise convolution.
void uint8_convolution(Layer& layer);

}  // namespace runner::from_mnn
