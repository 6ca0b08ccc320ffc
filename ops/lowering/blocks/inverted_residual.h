#pragma once

#include "ops/lowering/lowering.h"

namespace runner {

/// A 1x1 convolution, a depthwise one and another 1x1, each of which alone reads the one before.
struct InvertedResidual {
  const Node *expansion = nullptr, *depthwise = nullptr, *projection = nullptr;
};

/// The block that starts with this node, if there is one, and it is small enough for one kernel to gain.
std::optional<InvertedResidual> find_inverted_residual(const Graph& graph, const Uses& uses, const Node& node,
                                                       const Target& target);

void add_inverted_residual(Lowering& lowering, const InvertedResidual& block);

}  // namespace runner
