#pragma once

#include "core/graph/uses.h"

namespace runner {

/// The constant behind each value, through any views. Fusion and transposed weights leave many such.
class ConstantsBehind {
 public:
  explicit ConstantsBehind(const Graph& graph) : constants_(graph.values.size()) {
    for (ValueId value = 0; value < std::ssize(constants_); ++value) constants_[value] = graph.constant(value).get();
    for (const Node& node : graph.nodes) {
      if (is_view(node.op)) constants_[node.output] = constants_[node.inputs[0]];
    }
  }

  /// Null if there is none, as for a formula's own result.
  const Constant* operator[](ValueId value) const { return value < 0 ? nullptr : constants_[value]; }

 private:
  std::vector<const Constant*> constants_;
};

}  // namespace runner
