#pragma once

#include "core/graph/expression.h"

namespace runner {

enum class OperandKind : std::uint8_t { Float, Integer, Either };

/// What a scalar op works on. For `Select`, that is its two choices.
constexpr OperandKind operand_kind(ScalarOp op) {
  if (op == ScalarOp::ToFloat || (op >= ScalarOp::BitAnd && op <= ScalarOp::ShiftRight)) return OperandKind::Integer;
  const bool floats_only = (op >= ScalarOp::Floor && op <= ScalarOp::GeluTanh) || op == ScalarOp::ToInt ||
                           op == ScalarOp::Quantise || op == ScalarOp::Atan2 || op == ScalarOp::LeakyRelu;
  return floats_only ? OperandKind::Float : OperandKind::Either;
}

constexpr bool gives_integer(const Step& step) {
  if (step.op == ScalarOp::ToFloat) return false;
  return step.on_integers || step.op == ScalarOp::ToInt || step.op == ScalarOp::Quantise ||
         (step.op >= ScalarOp::Equal && step.op <= ScalarOp::LessEqual);
}

}  // namespace runner
