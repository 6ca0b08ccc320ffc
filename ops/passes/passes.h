#pragma once

#include "runtime/graph/graph.h"
#include "runtime/plan/target.h"

// Rewrites, in the order that `compile` runs them. Each keeps what the graph computes, and takes linear time.
namespace runner {

/// Pad becomes a concatenation with its borders, so that the producer writes the middle in place.
void expand_pads(Graph& graph);

/// Attention that the fused kernel can't take becomes two products and a softmax.
void expand_attention(Graph& graph, const Target& target);

/// Merges element-wise nodes with each other, and into the epilogue of the kernel that feeds them.
void fuse_elementwise(Graph& graph);

/// A squeeze-excite block's product moves into the 1x1 convolution after it, as a third input: its gate.
void fuse_gates(Graph& graph);

}  // namespace runner
