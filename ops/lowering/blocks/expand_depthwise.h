#pragma once

#include "ops/lowering/blocks/squeeze_excite.h"

namespace runner {

/// Whether shaders/blocks/expand_depthwise.comp can run a node together with the one node that reads it.
bool can_expand_in_depthwise(const Graph& graph, const Node& pointwise, const Node& depthwise, const Target& target);

/// Also does the first half of `squeezed`, if that is given and suits a tiling, and says whether it did.
bool add_expand_depthwise(Lowering& lowering, const Node& pointwise, const Node& depthwise, SqueezeExcite* squeezed);

}  // namespace runner
