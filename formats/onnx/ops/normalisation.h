#pragma once

#include "formats/onnx/layer.h"

namespace runner::from_onnx {

/// Times the layer's input `gamma` and plus its input `beta`, where it has them. A `beta` of -1 is none.
Term scaled_and_shifted(const Layer& layer, const Term& x, int gamma, int beta);

}  // namespace runner::from_onnx
