#include "core/model/independence.h"

#include <algorithm>
#include <optional>

#include "core/builder/host_cost.h"
#include "core/graph/describe.h"
#include "core/graph/uses.h"
#include "core/reference/reference.h"

// The two graphs are walked side by side. In the batched one, every value that depends on the inputs has a run length:
// its row-major element i belongs to item (i / run) % count. A reshape keeps that. Any other node must find the items
// along an axis that it doesn't mix, and must have a twin in the single graph that sees just one item's share.
namespace runner {
namespace {

template <typename... Visitors>
struct Overloaded : Visitors... {
  using Visitors::operator()...;
};

/// Where a tensor's items lie: along `axis`, `width` positions at a time.
struct Placement {
  int axis = 0;
  Index width = 1;
  bool operator==(const Placement&) const = default;
};

bool keeps_element_order(const Op& op, const Shape& input) {
  const auto* permute = std::get_if<Permute>(&op);
  if (permute == nullptr) return std::holds_alternative<Reshape>(op);
  std::vector<int> moved = permute->order;
  std::erase_if(moved, [&](int axis) { return input[axis] == 1; });
  return std::ranges::is_sorted(moved);
}

/// Whether an op treats each position along `axis` alone, and as `twin` does. `varies` says which inputs hold items.
bool maps_along(const Op& op, const Op& twin, int axis, int rank, const std::vector<bool>& varies) {
  const auto other = [&]<typename T>(const T&) -> const T& { return std::get<T>(twin); };
  const bool only_first_varies = varies[0] && std::ranges::count(varies, true) == 1;
  const auto works_on_another_axis = [&](const auto& along) {
    return along.axis != axis && along.axis == other(along).axis;
  };
  return std::visit(
      Overloaded{
          [&](const Permute& permute) { return permute.order == other(permute).order; },
          [&](const Slice& slice) {
            return slice.steps[axis] == 1 && slice.starts == other(slice).starts && slice.steps == other(slice).steps;
          },
          [&](const Pad& pad) { return pad.before == other(pad).before && pad.value_bits == other(pad).value_bits; },
          [&](const Elementwise& map) { return map.expression == other(map).expression; },
          [&](const Normalize& normalize) { return axis < normalize.first_axis || axis >= normalize.end_axis; },
          [&](const Convolution&) { return axis == 0 && only_first_varies; },
          [&](const MatMul&) { return axis < rank - 2 || (axis == rank - 2 ? only_first_varies : !varies[0]); },
          [&](const Gather& gather) { return gather.axis != axis || !varies[0]; },
          [&]<typename T>(const T& any) {
            if constexpr (std::is_same_v<T, Pool> || std::is_same_v<T, Resize> || std::is_same_v<T, Attention>) {
              return axis == 0;
            } else if constexpr (std::is_same_v<T, Concat> || std::is_same_v<T, ArgReduce> ||
                                 std::is_same_v<T, Softmax> || std::is_same_v<T, CumSum> || std::is_same_v<T, TopK>) {
              return works_on_another_axis(any);
            } else {
              // For these it is enough that the axis keeps its extent.
              return std::is_same_v<T, Broadcast> || std::is_same_v<T, Reduce>;
            }
          },
      },
      op);
}

/// A graph, with what depends on the items.
struct Dataflow {
  Dataflow(const Graph& of, const Graph& other, Index count)
      : graph(of), varies(of.values.size()), recipes(of.values.size()) {
    for (std::size_t i = 0; i < graph.inputs.size(); ++i) {
      varies[graph.inputs[i]] = count == 1 || graph.type(graph.inputs[i]) != other.type(other.inputs[i]);
      recipes[graph.inputs[i]] = Hasher().add(std::string_view("shared input"), i).finish();
    }
    for (const Node& node : graph.nodes) {
      varies[node.output] = std::ranges::any_of(node.inputs, [&](ValueId input) -> bool { return varies[input]; });
      if (varies[node.output]) continue;
      Hasher recipe;
      recipe.add(fingerprint({.values = {graph.values[node.output]}, .nodes = {{.op = node.op}}}));
      for (const ValueId input : node.inputs) recipe.add(graph.shape(input), recipe_of(input));
      recipes[node.output] = recipe.finish();
    }
  }

