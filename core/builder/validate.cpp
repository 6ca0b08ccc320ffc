#include "core/builder/validate.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "core/base/arithmetic.h"
#include "core/base/error.h"
#include "core/graph/describe.h"
#include "core/graph/scalar_kinds.h"
#include "core/graph/uses.h"

namespace runner {
namespace {

/// Attributes this small can be multiplied by extents, and summed, in 64 bits.
constexpr Index kMaxAttribute = Index{1} << 30;
/// Kernels round sizes up to whole tiles and workgroups, and must not pass 32 bits in doing so.
constexpr Index kMaxComputedElements = kMaxElements + 1 - (Index{1} << 20);
/// A pooling window may have this many taps, however small its input.
constexpr Index kFreeTaps = Index{1} << 20;
constexpr std::size_t kMaxSteps = 256;
constexpr int kMaxRoiSamples = 256;

bool within(Index value, Index low, Index high) {
  return value >= low && value <= high;
}

bool broadcasts(const Shape& from, const Shape& to) {
  return std::ranges::equal(from, to, [](Index source, Index target) { return source == target || source == 1; });
}

Shape with_extent(Shape shape, int axis, Index extent) {
  shape[axis] = extent;
  return shape;
}

/// One overload per primitive.
class Validator {
 public:
  Validator(const Op& op, std::span<const TensorType> inputs, const TensorType& output)
      : op_(op), inputs_(inputs), output_(output), y_(output.shape) {}

  void operator()(const Reshape&) const {
    moves(1);
    check(element_count(shape(0)) == element_count(y_), "the element counts differ");
  }

  void operator()(const Broadcast&) const {
    moves(1);
    check(broadcasts(shape(0), y_), "the shapes don't broadcast");
  }

  void operator()(const Permute& op) const {
    moves(1);
    ranks(op.order.size());
    for (std::size_t axis = 0; axis < y_.size(); ++axis) {
      check(std::ranges::count(op.order, static_cast<int>(axis)) == 1, "the order isn't a permutation");
    }
    for (std::size_t axis = 0; axis < y_.size(); ++axis) check(y_[axis] == shape(0)[op.order[axis]], "wrong result");
  }

  void operator()(const Slice& op) const {
    moves(1);
    ranks(op.starts.size());
    ranks(op.steps.size());
    if (element_count(y_) == 0) return;
    for (std::size_t axis = 0; axis < y_.size(); ++axis) {
      const Index last = shape(0)[axis] - 1;
      check(within(op.starts[axis], 0, last) && within(op.steps[axis], -kMaxElements, kMaxElements) &&
                within(op.starts[axis] + (y_[axis] - 1) * op.steps[axis], 0, last),
            "it reaches outside the input");
    }
  }

  void operator()(const Strided& op) const {
    moves(1);
    region(op, y_);
  }

  void operator()(const Concat& op) const {
    check(!inputs_.empty(), "it needs an input");
    moves(inputs_.size());
    has_axis(op.axis);
    Index total = 0;
    for (const TensorType& part : inputs_) {
      check(with_extent(part.shape, op.axis, y_[op.axis]) == y_, "the other axes differ");
      total += part.shape[op.axis];
    }
    check(total == y_[op.axis], "the parts don't add up");
  }

  void operator()(const Pad& op) const {
    moves(1);
    ranks(op.before.size());
    for (std::size_t axis = 0; axis < y_.size(); ++axis) {
      check(within(op.before[axis], 0, y_[axis] - shape(0)[axis]), "the padding is negative");
    }
  }

  void operator()(const Overlay& op) const {
    moves(2);
    check(shape(0) == y_, "wrong result");
    region(op.where, shape(1));
  }

  void operator()(const Elementwise& op) const {
    const Expression& steps = op.expression;
    check(!steps.empty() && steps.size() <= kMaxSteps, "the expression is empty or too long");
    check(!inputs_.empty() || element_count(y_) <= 1, "it needs an input");
    for (const TensorType& input : inputs_) check(broadcasts(input.shape, y_), "the shapes don't broadcast");
    for (std::size_t i = 0; i < steps.size(); ++i) step(steps[i], std::span(steps).first(i));
    check(gives_integer(steps.back()) == is_integer(output_.dtype), "wrong result type");
  }

