#pragma once

#include <optional>

#include "core/builder/builder.h"

namespace runner {

/// The type of `count` tensors that lie one after another along the first axis.
TensorType stacked(TensorType type, Index count);

/// Adds `count` copies of a graph to a builder, with each node's copies merged into one. So a model that has a batch
/// of 1 written into it gets the large dispatches of a real batch, and each item is still computed alone. The inputs
/// and the outputs are stacked. Gives nothing if some node's copies can't be merged.
std::optional<std::vector<ValueId>> add_merged_copies(GraphBuilder& builder, const Graph& single,
                                                      std::span<const ValueId> inputs, Index count);

}  // namespace runner
