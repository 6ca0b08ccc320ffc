#pragma once

#include <functional>

#include "core/graph/graph.h"
#include "ops/plan/target.h"

// Rewrites, in the order that `compile` runs them. Each keeps what the graph computes, and takes linear time.
namespace runner {

/// A convolution with quantised weights becomes an integer one, on inputs that are scaled to int8 as it runs.
/// On a GPU with 16-bit matrices, only where the product is large enough to pay for the scaling.
void quantise_activations(Graph& graph, const Target& target);

/// A large, strided first layer reads a copy of the picture in which each stride's block of pixels is one pixel. That
/// has channels enough to be loaded in vectors.
void fold_strides(Graph& graph, const Target& target);

/// The sum of two large 1x1 convolutions, as where a shortcut is projected, becomes one of their inputs' concatenation.
/// Neither term is then stored.
void merge_summed_products(Graph& graph, const Target& target);

/// A large 1x1 convolution of an enlarged picture, alone or in a concatenation, reads the small picture, and its result
/// is enlarged instead.
void project_before_enlarging(Graph& graph, const Capabilities& device);

/// Pad becomes a concatenation with its borders, so that the producer writes the middle in place.
void expand_pads(Graph& graph);

/// Attention becomes two products and a softmax, where the fused kernel can't take it.
void expand_attention(Graph& graph, const std::function<bool(const Node&)>& must_expand);

/// Attention over a cache turns a few queries and new keys as it reads them, and so need not wait for their rotary
/// embedding. It takes four more inputs, in the shapes of what they turn: cosines and sines for q, and then for k.
void fold_rotations(Graph& graph, const Capabilities& device);

/// Element-wise nodes read an int8 tensor itself, and each dequantises it anew, so that no wider copy is stored.
void inline_widenings(Graph& graph, const Capabilities& device);

/// A scaled input of the graph, such as a Gemm's beta * C, is scaled by the element-wise node that reads it.
void inline_input_scalings(Graph& graph, const Capabilities& device);

/// Merges element-wise nodes with each other, and into the epilogue of the kernel that feeds them.
void fuse_elementwise(Graph& graph, const Capabilities& device);

/// A squeeze-excite block's product moves into the 1x1 convolution after it, as a third input: its gate.
void fuse_gates(Graph& graph, const Capabilities& device);

/// A 3x3 convolution of a picture whose pixels were doubled becomes four 2x2 ones of the picture itself, whose results
/// interleave. That saves the large picture, and five products in nine.
void fold_upsampling(Graph& graph);

}  // namespace runner
