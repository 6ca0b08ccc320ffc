#pragma once

#include "core/builder/builder.h"

namespace runner {

/// Scalar arithmetic that reads as a formula.
struct Term {
  GraphBuilder& graph;
  ValueId value;

  Term apply(ScalarOp op) const { return {graph, graph.apply(op, {value})}; }
  Term apply(ScalarOp op, const Term& other) const { return {graph, graph.apply(op, {value, other.value})}; }
  Term apply(ScalarOp op, double number) const { return {graph, graph.apply_scalar(op, value, number)}; }
  /// `yes` where this integer is not 0.
  Term select(const Term& yes, const Term& no) const {
    return {graph, graph.apply(ScalarOp::Select, {value, yes.value, no.value})};
  }
  /// A scalar of this term's type.
  Term number(double constant) const { return {graph, graph.scalar(constant, graph.dtype(value))}; }

  Term operator+(const auto& other) const { return apply(ScalarOp::Add, other); }
  Term operator-(const auto& other) const { return apply(ScalarOp::Subtract, other); }
  Term operator*(const auto& other) const { return apply(ScalarOp::Multiply, other); }
  Term operator/(const auto& other) const { return apply(ScalarOp::Divide, other); }
};

}  // namespace runner