  /// Equal for two values that are made in the same way from equal constants.
  Digest recipe_of(ValueId value) const {
    return graph.constant(value) ? graph.constant(value)->digest() : recipes[value];
  }

  /// Nothing if it takes a shared input, or once that has taken too long in all.
  std::optional<Tensor> evaluate(ValueId constant) const {
    if (graph.constant(constant)) return graph.constant(constant)->tensor().reshaped(graph.shape(constant));
    allowance -= kElementsPerNode * std::ssize(graph.values);
    if (allowance < 0) return std::nullopt;
    Graph part{.values = graph.values, .nodes = graph.nodes, .outputs = {constant}};
    remove_dead_nodes(part);
    const auto is_input = [&](ValueId value) { return std::ranges::count(graph.inputs, value) > 0; };
    if (is_input(constant)) return std::nullopt;
    for (const Node& node : part.nodes) {
      allowance -= host_cost(part, node);
      if (allowance < 0 || std::ranges::any_of(node.inputs, is_input)) return std::nullopt;
    }
    return HostEvaluator().evaluate(part, {}).front();
  }

  const Graph& graph;
  std::vector<bool> varies;
  std::vector<Digest> recipes;               ///< Of the values that nodes make from constants and shared inputs.
  mutable Index allowance = Index{1} << 27;  ///< In elements, as `host_cost` counts them.
};

class Proof {
 public:
  Proof(const Graph& single, const Graph& batched, Index count)
      : single_(single, batched, count),
        batched_(batched, single, count),
        count_(count),
        runs_(batched.values.size()),
        sources_(batched.values.size()),
        single_sources_(single.values.size()) {}

  bool holds() {
    const Graph &one = single_.graph, &many = batched_.graph;
    for (std::size_t i = 0; i < many.inputs.size(); ++i) {
      runs_[many.inputs[i]] = element_count(one.shape(one.inputs[i]));
      sources_[many.inputs[i]] = single_sources_[one.inputs[i]] = one.inputs[i];
    }
    for (const Node& node : one.nodes) {
      if (!single_.varies[node.output]) continue;
      const bool view = keeps_element_order(node.op, one.shape(node.inputs[0]));
      single_sources_[node.output] = view ? single_sources_[node.inputs[0]] : node.output;
      if (!view) twins_.push_back(&node);
    }
    if (!std::ranges::all_of(many.nodes,
                             [&](const Node& node) { return !batched_.varies[node.output] || follow(node); }))
      return false;
    return std::ranges::equal(many.outputs, one.outputs, [&](ValueId output, ValueId twin) {
      if (has_shared_input_ && !batched_.varies[output] && !single_.varies[twin]) return same_constant(output, twin);
      const Index size = element_count(one.shape(twin));
      return corresponds(output, twin) && runs_[output] == size && element_count(many.shape(output)) == size * count_;
    });
  }

 private:
  bool corresponds(ValueId value, ValueId twin) const {
    return batched_.varies[value] && single_.varies[twin] && sources_[value] == single_sources_[twin];
  }

  std::optional<Placement> placement(ValueId value) const {
    const Shape& shape = batched_.graph.shape(value);
    const Strides strides = row_major_strides(shape);
    const Index run = runs_[value];
    for (int axis = 0; axis < std::ssize(shape) && run > 0; ++axis) {
      if (run % strides[axis] == 0 && shape[axis] % (run / strides[axis] * count_) == 0)
        return Placement{axis, run / strides[axis]};
    }
    return std::nullopt;
  }

