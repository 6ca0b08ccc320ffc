#pragma once

#include "ops/lowering/lowering.h"

// What the kernels that run a chain of layers ask of it.
namespace runner {

/// Whether one kernel has room for all these layers' element-wise work, and may read their weights expanded.
bool can_share_kernel(const Graph& graph, std::initializer_list<const Node*> layers, Index own_inputs,
                      const Target& target);

/// As `Launch::results`, for shaders/blocks/middle_epilogue.glsl. Only the last output is bound.
void bind_three_results(Launch& launch, const Result& inner, const Result& middle, const Result& last);

/// The node that alone needs the value, past any reshapes, which are added to `reshapes`. `value` becomes what it
/// reads.
const Node* sole_reader_past_reshapes(const Graph& graph, const Uses& uses, ValueId& value,
                                      std::vector<const Node*>& reshapes);

/// Whether the value is the node's first input, and none of its others or its operands.
bool reads_only_as_input(const Node& node, ValueId value);

/// Whether the operands of a layer's epilogue are the same for all pixels of an image.
bool treats_pixels_alike(const Graph& graph, const Node& layer);

/// Whether the node takes the mean of each channel of each image.
bool is_image_mean(const Graph& graph, const Node& node);

/// Whether a window has no gaps, and is so small that no span of such windows can overflow.
bool is_compact(const Window& window);

/// Whether the node is a convolution with one filter for each channel, whose window has no gaps.
bool is_plain_depthwise(const Graph& graph, const Node& node);

/// Whether the node is a max pool of floats whose windows are compact, and each hold a pixel of its input.
bool is_plain_max_pool(const Graph& graph, const Node& node);

/// A value of N,C,H,W as (image, y, x, channel), in vectors of eight operands. It is copied if it must be.
View as_vectors(Lowering& lowering, ValueId x);
/// A layer's weights as (tap y, tap x, channel).
View packed_taps(Lowering& lowering, const Node& depthwise);
/// A layer's weights as (column, channel).
View packed_filters(Lowering& lowering, const Node& pointwise);
/// A layer's weights as (column, tap and channel). A tap takes `span` elements, and a column a multiple of eight.
View packed_windows(Lowering& lowering, const Node& layer, Index span);

}  // namespace runner
