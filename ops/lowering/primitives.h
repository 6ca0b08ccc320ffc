#pragma once

#include "ops/lowering/lowering.h"

namespace runner {

// movement.cpp
void lower(Lowering& lowering, const Node& node, const Reshape& reshape);
void lower(Lowering& lowering, const Node& node, const Broadcast& broadcast);
void lower(Lowering& lowering, const Node& node, const Permute& permute);
void lower(Lowering& lowering, const Node& node, const Slice& slice);
void lower(Lowering& lowering, const Node& node, const Strided& strided);
void lower(Lowering& lowering, const Node& node, const Concat& concat);
void lower(Lowering& lowering, const Node& node, const Overlay& overlay);

// One file each.
void lower(Lowering& lowering, const Node& node, const Elementwise& elementwise);
void lower(Lowering& lowering, const Node& node, const Convolution& convolution);
void lower(Lowering& lowering, const Node& node, const MatMul& matmul);
void lower(Lowering& lowering, const Node& node, const Pool& pool);
void lower(Lowering& lowering, const Node& node, const Attention& attention);
void lower(Lowering& lowering, const Node& node, const CachedAttention& attention);
/// Whether the fused kernel takes this node. `expand_attention` rewrites the others.
bool can_fuse_attention(const Graph& graph, const Node& node, const Target& target);

/// Whether this is a primitive of general.h whose kernel applies an epilogue.
bool general_takes_epilogue(const Op& op);

}  // namespace runner
