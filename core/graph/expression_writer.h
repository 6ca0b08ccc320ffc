#pragma once

#include "core/graph/graph.h"

namespace runner {

/// Writes a formula as one element-wise node, so that nothing inside it is ever stored or rounded to 16 bits.
class ExpressionWriter {
 public:
  /// A step's result.
  struct Term {
    ExpressionWriter* writer = nullptr;
    std::uint8_t step = 0;

    Term apply(ScalarOp op) const;
    Term apply(ScalarOp op, Term other) const;
    /// The number takes this term's kind.
    Term apply(ScalarOp op, double number) const;
    Term clamp(double low, double high) const { return apply(ScalarOp::Maximum, low).apply(ScalarOp::Minimum, high); }
    Term to_float() const;
    Term quantised(double low, double high) const;

    Term operator+(Term other) const { return apply(ScalarOp::Add, other); }
    Term operator-(Term other) const { return apply(ScalarOp::Subtract, other); }
    Term operator*(Term other) const { return apply(ScalarOp::Multiply, other); }
    Term operator/(Term other) const { return apply(ScalarOp::Divide, other); }
    // These add no step that changes nothing, as a kernel has room for only so many.
    Term operator+(double number) const { return number == 0 ? *this : apply(ScalarOp::Add, number); }
    Term operator-(double number) const { return *this + -number; }
    Term operator*(double number) const { return number == 1 ? *this : apply(ScalarOp::Multiply, number); }
  };

  explicit ExpressionWriter(const Graph& graph) : graph_(graph) {}

  /// Inputs must all have one rank.
  Term input(ValueId value);

  /// Its result is the last term that was made.
  Elementwise op() const { return {expression_}; }
  const std::vector<ValueId>& inputs() const { return inputs_; }

 private:
  Term constant(double number, bool integer);
  Term append(Step step, bool gives_integer);

  const Graph& graph_;
  Expression expression_;
  std::vector<bool> integer_;  ///< For each step.
  std::vector<ValueId> inputs_;
};

}  // namespace runner
