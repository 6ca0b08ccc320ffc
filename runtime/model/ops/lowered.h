#pragma once

#include "runtime/model/layer.h"

namespace runner::importer {

/// A While whose parameters are a `Loop`.
void command_loop(Layer& layer);

}  // namespace runner::importer
