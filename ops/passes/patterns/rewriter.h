#pragma once

#include <functional>
#include <map>
#include <optional>

#include "core/graph/uses.h"

namespace runner {

/// An element-wise node that is one op on floats.
struct ScalarCall {
  ScalarOp op = ScalarOp::Input;            ///< Input, if the node is anything else.
  std::array<ValueId, 2> operands{-1, -1};  ///< -1 for a number.
  std::array<float, 2> numbers{};

  /// For `value op number`, in either order: the value and the number.
  std::optional<std::pair<ValueId, float>> with_number(ScalarOp commutative) const;
};

/// One sweep over a graph, in which a rule may replace each node. Questions are answered about the graph as it was.
class Rewriter {
 public:
  /// Returns none to keep the node, or else the last value that it added, which takes the place of the node's result.
  using Rule = std::function<std::optional<ValueId>(Rewriter&, const Node&)>;
  static void apply(Graph& graph, const Rule& rule);

  Graph& graph() const { return graph_; }
  std::span<const Node> nodes() const { return nodes_; }
  // By value, since adding a node moves the graph's storage.
  Shape shape(ValueId x) const { return graph_.shape(x); }
  /// Of the value's node in the graph's order, or -1.
  int position(ValueId x) const { return x < 0 ? -1 : uses_.producer[x]; }
  /// Null for inputs and constants.
  const Node* producer(ValueId x) const;
  /// The node that makes `x`, if it is one of these primitives.
  template <typename... Primitives>
  const Node* made_by(ValueId x) const {
    const Node* node = producer(x);
    return node != nullptr && is_one_of<Primitives...>(node->op) ? node : nullptr;
  }
  std::span<const int> readers(ValueId x) const { return uses_.readers(x); }
  /// The nodes that read the value, and one more if it is an output.
  std::size_t user_count(ValueId x) const { return uses_.readers(x).size() + (uses_.is_output[x] ? 1 : 0); }
  /// Whether one node alone needs the value.
  bool is_private(ValueId x) const { return uses_.sole_reader(x) >= 0; }
  ScalarCall scalar_call(ValueId x) const;

  /// The private reshapes and permutes that lead to `x`, last first. `x` becomes what they start from.
  std::vector<const Node*> skip_views(ValueId& x) const;
  /// Adds what `skip_views` returned, on a new source.
  ValueId repeat_views(std::span<const Node* const> views, ValueId x);

  /// The result has the first input's type.
  ValueId add(Op op, std::vector<ValueId> inputs, Shape shape);
  ValueId reshape(ValueId x, Shape shape);
  ValueId permute(ValueId x, std::vector<int> order);
  /// A constant made from others. It is made once for each key, as many layers may share their weights.
  ValueId derive(const Digest& key, const std::function<ConstantPtr()>& make);
  /// Names the nodes that are added from now on, until the next node's turn.
  void set_layer(const std::string& name) { layer_ = name; }

 private:
  explicit Rewriter(Graph& graph);

  Graph& graph_;
  const Uses uses_;
  std::vector<Node> nodes_;
  std::map<Digest, ConstantPtr> derived_;
  std::string layer_;
};

}  // namespace runner