  void operator()(const Convolution& op) const {
    multiplies();
    ranks(4);
    const Shape& x = shape(0);
    const Shape& weights = shape(1);
    check(op.groups > 0 && x[1] % op.groups == 0 && y_[1] % op.groups == 0, "the groups don't divide the channels");
    const Pair channels = op.transposed ? Pair{x[1], y_[1] / op.groups} : Pair{y_[1], x[1] / op.groups};
    check(weights == Shape{channels[0], channels[1], op.window.size[0], op.window.size[1]},
          "the weights don't suit the channels and the window");
    check(x[0] == y_[0], "the batch sizes differ");
    check(op.pad_value == 0 || (is_integer(dtype(0)) && !op.transposed && within(op.pad_value, -128, 127)),
          "bad padding value");
    window(op.window, op.transposed ? x : y_);
    // Weights that are a broadcast take no memory, so nothing else bounds this.
    check(round_up(x[1] / op.groups, 16) * op.window.size[0] <= kMaxComputedElements / op.window.size[1],
          "its filters are past the limit of what kernels can index");
  }

  void operator()(const MatMul&) const {
    multiplies();
    ranks(y_.size());
    check(y_.size() >= 2, "it needs matrices");
    const int rows = static_cast<int>(y_.size()) - 2;
    const int columns = rows + 1;
    check(shape(0)[columns] == shape(1)[rows], "the inner sizes differ");
    check(shape(0)[rows] == y_[rows] && shape(1)[columns] == y_[columns], "wrong result");
    check(broadcasts(with_extent(shape(0), columns, 1), y_) && broadcasts(with_extent(shape(1), rows, 1), y_),
          "the leading axes don't broadcast");
  }

  void operator()(const Attention&) const {
    on_floats(inputs_.size() == 4 ? 4 : 3);
    ranks(4);
    const Shape& q = shape(0);
    const Shape& k = shape(1);
    check(k[0] == q[0] && k[3] == q[3] && k[1] > 0 && q[1] % k[1] == 0, "the keys don't suit the queries");
    check(shape(2) == with_extent(k, 3, y_[3]), "the values don't suit the keys");
    check(y_ == with_extent(q, 3, y_[3]), "wrong result");
    check(inputs_.size() == 3 || broadcasts(shape(3), with_extent(q, 3, k[2])), "the mask doesn't broadcast");
  }

  void operator()(const CachedAttention&) const {
    takes(7);
    Validator(op_, inputs_.first(3), output_)(Attention{});
    Validator(op_, std::array{inputs_[0], inputs_[4], inputs_[5]}, output_)(Attention{});
    const Shape& mask = shape(3);
    check(shape(4)[1] == shape(1)[1], "the past doesn't suit the keys");
    check(!is_integer(dtype(3)) && mask.size() == 4 && mask[3] >= shape(1)[2] &&
              broadcasts(mask, with_extent(y_, 3, mask[3])),
          "the mask doesn't cover the new keys");
    check(inputs_[6] == TensorType{DType::Int32, {1}}, "the length is not one integer");
  }

  void operator()(const Recurrence&) const { check(false, "only the compiler makes one, from unrolled steps"); }

  void operator()(const Pool& op) const {
    op.kind == Pool::Kind::Max ? moves(1) : on_floats(1);
    keeps_planes();
    window(op.window, y_);
    // Kernels visit every tap, even those in the padding.
    const Index most_taps = std::clamp(4 * shape(0)[2] * shape(0)[3], kFreeTaps, kMaxComputedElements);
    check(op.window.size[0] * op.window.size[1] <= most_taps, "its window is past the limit for so small an input");
    for (const Index bound : {op.count_from[0], op.count_from[1], op.count_to[0], op.count_to[1]}) {
      check(within(bound, -kMaxElements, kMaxElements), "the counted region is out of range");
    }
  }

  void operator()(const Resize& op) const {
    op.filter == Resize::Filter::Floor ? moves(1) : on_floats(1);
    keeps_planes();
    for (const float value : {op.step[0], op.step[1], op.offset[0], op.offset[1]}) {
      check(std::abs(value) <= static_cast<float>(kMaxElements), "its scale or offset is out of range");
    }
  }

  void operator()(const Reduce&) const {
    accumulates();
    check(broadcasts(y_, shape(0)), "wrong result");
  }

  void operator()(const ArgReduce& op) const {
    picks_positions(op.axis);
    check(y_[op.axis] == 1, "wrong result");
  }

  void operator()(const TopK& op) const { picks_positions(op.axis); }

  void operator()(const Softmax& op) const {
    on_floats(1);
    keeps_shape(op.axis);
  }

