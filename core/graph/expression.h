#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace runner {

enum class ScalarOp : std::uint8_t {
#define SCALAR_OP(name, code, operands) name = (code),
#include "core/graph/scalar_ops.inc"
#undef SCALAR_OP
};

int operand_count(ScalarOp op);
std::string_view to_string(ScalarOp op);

/// One scalar operation. Values are 32 bits, float or integer.
struct Step {
  ScalarOp op = ScalarOp::Input;
  bool on_integers = false;  ///< The kind of the operands; for a leaf, of the value.
  std::uint8_t a = 0;        ///< Earlier steps. For Input, `a` is the input's position.
  std::uint8_t b = 0;
  std::uint8_t c = 0;
  std::uint32_t bits = 0;  ///< A Constant's value.
  bool operator==(const Step&) const = default;
};

/// A function of one element from each input. The last step is its result.
using Expression = std::vector<Step>;

}  // namespace runner
