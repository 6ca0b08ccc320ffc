#pragma once

#include "core/graph/expression_writer.h"
#include "formats/common/windows.h"

// The arithmetic of 8-bit models. "Codes" are always Int8 values.
namespace runner {

using Real = ExpressionWriter::Term;

/// A code q stands for `(q - zero) * scale`, and lies in [low, high].
struct Grid {
  double scale = 1, zero = 0;
  double low = -128, high = 127;

  /// 0 for a scale of 0, as in MNN.
  double reciprocal() const { return scale == 0 ? 0 : 1 / scale; }
  bool has_codes_of(const Grid& other) const { return scale == other.scale && zero == other.zero; }
};

/// One element-wise node in the making.
class Int8Formula {
 public:
  explicit Int8Formula(GraphBuilder& graph) : graph_(graph), writer_(graph.graph()) {}

  GraphBuilder& graph() const { return graph_; }

  /// As a float. Every input must have the same rank.
  Real input(ValueId value) { return writer_.input(value).to_float(); }
  Real input(ValueId codes, const Grid& grid) { return (input(codes) - grid.zero) * grid.scale; }
  /// `x * factors` and `x + addends`, with one number for each position on an axis, or one for all.
  Real times(Real x, const std::vector<float>& factors, int axis);
  Real plus(Real x, const std::vector<float>& addends, int axis);

  /// Each takes the last term that was made.
  ValueId floats(Real result);
  /// Clamps a whole number to the grid's range.
  ValueId codes(Real whole, const Grid& grid);
  /// Rounds halves away from zero.
  ValueId nearest_codes(Real steps, const Grid& grid) { return codes(steps.apply(ScalarOp::Round), grid); }
  /// Rounds halves up. `lifted` is a number of steps plus `kLift`, which tips halves over at a fraction of the cost.
  ValueId lifted_codes(Real lifted, const Grid& grid);
  ValueId quantised(Real real, const Grid& grid) {
    return lifted_codes(real * grid.reciprocal() + (grid.zero + kLift), grid);
  }

  static constexpr double kLift = 0x1p-16;

 private:
  std::optional<Real> along_axis(const std::vector<float>& numbers, int axis);
  ValueId finish(DType dtype);

  GraphBuilder& graph_;
  ExpressionWriter writer_;
};

ValueId quantise(GraphBuilder& graph, ValueId x, const Grid& grid);
ValueId dequantise(GraphBuilder& graph, ValueId codes, const Grid& grid);

/// Weights of `code * scale + offset`, and a bias, with an entry for each output channel.
struct IntegerFilters {
  ConstantPtr codes;
  std::vector<float> scales, offsets, bias;  ///< The last two may be empty.
};

/// Sums exactly, over codes x on the grid `from`. Gives real numbers, or the lifted steps of the grid `to`.
Real convolve_in_integers(Int8Formula& formula, ValueId x, const IntegerFilters& filters, ConvolutionPlan plan,
                          const Grid& from, const std::optional<Grid>& to);

}  // namespace runner