  void operator()(const Normalize& op) const {
    on_floats(1);
    keeps_shape(op.first_axis);
    check(op.end_axis > op.first_axis && op.end_axis <= std::ssize(y_), "no such axes");
  }

  void operator()(const CumSum& op) const {
    accumulates();
    keeps_shape(op.axis);
  }

  void operator()(const Gather& op) const {
    takes(2);
    has_axis(op.axis);
    check(dtype(0) == output_.dtype && is_integer(dtype(1)), "wrong types");
    check(broadcasts(shape(1), y_), "the indices don't broadcast");
    check(std::ranges::equal(with_extent(y_, op.axis, 0), shape(0), std::less_equal()), "it reaches outside the data");
  }

  void operator()(const Scatter&) const {
    takes(3);
    check(dtype(0) == output_.dtype && dtype(2) == output_.dtype && is_integer(dtype(1)), "wrong types");
    check(y_.size() == 2 && shape(0) == y_ && shape(1).size() == 1 && shape(2) == Shape{shape(1)[0], y_[1]},
          "the rows and updates don't suit the base");
  }

  void operator()(const GridSample&) const {
    on_floats(2);
    ranks(y_.size() == 5 ? 5 : 4);
    Shape grid = y_;
    grid.erase(grid.begin() + 1);
    grid.push_back(std::ssize(y_) - 2);
    check(shape(1) == grid && shape(0)[0] == y_[0] && shape(0)[1] == y_[1], "the grid doesn't suit the input");
  }

  void operator()(const RoiAlign& op) const {
    pools_boxes(op.scale);
    check(within(op.samples, 0, kMaxRoiSamples), "the number of samples is out of range");
  }

  void operator()(const RoiPool& op) const { pools_boxes(op.scale); }

  void operator()(const Resample& op) const {
    takes(2);
    check(dtype(0) == DType::Int32 && dtype(1) == DType::Int32 && !is_integer(output_.dtype), "wrong types");
    check(y_.size() == 4 && y_[1] == (op.color == Resample::Color::Gray ? 1 : 3), "wrong result");
    check(shape(0).size() == 1 && within(shape(0)[0], 1, kMaxElements / 4), "the pictures' bytes are out of range");
    check(shape(1) == Shape{y_[0], sizeof(PictureFrame) / 4}, "it needs one frame a picture");
  }

  /// A broadcast can make a huge operand from no memory at all.
  void leaves_room_to_round() const {
    if (is_view(op_)) return;
    const auto fits = [](const TensorType& type) { return element_count(type.shape) <= kMaxComputedElements; };
    check(fits(output_) && std::ranges::all_of(inputs_, fits), "a tensor is past the limit of 2^31 - 2^20 elements");
  }

 private:
  const Shape& shape(std::size_t input) const { return inputs_[input].shape; }
  DType dtype(std::size_t input) const { return inputs_[input].dtype; }

  void check(bool condition, std::string_view problem) const {
    if (condition) return;
    const auto spell = [](const TensorType& type) {
      return format("{} {}", to_string(type.dtype), to_string(type.shape));
    };
    std::string operands;
    for (const TensorType& input : inputs_.first(std::min<std::size_t>(inputs_.size(), 8))) {
      operands += (operands.empty() ? "" : ", ") + spell(input);
    }
    fail(Fault::BadInput, "{} of ({}) to {}: {}", primitive_name(op_), operands, spell(output_), problem);
  }

  void takes(std::size_t count) const { check(inputs_.size() == count, "wrong number of inputs"); }

  void moves(std::size_t count) const {
    takes(count);
    for (const TensorType& input : inputs_) check(input.dtype == output_.dtype, "the types differ");
  }

  void on_floats(std::size_t count) const {
    moves(count);
    check(!is_integer(output_.dtype), "it needs floats");
  }

  void multiplies() const {
    takes(2);
    const DType operand = output_.dtype == DType::Int32 ? DType::Int8 : DType::Float32;
    check(dtype(0) == operand && dtype(1) == operand && is_integer(operand) == is_integer(output_.dtype),
          "it needs floats, or int8 operands and an int32 result");
  }

  void accumulates() const {
    takes(1);
    check(output_.dtype == (is_integer(dtype(0)) ? DType::Int32 : DType::Float32), "wrong result type");
  }

  void ranks(std::size_t rank) const {
    check(y_.size() == rank, "wrong rank");
    for (const TensorType& input : inputs_) check(input.shape.size() == rank, "wrong rank");
  }

