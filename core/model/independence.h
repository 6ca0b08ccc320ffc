#pragma once

#include "core/graph/graph.h"

namespace runner {

/// Whether `batched` provably computes, for each of `count` items, what `single` computes for one. Items lie one
/// after another in its inputs, and must do so in its outputs. An input that both graphs have alike is shared, as is
/// what follows from those alone. False means only that we found no proof.
bool computes_each_item_alone(const Graph& single, const Graph& batched, Index count);

}  // namespace runner
