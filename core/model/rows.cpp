#include "core/model/rows.h"

#include <algorithm>
#include <set>

#include "core/base/error.h"
#include "core/builder/idioms.h"
#include "core/builder/term.h"
#include "core/model/host_values.h"
#include "core/model/independence.h"

namespace runner {
namespace {

constexpr Index kMostRowCopies = 1024;
/// Of an output's largest value: more than the order of sums can change, even in 16 bits.
constexpr double kRowTolerance = 0.02;

Shape without_ones(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

/// How many nodes combine several elements along an axis.
Index count_combining_nodes(const Graph& graph, Index rows) {
  return std::ranges::count_if(graph.nodes, [&](const Node& node) {
    if (is_one_of<Reduce>(node.op)) {
      // With one number a row, it may just mean to reduce all that there is.
      const Shape& from = graph.shape(node.inputs[0]);
      return from != graph.shape(node.output) && element_count(from) > rows;
    }
    const auto has_a_line = [&](const auto& op) {
      if constexpr (requires { op.axis; }) return graph.shape(node.inputs[0])[op.axis] > 1;
      return true;
    };
    return is_one_of<Softmax, CumSum, ArgReduce, TopK, MatMul>(node.op) && std::visit(has_a_line, node.op);
  });
}

/// How many nodes read a constant that holds other values for the second row than for the first, as positions do.
Index count_row_tables(const Graph& graph, Index rows) {
  const auto is_table = [&](ValueId id) {
    const Value& value = graph.values[id];
    const Shape& shape = value.type.shape;
    if (!value.constant || rows < 2 || shape.empty() || shape.front() != rows) return false;
    std::vector<float> first(element_count(shape) / rows), second(first.size());
    value.constant->read(0, first);
    value.constant->read(std::ssize(first), second);
    return first != second;
  };
  return std::ranges::count_if(graph.nodes,
                               [&](const Node& node) { return std::ranges::any_of(node.inputs, is_table); });
}

[[noreturn]] void refuse_rows(const std::string& reason) {
  fail(Fault::BadInput, {"shape", " ({} runs it as it is)"}, "{}; give them as separate inputs", reason);
}

class RowTracer {
 public:
  RowTracer(const Model& model, GraphBuilder& builder, HostValues& host, std::span<const ValueId> inputs,
            std::span<const std::string> wanted)
      : model_(model), builder_(builder), host_(host), inputs_(inputs), wanted_(wanted), axes_(inputs.size()) {
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (!has_extra_rows(model.summary().inputs[i], builder.shape(inputs[i]))) continue;
      if (rows_ == 1) rows_ = builder.shape(inputs[i]).front();
      if (rows_ == builder.shape(inputs[i]).front()) axes_[i] = 0;
    }
  }

  Trace trace() {
    const std::size_t first_node = builder_.graph().nodes.size();
    Trace whole;
    try {
      whole = model_.trace_as_written(builder_, host_, inputs_, wanted_);
    } catch (const Error& error) {
      if (error.fault() != Fault::BadInput && error.fault() != Fault::Unsupported) throw;
      return stacked(trace_each_row());
    }
    const std::optional<std::string> reshape = regrouping_layer(first_node);
    const bool guessed = guess_other_axes();
    try {
      const Graph single = trace_apart(1), all = trace_apart(rows_);
      if (!guessed && computes_each_item_alone(single, all, rows_)) return with_rows_first(whole, single);
      // A step or a constant for each row, or a softmax or a sum that does nothing to one, shows that they are a
      // sequence.
      const bool may_be_open = std::ranges::none_of(model_.summary().inputs, &ModelInput::takes_one_row);
      const bool in_sequence = count_combining_nodes(all, rows_) > count_combining_nodes(single, 1) ||
                               count_row_tables(all, rows_) > count_row_tables(single, rows_);
      if (may_be_open && !reshape && in_sequence) return whole;
    } catch (const NeedsRunTimeValues&) {  // NOLINT(bugprone-empty-catch): only a run can tell.
    } catch (const Error& error) {
      if (guessed || error.fault() != Fault::BadInput) throw;
      return whole;  // The graph can't take one row, so it holds no batch of 1.
    }
    const std::vector<Trace> each = trace_each_row();
    for (std::size_t k = 0; k < whole.outputs.size() && !guessed; ++k) {
      if (absorbs_rows(builder_.shape(whole.outputs[k]), builder_.shape(each[0].outputs[k]))) return stacked(each);
    }
    return confirmed(each, whole, reshape);
  }

 private:
  /// The first of the file's Reshape layers that may move the rows off the first axis, or merge them with other values.
  std::optional<std::string> regrouping_layer(std::size_t first_node) const {
    std::set<std::string_view> reshapes;
    for (const ModelLayer& layer : model_.summary().layers) {
      if (layer.type == "Reshape") reshapes.insert(layer.name);
    }
    const auto starts_with_rows = [&](const Shape& shape) { return !shape.empty() && shape.front() == rows_; };
    const Graph& graph = builder_.graph();
    for (const Node& node : std::span(graph.nodes).subspan(first_node)) {
      if (!is_one_of<Reshape>(node.op) || !reshapes.contains(node.name) || builder_.is_constant(node.output)) continue;
      const Shape &from = graph.shape(node.inputs[0]), &to = graph.shape(node.output);
      if (starts_with_rows(from) ? !starts_with_rows(to) : without_ones(from) != without_ones(to)) return node.name;
    }
    return std::nullopt;
  }

  /// An input such as a recurrent state has its rows along an axis that the file did leave open.
  bool guess_other_axes() {
    bool guessed = false;
    for (std::size_t i = 0; i < inputs_.size(); ++i) {
      const ModelInput& input = model_.summary().inputs[i];
      const Shape shape = builder_.shape(inputs_[i]);
      if (shape.size() != input.shape.size()) continue;
      for (int axis = 0; axis < std::ssize(shape) && !axes_[i] && !input.may_have_rows; ++axis) {
        if (input.shape[axis] >= 0 || shape[axis] != rows_) continue;
        axes_[i] = axis;
        guessed = true;
      }
    }
    return guessed;
  }

  /// The graph for this many rows, in a builder of its own.
  Graph trace_apart(Index rows) const {
    GraphBuilder builder;
    std::vector<ValueId> inputs;
    for (std::size_t i = 0; i < inputs_.size(); ++i) {
      TensorType type = builder_.graph().type(inputs_[i]);
      if (const std::optional<int> axis = axes_[i]) type.shape[*axis] = rows;
      inputs.push_back(builder.input(type));
    }
    HostValues host(builder, nullptr);
    return builder.finish(model_.trace_as_written(builder, host, inputs, wanted_).outputs);
  }

  Trace with_rows_first(Trace whole, const Graph& single) {
    for (std::size_t k = 0; k < whole.outputs.size(); ++k) {
      Shape shape = single.shape(single.outputs[k]);
      if (!absorbs_rows(builder_.shape(whole.outputs[k]), shape)) continue;
      shape.front() = rows_;
      whole.outputs[k] = builder_.reshape(whole.outputs[k], shape);
    }
    return whole;
  }

  /// Whether an output keeps a first axis of 1, and has the rows merged into an axis of other values.
  bool absorbs_rows(const Shape& whole, const Shape& single) const {
    const std::optional<int> axis = grown_axis(whole, single);
    return axis && whole.front() == 1 && single[*axis] != 1;
  }

  std::optional<int> grown_axis(const Shape& whole, Shape single) const {
    const auto axis = std::ranges::mismatch(single, whole).in1;
    if (axis == single.end()) return std::nullopt;
    *axis *= rows_;
    return single == whole ? std::optional(static_cast<int>(axis - single.begin())) : std::nullopt;
  }

  std::vector<Trace> trace_each_row() {
    if (rows_ > kMostRowCopies)
      refuse_rows(format("it would run once for each of {} rows, and the limit is {}", rows_, kMostRowCopies));
    std::vector<Trace> traces;
    for (Index row = 0; row < rows_; ++row) {
      std::vector<ValueId> inputs(inputs_.begin(), inputs_.end());
      for (std::size_t i = 0; i < inputs.size(); ++i) {
        if (axes_[i]) inputs[i] = builder_.slice(inputs[i], *axes_[i], row, 1);
        if (has_extra_rows(model_.summary().inputs[i], builder_.shape(inputs[i])))
          refuse_rows("the inputs have different numbers of rows");
      }
      traces.push_back(model_.trace_as_written(builder_, host_, inputs, wanted_));
    }
    return traces;
  }

  static std::vector<ValueId> outputs_at(const std::vector<Trace>& each, std::size_t k) {
    std::vector<ValueId> parts;
    parts.reserve(each.size());
    for (const Trace& row : each) parts.push_back(row.outputs[k]);
    return parts;
  }

  /// Rows take the place of an output's first axis of 1, or else get an axis of their own.
  Trace stacked(const std::vector<Trace>& each) {
    Trace all = each.front();
    for (std::size_t k = 0; k < all.outputs.size(); ++k) {
      const Shape shape = builder_.shape(all.outputs[k]);
      all.outputs[k] = !shape.empty() && shape.front() == 1 ? builder_.concat(outputs_at(each, k), 0)
                                                            : stack(builder_, outputs_at(each, k), 0);
    }
    return all;
  }

  /// For each value, whether an input with rows leads to it. So may any input that a host step made.
  std::vector<bool> values_of_rows() const {
    const Graph& graph = builder_.graph();
    std::vector<bool> follows(graph.values.size());
    for (const ValueId input : graph.inputs) follows[input] = true;
    for (std::size_t i = 0; i < inputs_.size(); ++i) follows[inputs_[i]] = axes_[i].has_value();
    for (const Node& node : graph.nodes) {
      follows[node.output] = std::ranges::any_of(node.inputs, [&](ValueId input) -> bool { return follows[input]; });
    }
    return follows;
  }

  Term largest_size(ValueId values) {
    const ValueId sizes =
        builder_.apply(ScalarOp::Abs, {reshape(builder_, builder_.cast(values, DType::Float32), {-1})});
    return {builder_, builder_.reduce(sizes, Reduce::Kind::Max, {0})};
  }

  /// Each row's own results, laid out as the whole graph's, once a run has shown that those are the same.
  Trace confirmed(const std::vector<Trace>& each, const Trace& whole, const std::optional<std::string>& reshape) {
    const auto refuse = [&] {
      refuse_rows(format("its {} rows give other results together than alone{}", rows_,
                         reshape ? format(", and Reshape '{}' may be what mixes them", *reshape) : ""));
    };
    const std::string layer = reshape.value_or("the comparison of rows");
    builder_.set_layer(layer);
    const std::vector<bool> follows_from_rows = values_of_rows();
    Trace all = whole;
    std::vector<ValueId> mixed{builder_.constant(Tensor({DType::Int32, {1}}))};
    for (std::size_t k = 0; k < all.outputs.size(); ++k) {
      const Shape shape = builder_.shape(whole.outputs[k]), single = builder_.shape(each[0].outputs[k]);
      if (builder_.is_constant(whole.outputs[k]) || (!follows_from_rows[whole.outputs[k]] && shape == single)) continue;
      if (element_count(shape) != rows_ * element_count(single)) refuse();
      const std::optional<int> axis = grown_axis(shape, single);
      const ValueId joined =
          axis ? builder_.concat(outputs_at(each, k), *axis) : stack(builder_, outputs_at(each, k), 0);
      all.outputs[k] = builder_.reshape(joined, shape);
      const Term error = largest_size(builder_.apply(ScalarOp::Subtract, {all.outputs[k], whole.outputs[k]}));
      mixed.push_back((largest_size(all.outputs[k]) * kRowTolerance).apply(ScalarOp::Less, error).value);
    }
    const ValueId any = builder_.reduce(builder_.concat(mixed, 0), Reduce::Kind::Max, {0});
    const auto add_outputs = [&](std::vector<ValueId>& live) {
      live.insert(live.end(), all.outputs.begin(), all.outputs.end());
    };
    if (host_.values_of({&any, 1}, layer, add_outputs).front().ints()[0] != 0) refuse();
    return all;
  }

  const Model& model_;
  GraphBuilder& builder_;
  HostValues& host_;
  std::span<const ValueId> inputs_;
  std::span<const std::string> wanted_;
  Index rows_ = 1;
  std::vector<std::optional<int>> axes_;  ///< Where each input has the rows. None for one that they share.
};

}  // namespace

bool has_extra_rows(const ModelInput& input, const Shape& shape) {
  return input.may_have_rows && shape.size() == input.shape.size() && shape.front() > 1;
}

Trace trace_rows(const Model& model, GraphBuilder& builder, HostValues& host, std::span<const ValueId> inputs,
                 std::span<const std::string> wanted) {
  return RowTracer(model, builder, host, inputs, wanted).trace();
}

}  // namespace runner