  void has_axis(int axis) const {
    ranks(y_.size());
    check(within(axis, 0, std::ssize(y_) - 1), "no such axis");
  }

  void keeps_shape(int axis) const {
    has_axis(axis);
    check(shape(0) == y_, "wrong result");
  }

  void keeps_planes() const {
    ranks(4);
    check(shape(0)[0] == y_[0] && shape(0)[1] == y_[1], "wrong result");
  }

  void picks_positions(int axis) const {
    takes(1);
    has_axis(axis);
    check(output_.dtype == DType::Int32 && y_ == with_extent(shape(0), axis, y_[axis]), "wrong result");
    check(y_[axis] <= shape(0)[axis] || element_count(y_) == 0, "the axis is too short");
  }

  void pools_boxes(float scale) const {
    takes(3);
    check(std::isfinite(scale), "its scale is not finite");
    check(!is_integer(dtype(0)) && !is_integer(dtype(1)) && is_integer(dtype(2)) && !is_integer(output_.dtype),
          "wrong types");
    check(y_.size() == 4 && shape(0).size() == 4 && shape(0)[1] == y_[1], "wrong result");
    check(shape(1) == Shape{y_[0], 4} && shape(2) == Shape{y_[0]}, "it needs four corners and an image for each box");
  }

  /// Every element that `where` names, over `extents`, is in the first input.
  void region(const Strided& where, const Shape& extents) const {
    check(where.strides.size() == extents.size(), "it needs one stride an axis");
    if (element_count(extents) == 0) return;
    const Index last = element_count(shape(0)) - 1;
    check(within(where.offset, 0, last), "the region starts outside the tensor");
    Index lowest = where.offset;
    Index highest = where.offset;
    for (std::size_t axis = 0; axis < extents.size(); ++axis) {
      const Index stride = where.strides[axis];
      check(within(stride, -kMaxElements, kMaxElements), "a stride is out of range");
      (stride < 0 ? lowest : highest) += (extents[axis] - 1) * stride;
      check(lowest >= 0 && highest <= last, "the region reaches outside the tensor");
    }
  }

  /// Kernels find taps with 32-bit integers. The window takes one position for each pixel of `positions`.
  void window(const Window& window, const Shape& positions) const {
    for (const int i : {0, 1}) {
      check(within(window.size[i], 1, kMaxAttribute) && within(window.stride[i], 1, kMaxAttribute) &&
                within(window.dilation[i], 1, kMaxAttribute) && within(window.pad[i], -kMaxAttribute, kMaxAttribute),
            "the window's size, stride, dilation or padding is out of range");
      const Index reach = (positions[2 + i] - 1) * window.stride[i] + (window.size[i] - 1) * window.dilation[i];
      check(reach + std::abs(window.pad[i]) < kMaxElements, "the window reaches too far");
    }
  }

  void step(const Step& step, std::span<const Step> earlier) const {
    check(step.op <= ScalarOp::Select, "no such scalar op");
    if (step.op == ScalarOp::Input) {
      check(step.a < inputs_.size() && is_integer(dtype(step.a)) == step.on_integers, "no such input");
    }
    check(operand_kind(step.op) != (step.on_integers ? OperandKind::Float : OperandKind::Integer),
          "an op doesn't work on its operands' type");
    const std::array operands{step.a, step.b, step.c};
    for (int i = 0; i < operand_count(step.op); ++i) {
      const bool integer = step.on_integers || (step.op == ScalarOp::Select && i == 0);
      check(operands[i] < earlier.size() && gives_integer(earlier[operands[i]]) == integer, "a step has a bad operand");
    }
  }

  const Op& op_;
  std::span<const TensorType> inputs_;
  const TensorType& output_;
  const Shape& y_;
};

}  // namespace

void validate(const Op& op, std::span<const TensorType> inputs, const TensorType& output) {
  const Validator validator(op, inputs, output);
  std::visit(validator, op);
  validator.leaves_room_to_round();
}

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  if (a.size() < b.size()) return broadcast_shapes(b, a);
  Shape result = a;
  for (std::size_t i = 0; i < b.size(); ++i) {
    Index& extent = result[a.size() - b.size() + i];
    if (extent == 1) extent = b[i];
    if (b[i] != 1 && b[i] != extent) {
      fail(Fault::BadInput, "shapes {} and {} don't broadcast", to_string(a), to_string(b));
    }
  }
  return result;
}

}  // namespace runner
