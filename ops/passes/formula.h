#pragma once

#include <optional>

#include "ops/lowering/launch.h"

namespace runner {

/// An expression with the values that it reads.
struct Formula {
  Expression expression;
  std::vector<ValueId> inputs;
};

/// Stands for a kernel's own result among an epilogue's inputs.
inline constexpr ValueId kOwnResult = -1;

/// An Elementwise node's expression, or any other node's epilogue, whose first input is `kOwnResult`.
Formula formula_of(const Node& node);
void set_formula(Node& node, Formula formula);

/// `outer`, computing `value` by `inner` instead of reading it. The result's inputs start with `inner`'s first.
/// None if that is more than one kernel can do, or has more than `most_operands` further inputs.
std::optional<Formula> substitute(const Formula& outer, ValueId value, const Formula& inner, Index most_operands);

}  // namespace runner
