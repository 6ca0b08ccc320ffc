#include "core/graph/expression.h"

#include <array>

namespace runner {
namespace {

struct ScalarOpFacts {
  std::string_view name;
  int operands;
};

constexpr std::array kFacts = {
#define SCALAR_OP(name, code, operands) ScalarOpFacts{#name, operands},
#include "core/graph/scalar_ops.inc"
#undef SCALAR_OP
};

}  // namespace

int operand_count(ScalarOp op) {
  return kFacts.at(static_cast<std::size_t>(op)).operands;
}

std::string_view to_string(ScalarOp op) {
  return kFacts.at(static_cast<std::size_t>(op)).name;
}

}  // namespace runner
