#pragma once

#include <functional>

#include "core/builder/builder.h"

// Matrix products, and Fourier transforms as such products.
namespace runner {

/// As `GraphBuilder::matmul`, for floats, or for integers of any width.
ValueId matrix_product_of(GraphBuilder& graph, ValueId a, ValueId b);
/// Takes a vector a as a row and a vector b as a column, and drops those axes from the product again.
ValueId with_vectors_as_matrices(GraphBuilder& graph, ValueId a, ValueId b,
                                 const std::function<ValueId(ValueId, ValueId)>& product);
/// As numpy.einsum.
ValueId einsum(GraphBuilder& graph, std::string_view equation, std::span<const ValueId> operands);

/// [samples, parts, bins, 2], for a transform of `length` points. Samples have one part, or two if they are complex.
ValueId fourier_matrix(GraphBuilder& graph, Index length, Index samples, Index parts, Index bins, bool inverse = false);
/// (signal [B, length, 1 or 2], window) gives [B, frames, bins, 2].
ValueId fourier_of_frames(GraphBuilder& graph, ValueId signal, Index step, ValueId window, bool one_sided);

}  // namespace runner
