#pragma once

#include "formats/mnn/layer.h"

namespace runner::from_mnn {

/// A While whose parameters are a `Loop`.
void command_loop(Layer& layer);

}  // namespace runner::from_mnn
