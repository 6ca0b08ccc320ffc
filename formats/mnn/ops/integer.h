#pragma once

#include "core/builder/term.h"
#include "formats/common/integer.h"
#include "formats/mnn/ops/windows.h"

// What all three kinds of 8-bit model share.
namespace runner::from_mnn {

/// None unless the tensor is annotated for int8.
std::optional<Grid> input_grid(const Layer& layer, int index);
std::optional<Grid> output_grid(const Layer& layer, int index);

/// Input `index` as codes. Uint8 values lose 128, and floats need an annotation.
ValueId input_codes(const Layer& layer, int index);

/// Runs an op's function on other operands, and returns what it emits.
std::vector<Operand> import_with(const Layer& layer, void (*import)(Layer&), const std::vector<Operand>& operands);

/// Convolves input 0, whose grid is `from`, in integers. Gives codes on the grid `to`, or floats if there is none.
ValueId convolve_codes(const Layer& layer, const mnn::ConvolutionGeometry& geometry, const IntegerFilters& filters,
                       const Grid& from, const std::optional<Grid>& to);

/// Pools input 0's codes. An average leaves out the padding, gains `bias`, and is then rounded down.
ValueId pool_codes(const Layer& layer, PoolGeometry geometry, double bias, const Grid& range = {});

/// Input 0 as N,C,H,W codes.
ValueId image_codes(const Layer& layer);

}  // namespace runner::from_mnn
