#include "ops/passes/recurrence/cell.h"

#include <algorithm>

namespace runner {
namespace {

constexpr Index kMostGates = 4;

int column_axis(const Shape& shape) {
  int axis = static_cast<int>(shape.size()) - 1;
  while (axis >= 0 && shape[axis] == 1) --axis;
  return axis;
}

/// The precision planner can't see into a cell, so it may hold only ops that don't magnify their operands' rounding.
bool suits_cell(const Step& step) {
  using enum ScalarOp;
  constexpr std::array kTame{Input,   Constant, Add,  Subtract,  Multiply, Negate,
                             Minimum, Maximum,  Relu, LeakyRelu, Sigmoid,  Tanh};
  return !step.on_integers && std::ranges::find(kTame, step.op) != kTame.end();
}

class CellTracer {
 public:
  CellTracer(const Rewriter& rewriter, const Node& product, const RecurrenceSize& size)
      : rewriter_(rewriter),
        size_(size),
        previous_(rewriter.position(matrix_behind(rewriter, product.inputs[0]))),
        cell_{.leaves = {product.output}} {}

  std::optional<Cell> run(ValueId next) {
    const bool has_shape = columns_of(rewriter_.shape(next)) == size_.units &&
                           element_count(rewriter_.shape(next)) == size_.rows * size_.units;
    const std::optional<int> last = has_shape ? trace(next, 0) : std::nullopt;
    const auto is_product = [](const Step& step) { return step.op == ScalarOp::Input && step.a == 0; };
    if (last != std::ssize(cell_.expression) - 1 || cell_.expression.size() > kMaxEpilogueSteps ||
        std::ranges::none_of(cell_.expression, is_product)) {
      return std::nullopt;
    }
    return std::move(cell_);
  }

 private:
  /// The step that gives the block of `x` from this column on.
  std::optional<int> trace(ValueId x, Index column) {
    x = matrix_behind(rewriter_, x);
    if (const auto known = cell_.steps.find({x, column}); known != cell_.steps.end()) return known->second;
    const Shape shape = rewriter_.shape(x);
    const Index columns = columns_of(shape), rows = element_count(shape) / columns;
    if (++visits_ > 4 * kMaxEpilogueSteps || column + size_.units > columns || (rows != 1 && rows != size_.rows)) {
      return std::nullopt;
    }
    // What was made before the previous state belongs to earlier steps, or to none.
    const Node* node = rewriter_.position(x) > previous_ ? rewriter_.producer(x) : nullptr;
    std::optional<int> step;
    if (node != nullptr && is_one_of<Elementwise>(node->op)) {
      step = inline_expression(*node, column);
    } else if (node != nullptr && cuts_only_columns(*node)) {
      step = trace(node->inputs[0], column + std::get<Slice>(node->op).starts[column_axis(shape)]);
    } else {
      step = read(x, column);
    }
    if (step) cell_.steps[{x, column}] = *step;
    return step;
  }

  bool cuts_only_columns(const Node& node) const {
    const auto* slice = std::get_if<Slice>(&node.op);
    if (slice == nullptr) return false;
    Shape shape = rewriter_.shape(node.output);
    const int axis = column_axis(shape);
    shape[axis] = rewriter_.shape(node.inputs[0])[axis];
    return shape == rewriter_.shape(node.inputs[0]) && slice->starts == only_along(axis, slice->starts) &&
           std::ranges::all_of(slice->steps, [](Index step) { return step == 1; });
  }

  static std::vector<Index> only_along(int axis, const std::vector<Index>& starts) {
    std::vector<Index> result(starts.size());
    result[axis] = starts[axis];
    return result;
  }

  std::optional<int> inline_expression(const Node& node, Index column) {
    const int axis = column_axis(rewriter_.shape(node.output));
    std::vector<int> placed;
    for (Step step : std::get<Elementwise>(node.op).expression) {
      if (!suits_cell(step) || cell_.expression.size() > kMaxEpilogueSteps) return std::nullopt;
      if (step.op == ScalarOp::Input) {
        const ValueId input = node.inputs[step.a];
        if (column_axis(rewriter_.shape(input)) != axis) return std::nullopt;
        const std::optional<int> traced = trace(input, column);
        if (!traced) return std::nullopt;
        placed.push_back(*traced);
        continue;
      }
      if (operand_count(step.op) > 0) step.a = placed[step.a];
      if (operand_count(step.op) > 1) step.b = placed[step.b];
      placed.push_back(append(step));
    }
    return placed.back();
  }

  std::optional<int> read(ValueId x, Index column) {
    const Index block = column / size_.units;
    if (column % size_.units != 0 || block >= kMostGates) return std::nullopt;
    const auto leaf = std::ranges::find(cell_.leaves, x) - cell_.leaves.begin();
    if (leaf == std::ssize(cell_.leaves)) cell_.leaves.push_back(x);
    return append({.a = static_cast<std::uint8_t>(leaf), .b = static_cast<std::uint8_t>(block)});
  }

  int append(const Step& step) {
    cell_.expression.push_back(step);
    return static_cast<int>(cell_.expression.size()) - 1;
  }

  const Rewriter& rewriter_;
  const RecurrenceSize& size_;
  const int previous_;
  Cell cell_;
  std::size_t visits_ = 0;
};

}  // namespace

Index columns_of(const Shape& shape) {
  const int axis = column_axis(shape);
  return axis < 0 ? 1 : shape[axis];
}

ValueId matrix_behind(const Rewriter& rewriter, ValueId x) {
  constexpr int kMostReshapes = 16;
  const Graph& graph = rewriter.graph();
  for (int i = 0; i < kMostReshapes && rewriter.made_by<Reshape>(x) != nullptr; ++i) {
    const ValueId source = rewriter.producer(x)->inputs[0];
    if (columns_of(graph.shape(source)) != columns_of(graph.shape(x))) break;
    x = source;
  }
  return x;
}

std::optional<RecurrenceSize> as_state_product(const Rewriter& rewriter, const Node& node) {
  if (!is_one_of<Convolution, MatMul>(node.op) || is_integer(rewriter.graph().dtype(node.output))) return std::nullopt;
  const Shape x = rewriter.shape(node.inputs[0]), y = rewriter.shape(node.output);
  const auto* convolution = std::get_if<Convolution>(&node.op);
  const int axis = convolution != nullptr ? 1 : static_cast<int>(y.size()) - 1;
  if (column_axis(x) != axis || column_axis(y) != axis || x[axis] == 0) return std::nullopt;
  if (convolution != nullptr && (convolution->transposed || convolution->window != Window{})) return std::nullopt;
  const RecurrenceSize size{.rows = element_count(x) / x[axis], .units = x[axis], .gates = y[axis] / x[axis]};
  const bool is_dense = element_count(rewriter.shape(node.inputs[1])) == x[axis] * y[axis];
  if (!is_dense || y[axis] % x[axis] != 0 || size.gates > kMostGates) return std::nullopt;
  return size;
}

std::optional<Cell> trace_cell(const Rewriter& rewriter, const Node& product, ValueId next,
                               const RecurrenceSize& size) {
  return CellTracer(rewriter, product, size).run(next);
}

}  // namespace runner
