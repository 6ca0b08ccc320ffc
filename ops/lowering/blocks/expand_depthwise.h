#pragma once

#include "ops/lowering/blocks/squeeze_excite.h"

namespace runner {

/// The 1x1 convolution before a depthwise one.
struct Expansion {
  const Node* pointwise = nullptr;
  bool is_kept = false;  ///< Something else reads its result, so that is stored too.
};

/// Whether shaders/blocks/expand_depthwise.comp can run a node together with one that reads it.
bool can_expand_in_depthwise(const Graph& graph, const Node& pointwise, const Node& depthwise, const Target& target);

/// Whether that kernel's tiles then cover all of the first one's result, each pixel once.
bool can_keep_expansion(const Node& depthwise, const Graph& graph);

/// Also does the first half of `squeezed`, if that is given and suits a tiling, and says whether it did.
bool add_expand_depthwise(Lowering& lowering, const Expansion& expansion, const Node& depthwise,
                          SqueezeExcite* squeezed);

}  // namespace runner
