#pragma once

#include <functional>

#include "core/builder/term.h"

namespace runner {

/// Of the square matrices in the last two axes, which go.
ValueId determinant(GraphBuilder& graph, ValueId matrices);
/// Ones on a diagonal of the last two axes, and zeros elsewhere. Positive diagonals lie above the main one.
ValueId identity_matrix(GraphBuilder& graph, const TensorType& type, Index diagonal);
/// As `GraphBuilder::cumsum`, with any associative function and its identity.
ValueId accumulate_along(const Term& terms, CumSum scan, double identity,
                         const std::function<Term(const Term&, const Term&)>& combine);
ValueId cumulative_product(GraphBuilder& graph, ValueId x, CumSum scan);

}  // namespace runner
