#pragma once

#include <functional>

#include "core/graph/primitives.h"

// The reference for each primitive. It gets valid inputs, none of them empty, and fills `y`, which starts as zeros.
namespace runner::host {

using Inputs = std::span<const Tensor>;

// movement.cpp
void compute(const Reshape& op, Inputs inputs, Tensor& y);
void compute(const Broadcast& op, Inputs inputs, Tensor& y);
void compute(const Permute& op, Inputs inputs, Tensor& y);
void compute(const Slice& op, Inputs inputs, Tensor& y);
void compute(const Strided& op, Inputs inputs, Tensor& y);
void compute(const Concat& op, Inputs inputs, Tensor& y);
void compute(const Pad& op, Inputs inputs, Tensor& y);
void compute(const Overlay& op, Inputs inputs, Tensor& y);
void compute(const Gather& op, Inputs inputs, Tensor& y);
void compute(const Scatter& op, Inputs inputs, Tensor& y);
// elementwise.cpp
void compute(const Elementwise& op, Inputs inputs, Tensor& y);
// products.cpp
void compute(const Convolution& op, Inputs inputs, Tensor& y);
void compute(const MatMul& op, Inputs inputs, Tensor& y);
void compute(const Attention& op, Inputs inputs, Tensor& y);
void compute(const CachedAttention& op, Inputs inputs, Tensor& y);
// recurrence.cpp
void compute(const Recurrence& op, Inputs inputs, Tensor& y);
// lines.cpp
void compute(const Reduce& op, Inputs inputs, Tensor& y);
void compute(const ArgReduce& op, Inputs inputs, Tensor& y);
void compute(const Softmax& op, Inputs inputs, Tensor& y);
void compute(const Normalize& op, Inputs inputs, Tensor& y);
void compute(const CumSum& op, Inputs inputs, Tensor& y);
void compute(const TopK& op, Inputs inputs, Tensor& y);
// images.cpp
void compute(const Pool& op, Inputs inputs, Tensor& y);
void compute(const Resize& op, Inputs inputs, Tensor& y);
void compute(const GridSample& op, Inputs inputs, Tensor& y);
void compute(const RoiAlign& op, Inputs inputs, Tensor& y);
void compute(const RoiPool& op, Inputs inputs, Tensor& y);
// resample.cpp
void compute(const Resample& op, Inputs inputs, Tensor& y);

/// `x` repeated to `shape`, which has its rank.
Tensor expanded(const Tensor& x, const Shape& shape);
Tensor permuted(const Tensor& x, const std::vector<int>& order);

/// Calls `work` for each index below `count`, on all cores if there is enough to do. One call takes about `cost` steps.
void for_each_index(Index count, Index cost, const std::function<void(Index)>& work);

}  // namespace runner::host
