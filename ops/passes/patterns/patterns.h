#pragma once

#include "core/graph/graph.h"

// Rewrites that find, in what a converter left, the operation that its author meant. They run before fusion.
namespace runner {

/// All of the below, in this order.
void recognise_patterns(Graph& graph);

/// Padding with zeros becomes a convolution's own.
void fold_pads(Graph& graph);
/// Chains that compute GELU, SiLU or hard swish become one scalar op.
void recognise_activations(Graph& graph);
/// Means, squares and a root become `Normalize`.
void recognise_normalisation(Graph& graph);
/// A bias goes if a normalisation subtracts it again, since in 16 bits it would round away a faint signal first.
void drop_cancelled_biases(Graph& graph);
/// Group normalisation works on an image's own axes, since flattening them would take a copy each way.
void normalise_in_place(Graph& graph);
/// A product, a scale, any masks and biases, a softmax and a product become `Attention`.
void recognise_attention(Graph& graph);
/// Rolls and window partitions, which only shuffle a value's rows, become one `Gather`.
void gather_shuffled_rows(Graph& graph);
/// Rows are reordered before a layer's kernel, which can do it as it reads, and not after, where a copy must.
void hoist_row_permutes(Graph& graph);
/// A chain of reshapes and permutes merges axes only at its end, since merging strided axes takes a copy.
void merge_permutes(Graph& graph);
/// Layers whose only reader keeps a few rows, such as a class token, compute only those.
void compute_only_kept_rows(Graph& graph);
/// Convolutions of consecutive slices, concatenated, become one grouped convolution.
void merge_split_groups(Graph& graph);
/// An attention's query, key and value projections of one input become one product.
void merge_projections(Graph& graph);
/// A concatenation takes a value in place of all its slices, and an earlier concatenation in place of its parts. Each
/// part can then be written in its one final place.
void reuse_wholes(Graph& graph);
/// Where a pixel shuffle meets an enlarged picture, the small picture is broadcast into the shuffle's one copy.
void repeat_in_place(Graph& graph);
/// Element-wise work on a concatenation is done on its parts, whose kernels can then take it.
void finish_parts(Graph& graph);

}  // namespace runner