  Shape item_shape(ValueId value, int axis) const {
    Shape shape = batched_.graph.shape(value);
    if (axis < std::ssize(shape)) shape[axis] = shape[axis] % count_ == 0 ? shape[axis] / count_ : -1;
    return shape;
  }

  bool same_constant(ValueId value, ValueId twin) const {
    if (batched_.graph.type(value) != single_.graph.type(twin)) return false;
    const ConstantPtr &ours = batched_.graph.constant(value), &theirs = single_.graph.constant(twin);
    return (ours && ours == theirs) || batched_.recipe_of(value) == single_.recipe_of(twin);
  }

  /// As a class token is, once it has been expanded to the batch.
  bool repeats_for_each_item(ValueId value, ValueId twin, Placement where) const {
    if (item_shape(value, where.axis) != single_.graph.shape(twin) ||
        where.axis >= std::ssize(single_.graph.shape(twin)))
      return false;
    const std::optional<Tensor> repeated = batched_.evaluate(value), once = single_.evaluate(twin);
    if (!repeated || !once) return false;
    const Tensor &all = *repeated, &one = *once;
    const Index run = where.width * row_major_strides(all.shape())[where.axis];
    for (Index i = 0; i < all.size(); ++i) {
      const Index in_item = i / (run * count_) * run + i % run;
      if (in_item >= one.size() || all.words()[i] != one.words()[in_item]) return false;
    }
    return true;
  }

  bool inputs_match(const Node& node, const Node& twin, Placement where) const {
    return std::ranges::equal(node.inputs, twin.inputs, [&](ValueId input, ValueId twin_input) {
      if (batched_.varies[input] || single_.varies[twin_input]) {
        return corresponds(input, twin_input) && placement(input) == where &&
               item_shape(input, where.axis) == single_.graph.shape(twin_input);
      }
      return same_constant(input, twin_input) || repeats_for_each_item(input, twin_input, where);
    });
  }

  bool follow(const Node& node) {
    std::vector<bool> varies;
    varies.reserve(node.inputs.size());
    for (const ValueId input : node.inputs) varies.push_back(batched_.varies[input]);
    const ValueId first = node.inputs[std::ranges::find(varies, true) - varies.begin()];
    sources_[node.output] = sources_[first];
    runs_[node.output] = runs_[first];
    if (std::holds_alternative<Reshape>(node.op)) return true;

    const std::optional<Placement> where = placement(first);
    if (!where) return false;
    int axis = where->axis;
    if (const auto* permute = std::get_if<Permute>(&node.op))
      axis = std::ranges::find(permute->order, axis) - permute->order.begin();
    const Shape &input = batched_.graph.shape(first), &output = batched_.graph.shape(node.output);
    if (output.size() != input.size() || output[axis] != input[where->axis]) return false;
    runs_[node.output] = where->width * row_major_strides(output)[axis];
    if (keeps_element_order(node.op, item_shape(first, where->axis))) return true;

    if (next_twin_ == twins_.size()) return false;
    const Node& twin = *twins_[next_twin_++];
    sources_[node.output] = twin.output;
    return node.op.index() == twin.op.index() && item_shape(node.output, axis) == single_.graph.shape(twin.output) &&
           maps_along(node.op, twin.op, where->axis, static_cast<int>(input.size()), varies) &&
           inputs_match(node, twin, *where);
  }

  Dataflow single_, batched_;
  Index count_;
  /// A batch has none, and is divided among its items, so each of its outputs must vary.
  bool has_shared_input_ =
      !std::ranges::all_of(batched_.graph.inputs, [&](ValueId x) -> bool { return batched_.varies[x]; });
  std::vector<Index> runs_;
  /// For each value of either graph, the value of the single graph that has the same elements in the same order.
  std::vector<ValueId> sources_, single_sources_;
  std::vector<const Node*> twins_;
  std::size_t next_twin_ = 0;
};

}  // namespace

bool computes_each_item_alone(const Graph& single, const Graph& batched, Index count) {
  return Proof(single, batched, count).holds();
}

}  // namespace runner
