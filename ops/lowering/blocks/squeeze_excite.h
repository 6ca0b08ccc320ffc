#pragma once

#include "ops/lowering/lowering.h"

namespace runner {

/// The mean of each channel, then two 1x1 convolutions. They run as two halves: see shaders/blocks/squeeze.glsl.
struct SqueezeExcite {
  const Node *mean = nullptr, *first = nullptr, *second = nullptr;
  std::vector<const Node*> reshapes;  ///< Those between them.
  View shares;                        ///< What the first half leaves for the second.
};

/// The 1x1 convolution of one pixel that alone reads the value, past any reshapes, which are added to `reshapes`.
const Node* next_dense_layer(const Graph& graph, const Uses& uses, ValueId value, std::vector<const Node*>& reshapes);

/// The block that starts with this node, if there is one, and it is small enough to gain by the fusion.
std::optional<SqueezeExcite> find_squeeze_excite(const Graph& graph, const Uses& uses, const Node& node,
                                                 const Target& target);

/// The numbers that each workgroup of the first half adds to an image's shares.
Index hidden_units(const Graph& graph, const SqueezeExcite& block);
/// Whether the second half can hold all of those in its registers.
bool can_add_up(Index workgroups, Index units, const Capabilities& device);

/// Completes a launch that includes squeeze.glsl, and has `workgroups` for each image.
void bind_squeeze(Lowering& lowering, SqueezeExcite& block, Index workgroups, Launch& launch);
void add_squeeze(Lowering& lowering, SqueezeExcite& block);
/// The same for excite.glsl, with `4 * quads` gates in a workgroup. They are stored, unless its kernel goes on to a
/// `gated` layer's result.
void bind_excite(Lowering& lowering, const SqueezeExcite& block, Index quads, const Result* gated, Launch& launch);
void add_excite(Lowering& lowering, const SqueezeExcite& block);

}  // namespace runner
