#pragma once

#include <optional>
#include <unordered_map>

#include "core/graph/graph.h"

namespace runner {

class AttentionCaches;

/// Builds a graph, inferring shapes and folding constants as it goes.
///
/// It is the trust boundary: every method checks its arguments and fails with `Fault::BadInput`, so that no finished
/// graph can make a kernel or the reference leave its buffers. Axes may be negative. A result with no elements is a
/// constant, and a view that changes nothing returns its input.
class GraphBuilder {
 public:
  const Graph& graph() const { return graph_; }
  // By value, since adding a node moves the graph's storage.
  Shape shape(ValueId x) const { return graph_.shape(x); }
  DType dtype(ValueId x) const { return graph_.dtype(x); }
  int rank(ValueId x) const { return static_cast<int>(graph_.shape(x).size()); }
  /// Whether `constant_value` works. The value may still be a node, such as a view of large weights.
  bool is_constant(ValueId x) const { return origins_[x].known; }
  /// A constant's values, in its shape.
  Tensor constant_value(ValueId x) const;

  /// What the host may do while it builds, in elements that it makes or reads.
  struct Allowance {
    Index folding = Index{1} << 26;  ///< Past this, work on constants is left to the device.
    Index needed = Index{1} << 62;   ///< For work that can't be left: tables, lists, names.
  };
  void set_allowance(const Allowance& allowance) { allowance_ = left_ = allowance; }
  /// Call it before the work. Fails past the `needed` allowance. A negative number gives some back.
  void spend(Index elements);
  /// How much of the `folding` allowance is used.
  Index folded() const { return allowance_.folding - left_.folding; }

  /// Null unless the graph is for a run that follows on from earlier ones.
  AttentionCaches* attention_caches() const { return attention_caches_; }
  void set_attention_caches(AttentionCaches* caches) { attention_caches_ = caches; }

  /// Names the nodes that are added from now on.
  void set_layer(std::string name) { layer_ = std::move(name); }
  /// A copy of the graph with these outputs, all of the inputs, and only the nodes and values that they need.
  Graph finish(std::span<const ValueId> outputs) const;

  ValueId input(TensorType type);
  ValueId constant(ConstantPtr values);
  ValueId constant(const Tensor& values);
  ValueId scalar(double value, DType dtype = DType::Float32);

  /// Adds any primitive. It checks that the inputs and `output` suit it, and folds it if the inputs are constant.
  /// Reshaping a constant keeps its encoding; views of large or quantised weights, and folds that would make a large
  /// tensor from a small one, stay nodes.
  ValueId add(Op op, std::vector<ValueId> inputs, TensorType output);

  ValueId reshape(ValueId x, Shape shape);
  ValueId broadcast(ValueId x, Shape shape);  ///< Right-aligned.
  ValueId permute(ValueId x, std::vector<int> order);
  ValueId slice(ValueId x, int axis, Index start, Index count, Index step = 1);
  ValueId strided(ValueId x, Strided where, Shape shape);
  ValueId overlay(ValueId base, ValueId patch, Strided where);
  ValueId concat(std::vector<ValueId> parts, int axis);
  ValueId pad(ValueId x, std::vector<Index> before, std::vector<Index> after, double value = 0);

  /// One scalar op, with right-aligned broadcasting. Operands that differ in kind meet as floats, and an op on floats
  /// converts integers. Integer results are Int32. Constant operands with one element become part of the expression.
  ValueId apply(ScalarOp op, std::vector<ValueId> operands);
  /// `op(x, value)`, with the value in x's kind.
  ValueId apply_scalar(ScalarOp op, ValueId x, double value);
  ValueId clamp(ValueId x, double low, double high);
  /// Floats truncate. To Int8 or UInt8, values saturate.
  ValueId cast(ValueId x, DType dtype);

  ValueId convolution(ValueId x, ValueId weights, Convolution convolution, Pair output_size);
  /// Both have rank 2 or more. Leading axes broadcast, right-aligned.
  ValueId matmul(ValueId a, ValueId b);
  ValueId attention(ValueId q, ValueId k, ValueId v, std::optional<ValueId> mask, float scale);
  ValueId pool(ValueId x, Pool pool, Pair output_size);
  ValueId resize(ValueId x, Resize resize, Pair output_size);
  /// Reduced axes stay, with extent 1.
  ValueId reduce(ValueId x, Reduce::Kind kind, const std::vector<int>& axes);
  ValueId arg_reduce(ValueId x, int axis, bool largest);
  ValueId softmax(ValueId x, int axis);
  ValueId normalize(ValueId x, Normalize normalize);
  ValueId cumsum(ValueId x, CumSum cumsum);
  ValueId top_k_positions(ValueId x, int axis, Index count, bool largest);
  /// As numpy.take, but negative indices don't wrap: the indices' axes replace `axis`.
  ValueId take(ValueId x, ValueId indices, int axis);
  /// As ONNX GatherElements: the result has the indices' shape.
  ValueId take_along(ValueId x, ValueId indices, int axis);
  ValueId scatter_rows(ValueId base, ValueId rows, ValueId updates, Scatter::Kind kind);
  ValueId grid_sample(ValueId x, ValueId grid, GridSample sample);
  ValueId roi_align(ValueId x, ValueId boxes, ValueId images, RoiAlign align, Pair output_size);
  ValueId roi_pool(ValueId x, ValueId boxes, ValueId images, RoiPool pool, Pair output_size);
  ValueId resample(ValueId bytes, ValueId frames, Resample resample, Pair output_size);

 private:
  struct Origin {
    int node = -1;
    bool known = false;  ///< It depends on no input, and the host can afford to compute it.
    Index held = 0;      ///< If known: the elements of the constants that it is made from.
  };

  ValueId add_value(Value value, Origin origin);
  ValueId add_node(Op op, std::vector<ValueId> inputs, TensorType output, Origin origin);
  ValueId fold_or_add(Op op, std::vector<ValueId> inputs, TensorType output);
  ValueId add_without_empty_inputs(Op op, std::vector<ValueId> inputs, TensorType output);
  /// The nodes that `values` depend on, in order, leaving out those whose results are in `done`.
  std::vector<int> nodes_behind(std::span<const ValueId> values, const std::unordered_map<ValueId, Tensor>& done) const;
  /// Of a node whose inputs are all known.
  Tensor compute(const Node& node) const;
  ValueId with_rank(ValueId x, std::size_t rank);
  int axis_of(ValueId x, int axis) const;
  Shape shape_of_rank(ValueId x, int rank) const;

  Graph graph_;
  std::vector<Origin> origins_;                           ///< One per value.
  mutable std::unordered_map<ValueId, Tensor> computed_;  ///< Known values that are nodes, once asked for.
  Allowance allowance_, left_;
  std::string layer_;
  AttentionCaches* attention_caches_ = nullptr;
};

}  // namespace runner
