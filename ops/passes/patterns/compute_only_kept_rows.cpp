#include <algorithm>
#include <map>

#include "ops/passes/patterns/patterns.h"
#include "ops/passes/patterns/rewriter.h"

namespace runner {
namespace {

/// Redoes, for only the rows that a slice keeps, the nodes before it that treat each row on its own.
/// Values are tensors of rows as the slice sees them, or [rows, channels, 1, 1], which is also the form of the new
/// ones.
class RowNarrowing {
 public:
  RowNarrowing(Rewriter& rewriter, const Node& slice)
      : rewriter_(rewriter), slice_(slice), stack_(rewriter.shape(slice.inputs[0])) {
    stack_.pop_back();
    kept_ = element_count(rewriter.shape(slice.output)) / rewriter.shape(slice.output).back();
  }

  /// The nodes whose results only the slice needs, last first.
  std::vector<const Node*> find_nodes() const {
    std::vector<const Node*> nodes;
    std::map<ValueId, std::size_t> reads{{slice_.inputs[0], 1}};
    for (std::vector<ValueId> ready{slice_.inputs[0]}; !ready.empty();) {
      const Node* node = rewriter_.producer(ready.back());
      ready.pop_back();
      if (node == nullptr || !works_by_row(*node)) continue;
      nodes.push_back(node);
      for (auto x = node->inputs.begin(); x != node->inputs.end(); ++x) {
        const bool first_mention = std::find(node->inputs.begin(), x, *x) == x;
        if (first_mention && is_row_input(*node, *x) && ++reads[*x] == rewriter_.user_count(*x)) ready.push_back(*x);
      }
    }
    return nodes;
  }

  ValueId redo(const std::vector<const Node*>& nodes) {
    for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) narrowed_[(*node)->output] = redo(**node);
    return narrowed_.at(slice_.inputs[0]);
  }

 private:
  /// -1 if the value isn't rows.
  int channel_axis(ValueId x) const {
    const Shape shape = rewriter_.shape(x);
    if (shape.size() == stack_.size() + 1 && std::equal(stack_.begin(), stack_.end(), shape.begin())) {
      return static_cast<int>(stack_.size());
    }
    return shape.size() == 4 && shape == Shape{element_count(stack_), shape[1], 1, 1} ? 1 : -1;
  }

  Index channels(ValueId x) const { return rewriter_.shape(x)[channel_axis(x)]; }

  bool is_row_input(const Node& node, ValueId x) const {
    return is_one_of<Elementwise>(node.op) ? rewriter_.shape(x) == rewriter_.shape(node.output) : x == node.inputs[0];
  }

  bool works_by_row(const Node& node) const {
    const int axis = channel_axis(node.output);
    if (axis < 0 || is_integer(rewriter_.graph().dtype(node.output))) return false;
    if (const auto* normalize = std::get_if<Normalize>(&node.op)) return normalize->first_axis == axis;
    if (is_one_of<Convolution>(node.op))
      return axis == 1 && channel_axis(node.inputs[0]) == 1 && node.inputs[0] != node.inputs[1];
    if (is_one_of<Reshape>(node.op)) return channel_axis(node.inputs[0]) >= 0;
    return is_one_of<Elementwise>(node.op) && std::ranges::all_of(node.inputs, [&](ValueId x) {
             const Shape shape = rewriter_.shape(x);
             return !is_integer(rewriter_.graph().dtype(x)) &&
                    (is_row_input(node, x) || element_count(shape) == shape[axis]);
           });
  }

  ValueId narrowed(ValueId x) {
    if (const auto found = narrowed_.find(x); found != narrowed_.end()) return found->second;
    Shape whole = stack_;
    whole.push_back(channels(x));
    Shape part = rewriter_.shape(slice_.output);
    part.back() = whole.back();
    const ValueId rows = rewriter_.add(slice_.op, {rewriter_.reshape(x, whole)}, part);
    return narrowed_[x] = rewriter_.reshape(rows, {kept_, whole.back(), 1, 1});
  }

  ValueId redo(const Node& node) {
    rewriter_.set_layer(node.name);
    if (is_one_of<Reshape>(node.op)) return narrowed(node.inputs[0]);
    std::vector<ValueId> inputs = node.inputs;
    for (ValueId& x : inputs) {
      if (is_row_input(node, x)) {
        x = narrowed(x);
      } else if (is_one_of<Elementwise>(node.op)) {
        x = rewriter_.reshape(x, {1, element_count(rewriter_.shape(x)), 1, 1});
      }
    }
    Op op = node.op;
    if (auto* normalize = std::get_if<Normalize>(&op))
      *normalize = {1, 2, normalize->epsilon, normalize->subtract_mean};
    return rewriter_.add(std::move(op), std::move(inputs), {kept_, channels(node.output), 1, 1});
  }

  Rewriter& rewriter_;
  const Node& slice_;
  Shape stack_;  ///< The axes that count rows.
  Index kept_;
  std::map<ValueId, ValueId> narrowed_;
};

std::optional<ValueId> compute_only_kept_rows_at(Rewriter& rewriter, const Node& node) {
  const auto* slice = std::get_if<Slice>(&node.op);
  if (slice == nullptr || !rewriter.is_private(node.inputs[0]) || slice->steps.back() != 1 ||
      rewriter.shape(node.output).back() != rewriter.shape(node.inputs[0]).back()) {
    return std::nullopt;
  }
  RowNarrowing narrowing(rewriter, node);
  const std::vector<const Node*> nodes = narrowing.find_nodes();
  if (std::ranges::none_of(nodes, [](const Node* found) { return is_one_of<Convolution>(found->op); }))
    return std::nullopt;
  return rewriter.add(Reshape{}, {narrowing.redo(nodes)}, rewriter.shape(node.output));
}

}  // namespace

void compute_only_kept_rows(Graph& graph) {
  Rewriter::apply(graph, compute_only_kept_rows_at);
}

}  // namespace runner
