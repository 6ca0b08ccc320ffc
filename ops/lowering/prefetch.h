#pragma once

#include "runtime/plan/program.h"
#include "runtime/plan/target.h"

namespace runner {

/// In a model whose weights overflow the cache, a short kernel spends much of its time waiting for them. This has each
/// such kernel's predecessor pull them in (see shaders/include/warming.glsl).
void warm_weights_ahead(Program& program, const Capabilities& device);

}  // namespace runner
