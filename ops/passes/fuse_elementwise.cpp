#include <algorithm>
#include <utility>

#include "ops/lowering/primitives.h"
#include "ops/passes/formula.h"
#include "ops/passes/passes.h"

namespace runner {
namespace {

bool is_elementwise(const Node& node) {
  return std::holds_alternative<Elementwise>(node.op);
}

bool takes_epilogue(const Node& node) {
  return is_elementwise(node) || std::holds_alternative<Convolution>(node.op) ||
         std::holds_alternative<MatMul>(node.op) || std::holds_alternative<Pool>(node.op) ||
         general_takes_epilogue(node.op);
}

/// Working backwards, each element-wise node absorbs those whose results only it needs. That takes in diamonds such as
/// x * sigmoid(x), whose x has two readers until they are one node.
void merge_neighbours(Graph& graph, const Capabilities& device) {
  const Uses uses(graph);
  std::vector<int> merged_into(graph.nodes.size());
  for (int i = static_cast<int>(graph.nodes.size()) - 1; i >= 0; --i) {
    merged_into[i] = i;
    const Node& node = graph.nodes[i];
    const std::span<const int> readers = uses.readers(node.output);
    if (!is_elementwise(node) || readers.empty() || uses.is_output[node.output]) continue;
    const int root = merged_into[readers[0]];
    Node& reader = graph.nodes[root];
    if (!is_elementwise(reader) || graph.shape(reader.output) != graph.shape(node.output) ||
        !std::ranges::all_of(readers, [&](int r) { return merged_into[r] == root; })) {
      continue;
    }
    if (auto formula = substitute(formula_of(reader), node.output, formula_of(node), room_for_operands(1, device))) {
      set_formula(reader, std::move(*formula));
      merged_into[i] = root;
    }
  }
  remove_dead_nodes(graph);
}

/// Working forwards, moves each element-wise node into the kernel that feeds it, through any reshapes and permutes.
class EpilogueFusion {
 public:
  EpilogueFusion(Graph& graph, const Capabilities& device) : graph_(graph), device_(device), uses_(graph) {}

  void run() {
    for (Node& node : std::exchange(graph_.nodes, {})) {
      if (!is_elementwise(node) || !fuse(node)) append(std::move(node));
    }
    remove_dead_nodes(graph_);
  }

 private:
  /// A kernel whose result reaches a node and nothing else.
  struct Feed {
    ValueId value = 0;
    Node kernel;
    std::vector<Node> views;  ///< From the node back to the kernel.
  };

  void append(Node node) {
    producer_.resize(graph_.values.size(), -1);
    depth_.resize(graph_.values.size(), 0);
    int depth = 0;
    for (const ValueId value : values_read(node)) depth = std::max(depth, depth_[value]);
    depth_[node.output] = depth + (is_view(node.op) ? 0 : 1);
    producer_[node.output] = static_cast<int>(graph_.nodes.size());
    graph_.nodes.push_back(std::move(node));
  }

  /// Appends a copy of `node` with a new result.
  ValueId append_as(Node node, TensorType type) {
    node.output = static_cast<ValueId>(graph_.values.size());
    graph_.values.push_back({std::move(type), nullptr});
    append(std::move(node));
    return graph_.nodes.back().output;
  }

  std::optional<Feed> find_feed(ValueId input) const {
    constexpr std::size_t kMaxViews = 8;
    Feed feed{input, {}, {}};
    // Values that this pass made are each read once.
    const auto is_private = [&](ValueId v) { return v >= std::ssize(uses_.producer) || uses_.sole_reader(v) >= 0; };
    for (ValueId value = input; value < std::ssize(producer_) && producer_[value] >= 0 && is_private(value);) {
      const Node& node = graph_.nodes[producer_[value]];
      if (takes_epilogue(node)) {
        feed.kernel = node;
        return feed;
      }
      const bool invertible = std::holds_alternative<Reshape>(node.op) || std::holds_alternative<Permute>(node.op);
      if (!invertible || feed.views.size() == kMaxViews) break;
      feed.views.push_back(node);
      value = node.inputs[0];
    }
    return std::nullopt;
  }

  /// The operand as it lines up with the input of `view`. None if it broadcasts in a way that the reshape mixes up.
  std::optional<ValueId> move_before(ValueId operand, const Node& view) {
    const TensorType type = graph_.type(operand);
    const View dense = lay_out(type.shape, Storage::Fp32, row_major(type.shape.size()));
    if (const auto* permute = std::get_if<Permute>(&view.op)) {
      const Order back = inverse(permute->order);
      return append_as({Permute{back}, {operand}, 0, view.name, {}}, {type.dtype, dense.permuted(back).shape});
    }
    const auto moved = dense.broadcast(graph_.shape(view.output)).reshaped(graph_.shape(view.inputs[0]));
    if (!moved) return std::nullopt;
    return append_as({Reshape{}, {operand}, 0, view.name, {}},
                     {type.dtype, without_repeats(*moved, moved->rank()).shape});
  }

  bool fuse(const Node& node, Feed feed) {
    Formula outer = formula_of(node);
    for (ValueId& operand : outer.inputs) {
      if (operand == feed.value) continue;
      for (const Node& view : feed.views) {
        const std::optional<ValueId> moved = move_before(operand, view);
        if (!moved) return false;
        operand = *moved;
      }
    }
    std::optional<Formula> formula =
        substitute(outer, feed.value, formula_of(feed.kernel), room_for_operands(graph_, feed.kernel, device_));
    if (!formula) return false;

    // The kernel and its views move to this node's place, where every operand is ready. The originals die.
    const DType dtype = graph_.dtype(node.output);
    set_formula(feed.kernel, std::move(*formula));
    ValueId value = append_as(feed.kernel, {dtype, graph_.shape(feed.kernel.output)});
    for (auto view = feed.views.rbegin(); view != feed.views.rend(); ++view) {
      view->inputs = {value};
      value = append_as(*view, {dtype, graph_.shape(view->output)});
    }
    Node last = std::move(graph_.nodes.back());
    graph_.nodes.pop_back();
    last.output = node.output;
    append(std::move(last));
    return true;
  }

  bool fuse(const Node& node) {
    std::vector<Feed> feeds;
    for (const ValueId input : node.inputs) {
      if (graph_.shape(input) != graph_.shape(node.output)) continue;
      if (std::optional<Feed> feed = find_feed(input)) feeds.push_back(std::move(*feed));
    }
    // The kernel that runs last takes the work, so that the others can share an earlier wave.
    std::ranges::stable_sort(feeds, std::greater{}, [&](const Feed& feed) { return depth_[feed.value]; });
    return std::ranges::any_of(feeds, [&](const Feed& feed) { return fuse(node, feed); });
  }

  Graph& graph_;
  const Capabilities& device_;
  const Uses uses_;
  std::vector<int> producer_;
  std::vector<int> depth_;  ///< Kernels on the longest path to each value.
};

}  // namespace

void fuse_elementwise(Graph& graph, const Capabilities& device) {
  // Plain chains go first, so that each kernel keeps its own bias. What is left are the diamonds.
  EpilogueFusion(graph, device).run();
  merge_neighbours(graph, device);
  EpilogueFusion(graph, device).run();
}

}  // namespace runner
