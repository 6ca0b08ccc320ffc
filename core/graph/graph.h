#pragma once

#include <string>
#include <vector>

#include "core/graph/constant.h"
#include "core/graph/primitives.h"

namespace runner {

/// A position in `Graph::values`.
using ValueId = int;

/// A tensor in a graph: an input, a constant, or the result of one node.
struct Value {
  TensorType type;
  ConstantPtr constant;  ///< Has this value's element count, though its own shape may differ.
};

/// Element-wise work that a kernel does on each result before storing it. Only passes create these.
struct Epilogue {
  Expression expression;          ///< Empty for none. Input 0 is the op's result, and input k is operands[k - 1].
  std::vector<ValueId> operands;  ///< They broadcast to the output's shape, and have its rank.
};

struct Node {
  Op op;
  std::vector<ValueId> inputs;
  ValueId output = 0;
  std::string name;  ///< The source layer, for messages and profiles.
  Epilogue epilogue;
};

/// Device memory that outlives the programs which use it. See runtime/vulkan/resident.h.
class Resident;
using ResidentPtr = std::shared_ptr<const Resident>;

/// A computation on concrete shapes. Each value is written once, and nodes are in executable order.
struct Graph {
  std::vector<Value> values;
  std::vector<Node> nodes;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  /// Where the last inputs and the last outputs lie, if the host is not to see them.
  std::vector<ResidentPtr> resident_inputs, resident_outputs;

  const TensorType& type(ValueId value) const { return values[value].type; }
  const Shape& shape(ValueId value) const { return values[value].type.shape; }
  DType dtype(ValueId value) const { return values[value].type.dtype; }
  const ConstantPtr& constant(ValueId value) const { return values[value].constant; }
};

/// Something that computes graphs: the host reference, or a device.
class Evaluator {
 public:
  virtual ~Evaluator() = default;
  virtual std::vector<Tensor> evaluate(const Graph& graph, std::span<const Tensor> inputs) = 0;
};

}  // namespace runner
