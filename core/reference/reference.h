#pragma once

#include "core/graph/graph.h"

namespace runner {

/// Computes one primitive on the host. It folds constants, and is what kernels are compared with.
Tensor reference(const Op& op, std::span<const Tensor> inputs, const TensorType& output);

/// Where in its input a resize samples for this row (axis 0) or column (axis 1) of its result.
float source_position(const Resize& resize, int axis, Index position);

/// Computes graphs, as they are before any pass, with `reference`.
class HostEvaluator : public Evaluator {
 public:
  std::vector<Tensor> evaluate(const Graph& graph, std::span<const Tensor> inputs) override;
};

}  // namespace runner
