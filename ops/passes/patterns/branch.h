#pragma once

#include "ops/passes/patterns/rewriter.h"

namespace runner {

/// A float kernel with the bias, scale and activation after it: element-wise nodes whose other inputs are constants
/// that vary only along the channels. Nothing else reads the values in between.
struct Branch {
  const Node* kernel = nullptr;
  std::vector<const Node*> finish;  ///< In order.

  ValueId source() const { return kernel->inputs[0]; }
};

/// The branch whose private result is `x`.
std::optional<Branch> branch_to(const Rewriter& rewriter, ValueId x, int channel_axis);

/// Adds the branch again, on a source whose rows are in another order. Its values all have `shape`.
ValueId repeat_branch(Rewriter& rewriter, const Branch& branch, ValueId source, const Shape& shape);

/// A layer has one precision, so weights that are tiny beside their neighbours' must stay apart.
bool are_of_one_scale(const Constant& a, const Constant& b);

/// Whether both are convolutions that differ only in their constants' values.
bool are_alike(const Rewriter& rewriter, const Branch& a, const Branch& b);

/// Adds one convolution that gives the results of these alike branches, side by side.
ValueId merge_branches(Rewriter& rewriter, std::span<const Branch> branches, ValueId source, Index groups);

}  // namespace runner
