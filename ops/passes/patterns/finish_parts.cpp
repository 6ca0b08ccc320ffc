#include <algorithm>
#include <utility>

#include "core/reference/reference.h"
#include "ops/passes/patterns/patterns.h"
#include "ops/passes/patterns/rewriter.h"

namespace runner {
namespace {

/// What is made of constants stays one, so it takes no dispatch, and the rules of precision see its values.
ValueId add_or_fold(Graph& graph, const Op& op, std::vector<ValueId> inputs, const TensorType& type,
                    const std::string& name) {
  if (!std::ranges::all_of(inputs, [&](ValueId x) { return graph.constant(x) != nullptr; })) {
    return append_node(graph, op, std::move(inputs), type, name);
  }
  Graph alone;
  for (ValueId& x : inputs) x = append_constant(alone, graph.constant(x), graph.shape(x));
  alone.outputs = {append_node(alone, op, std::move(inputs), type, name)};
  return append_constant(graph, std::make_shared<Constant>(HostEvaluator().evaluate(alone, {}).front()), type.shape);
}

class PartFinisher {
 public:
  std::optional<ValueId> rewrite(Rewriter& rewriter, const Node& node) {
    note_depth(rewriter, node);
    if (!is_one_of<Elementwise>(node.op)) return std::nullopt;
    for (const ValueId x : node.inputs) {
      const Node* concat = rewriter.made_by<Concat>(x);
      if (concat != nullptr && gains_by_parts(rewriter, node, *concat)) return add_by_parts(rewriter, node, *concat);
    }
    return std::nullopt;
  }

 private:
  void note_depth(const Rewriter& rewriter, const Node& node) {
    depths_.resize(rewriter.graph().values.size());
    int depth = 0;
    for (const ValueId x : node.inputs) depth = std::max(depth, depths_[x]);
    depths_[node.output] = depth + (is_view(node.op) || is_one_of<Elementwise, Concat>(node.op) ? 0 : 1);
  }

  /// The last part must have a kernel that can take the work, and need not wait for the other operands to do so.
  /// No more than the whole's one dispatch may remain.
  bool gains_by_parts(const Rewriter& rewriter, const Node& node, const Node& concat) const {
    constexpr std::size_t kMostParts = 4;
    const ValueId whole = concat.output;
    const auto is_earlier = [&](ValueId x) { return x == whole || depths_[x] < depths_[whole]; };
    const auto has_kernel = [&](ValueId part) {
      if (!rewriter.is_private(part)) return false;
      rewriter.skip_views(part);
      return rewriter.is_private(part) && rewriter.made_by<Convolution, MatMul, Elementwise>(part) != nullptr;
    };
    const auto can_finish = [&](ValueId part) { return depths_[part] >= depths_[whole] && has_kernel(part); };
    const auto takes_dispatch = [&](ValueId part) { return rewriter.producer(part) != nullptr && !has_kernel(part); };
    const bool goes_on = rewriter.is_private(node.output) &&
                         is_one_of<Elementwise>(rewriter.nodes()[rewriter.readers(node.output)[0]].op);
    if (concat.inputs.size() > kMostParts || goes_on || std::ranges::count_if(concat.inputs, takes_dispatch) > 1)
      return false;
    const auto is_empty = [&](ValueId part) { return element_count(rewriter.shape(part)) == 0; };
    return rewriter.is_private(whole) && rewriter.graph().type(whole) == rewriter.graph().type(node.output) &&
           std::ranges::none_of(concat.inputs, is_empty) && std::ranges::all_of(node.inputs, is_earlier) &&
           std::ranges::any_of(concat.inputs, can_finish);
  }

  static ValueId add_by_parts(Rewriter& rewriter, const Node& node, const Node& concat) {
    const int axis = std::get<Concat>(concat.op).axis;
    const Shape whole = rewriter.shape(node.output);
    Slice slice{std::vector<Index>(whole.size()), std::vector<Index>(whole.size(), 1)};
    std::vector<ValueId> results;
    for (const ValueId part : concat.inputs) {
      const TensorType type = rewriter.graph().type(part);
      std::vector<ValueId> inputs = node.inputs;
      for (ValueId& x : inputs) {
        Shape shape = rewriter.shape(x);
        if (x == concat.output) {
          x = part;
        } else if (std::exchange(shape[axis], type.shape[axis]) > 1) {
          x = add_or_fold(rewriter.graph(), slice, {x}, {rewriter.graph().dtype(x), shape}, node.name);
        }
      }
      results.push_back(add_or_fold(rewriter.graph(), node.op, std::move(inputs), type, node.name));
      slice.starts[axis] += type.shape[axis];
    }
    return rewriter.add(concat.op, std::move(results), whole);
  }

  std::vector<int> depths_;  ///< Kernels on the longest path to each value, once element-wise work is fused.
};

}  // namespace

void finish_parts(Graph& graph) {
  PartFinisher finisher;
  Rewriter::apply(graph, [&](Rewriter& rewriter, const Node& node) { return finisher.rewrite(rewriter, node); });
}

}  // namespace runner
