#pragma once

#include "ops/lowering/lowering.h"

namespace runner {

/// Whether the node is a 1x1 convolution so small that each of the convolutions that read it can work it out again,
/// sooner than they could wait for it.
bool is_bottleneck(const Lowering& lowering, const Node& node);

/// The kernel of one of those readers.
void add_bottleneck(Lowering& lowering, const Node& first, const Node& reader);

}  // namespace runner
