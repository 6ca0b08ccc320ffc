#pragma once

#include "ops/lowering/blocks/squeeze_excite.h"

namespace runner {

/// The convolution before a depthwise one or a max pool. It is 1x1, or else reads a picture's few channels.
struct Expansion {
  const Node* first = nullptr;
  bool is_kept = false;          ///< Something else reads its result, so that is stored too.
  const Node* finish = nullptr;  ///< If that is only this element-wise node, the kernel stores its result instead.
};

/// Whether shaders/blocks/expand_depthwise.comp can run it together with a node that reads it.
bool can_expand_in_depthwise(const Graph& graph, const Expansion& expansion, const Node& last, const Target& target);

/// Also does the first half of `squeezed`, if that is given and suits a tiling, and says whether it did.
bool add_expand_depthwise(Lowering& lowering, const Expansion& expansion, const Node& last, SqueezeExcite* squeezed);

}  // namespace runner
