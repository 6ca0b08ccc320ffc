#pragma once

#include "ops/lowering/recurrence/recurrence.h"
#include "ops/passes/patterns/rewriter.h"

// One unrolled step of a recurrent layer. Whatever its shape, a value here is a matrix: its columns are its last axis
// that is longer than 1, and it has a row for each sequence, or one for all.
namespace runner {

/// What a step computes for each unit.
struct Cell {
  Expression expression;        ///< As `Recurrence::cell`. Its last step is the next hidden state.
  std::vector<ValueId> leaves;  ///< The values that it reads. The first is the product's.
  /// The expression's step for each value that it passes through, and each first column of a block.
  std::map<std::pair<ValueId, Index>, int> steps;
};

Index columns_of(const Shape& shape);
/// Steps back over reshapes that keep the matrix.
ValueId matrix_behind(const Rewriter& rewriter, ValueId x);

/// The sizes of the layer, if the node could be its product: a state by a few square blocks of weights.
std::optional<RecurrenceSize> as_state_product(const Rewriter& rewriter, const Node& node);

/// None unless `next` follows from the product, element by element, and in few enough steps for a kernel.
std::optional<Cell> trace_cell(const Rewriter& rewriter, const Node& product, ValueId next, const RecurrenceSize& size);

}  // namespace runner
