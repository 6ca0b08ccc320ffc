// Every value that depends on an input is held stacked. A node that leaves the first axis alone takes its inputs as
// they are, which keeps the patterns that passes look for. Any other gets a new first axis for the items.
#include "runtime/batch/merged_copies.h"

#include <algorithm>

namespace runner {
namespace {

/// Whether rows of the first axis are computed apart, given that the inputs have as many as the result.
bool leaves_first_axis_alone(const Op& op) {
  const auto is_apart = [](const auto& primitive) {
    if constexpr (requires { primitive.axis; }) return primitive.axis != 0;
    if constexpr (requires { primitive.first_axis; }) return primitive.first_axis != 0;
    if constexpr (requires { primitive.order; }) return primitive.order.front() == 0;
    if constexpr (requires { primitive.starts; }) return primitive.starts.front() == 0;
    return false;
  };
  return is_one_of<Broadcast, Pad, Elementwise, Convolution, MatMul, Attention, Pool, Resize, Reduce, GridSample>(op) ||
         std::visit(is_apart, op);
}

/// The same op on tensors that have a new first axis. `input` is the shape of the first, without that.
std::optional<Op> with_new_first_axis(Op op, const Shape& input, const Shape& output) {
  if (is_one_of<Broadcast, Elementwise, MatMul, Reduce>(op)) return op;
  const auto prepend = [](auto& list, auto value) { list.insert(list.begin(), value); };
  if (auto* permute = std::get_if<Permute>(&op)) {
    for (int& axis : permute->order) ++axis;
    prepend(permute->order, 0);
  } else if (auto* slice = std::get_if<Slice>(&op)) {
    prepend(slice->starts, 0);
    prepend(slice->steps, 1);
  } else if (auto* strided = std::get_if<Strided>(&op)) {
    prepend(strided->strides, element_count(input));
  } else if (auto* overlay = std::get_if<Overlay>(&op)) {
    prepend(overlay->where.strides, element_count(output));
  } else if (auto* pad = std::get_if<Pad>(&op)) {
    prepend(pad->before, 0);
  } else if (auto* normalize = std::get_if<Normalize>(&op)) {
    ++normalize->first_axis;
    ++normalize->end_axis;
  } else {
    const auto shift_axis = [](auto& primitive) {
      if constexpr (requires { primitive.axis; }) ++primitive.axis;
      return requires { primitive.axis; };
    };
    if (!std::visit(shift_axis, op)) return std::nullopt;
  }
  return op;
}

class CopyMerger {
 public:
  CopyMerger(GraphBuilder& builder, const Graph& single, std::span<const ValueId> inputs, Index count)
      : builder_(builder), single_(single), count_(count), made_(single.values.size(), -1), varies_(made_.size()) {
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      made_[single.inputs[i]] = inputs[i];
      varies_[single.inputs[i]] = true;
    }
  }

  std::optional<std::vector<ValueId>> merge() {
    for (const Node& node : single_.nodes) {
      builder_.set_layer(node.name);
      varies_[node.output] = std::ranges::any_of(node.inputs, [&](ValueId input) { return varies_[input]; });
      const std::optional<ValueId> result = add(node);
      if (!result) return std::nullopt;
      made_[node.output] = *result;
    }
    std::vector<ValueId> outputs;
    outputs.reserve(single_.outputs.size());
    for (const ValueId output : single_.outputs)
      outputs.push_back(varies_[output] ? made_[output] : as_stacked(for_each_item(with_items_axis(output)), output));
    return outputs;
  }

 private:
  std::optional<ValueId> add(const Node& node) {
    const TensorType& type = single_.type(node.output);
    std::vector<ValueId> inputs;
    if (!varies_[node.output]) {
      for (const ValueId input : node.inputs) inputs.push_back(made(input));
      return builder_.add(node.op, inputs, type);
    }
    if (is_one_of<Reshape>(node.op)) return as_stacked(made(node.inputs[0]), node.output);

    const bool as_they_are = takes_stacked_inputs(node);
    const std::optional<Op> op =
        as_they_are ? node.op : with_new_first_axis(node.op, single_.shape(node.inputs[0]), type.shape);
    if (!op) return std::nullopt;
    for (const ValueId input : node.inputs) {
      const ValueId value = as_they_are ? made(input) : with_items_axis(input);
      const bool repeats = !varies_[input] && !broadcasts_input(*op, inputs.size());
      inputs.push_back(repeats ? for_each_item(value) : value);
    }
    if (as_they_are) return builder_.add(*op, inputs, stacked(type, count_));
    TensorType with_items = type;
    with_items.shape.insert(with_items.shape.begin(), count_);
    return as_stacked(builder_.add(*op, inputs, with_items), node.output);
  }

  bool takes_stacked_inputs(const Node& node) const {
    const Shape& shape = single_.shape(node.output);
    if (shape.empty()) return false;
    const auto* gather = std::get_if<Gather>(&node.op);
    const bool looks_up_rows = gather != nullptr && gather->axis == 0;
    if (!looks_up_rows && !leaves_first_axis_alone(node.op)) return false;
    const bool has_weights = is_one_of<Convolution>(node.op) || (is_one_of<MatMul>(node.op) && shape.size() == 2);
    for (std::size_t position = 0; position < node.inputs.size(); ++position) {
      const ValueId input = node.inputs[position];
      const bool serves_all_rows = position == 0 ? looks_up_rows : has_weights;
      const bool fits = serves_all_rows ? !varies_[input] : single_.shape(input)[0] == (varies_[input] ? shape[0] : 1);
      if (!fits) return false;
    }
    return true;
  }

  /// Whether one copy of a constant serves all items there.
  static bool broadcasts_input(const Op& op, std::size_t position) {
    if (const auto* gather = std::get_if<Gather>(&op)) return position == 1 || gather->axis == 0;
    return is_one_of<Elementwise, MatMul, Convolution>(op) || (is_one_of<Attention>(op) && position == 3);
  }

  ValueId made(ValueId value) {
    if (made_[value] < 0)
      made_[value] = builder_.reshape(builder_.constant(single_.constant(value)), single_.shape(value));
    return made_[value];
  }

  ValueId with_items_axis(ValueId value) {
    Shape shape = single_.shape(value);
    shape.insert(shape.begin(), varies_[value] ? count_ : 1);
    return builder_.reshape(made(value), shape);
  }

  /// Of a value whose first extent is 1.
  ValueId for_each_item(ValueId value) {
    return builder_.broadcast(value, stacked(builder_.graph().type(value), count_).shape);
  }

  ValueId as_stacked(ValueId items, ValueId like) {
    return builder_.reshape(items, stacked(single_.type(like), count_).shape);
  }

  GraphBuilder& builder_;
  const Graph& single_;
  const Index count_;
  std::vector<ValueId> made_;  ///< What each of the single graph's values is in the builder.
  std::vector<bool> varies_;
};

}  // namespace

TensorType stacked(TensorType type, Index count) {
  if (count > 1 && type.shape.empty()) type.shape = {1};
  if (count > 1) type.shape.front() *= count;
  return type;
}

std::optional<std::vector<ValueId>> add_merged_copies(GraphBuilder& builder, const Graph& single,
                                                      std::span<const ValueId> inputs, Index count) {
  return CopyMerger(builder, single, inputs, count).merge();
}

}  // namespace runner
