#include "core/graph/expression_writer.h"

#include <bit>

namespace runner {

using Term = ExpressionWriter::Term;

Term Term::apply(ScalarOp op) const {
  const bool integer = writer->integer_[step];
  return writer->append({op, integer, step}, op == ScalarOp::ToInt || (integer && op != ScalarOp::ToFloat));
}

Term Term::apply(ScalarOp op, Term other) const {
  const bool integer = writer->integer_[step];
  return writer->append({op, integer, step, other.step}, integer);
}

Term Term::apply(ScalarOp op, double number) const {
  return apply(op, writer->constant(number, writer->integer_[step]));
}

Term Term::quantised(double low, double high) const {
  return writer->append(
      {ScalarOp::Quantise, false, step, writer->constant(low, false).step, writer->constant(high, false).step}, true);
}

Term Term::to_float() const {
  return writer->integer_[step] ? apply(ScalarOp::ToFloat) : *this;
}

Term ExpressionWriter::input(ValueId value) {
  const bool integer = is_integer(graph_.dtype(value));
  inputs_.push_back(value);
  return append({ScalarOp::Input, integer, static_cast<std::uint8_t>(inputs_.size() - 1)}, integer);
}

Term ExpressionWriter::constant(double number, bool integer) {
  const std::uint32_t bits = integer ? static_cast<std::uint32_t>(static_cast<std::int32_t>(number))
                                     : std::bit_cast<std::uint32_t>(static_cast<float>(number));
  return append({.op = ScalarOp::Constant, .on_integers = integer, .bits = bits}, integer);
}

Term ExpressionWriter::append(Step step, bool gives_integer) {
  expression_.push_back(step);
  integer_.push_back(gives_integer);
  return {this, static_cast<std::uint8_t>(expression_.size() - 1)};
}

}  // namespace runner
