#pragma once

#include "core/graph/graph.h"
#include "ops/lowering/view.h"
#include "ops/plan/target.h"

namespace runner {

/// How a value should be stored, given what made it and what will read it.
struct Need {
  Storage storage = Storage::Fp32;
  int vector_axis = -1;       ///< The axis along which a product will load vectors, if one will.
  bool is_narrowed = false;   ///< It is rounded to 16 bits: as it is stored, or as a product reads it.
  bool fp32_product = false;  ///< The product that makes it takes its factors in fp32.
};

/// What must be in fp32 about a value, whatever the target's precision.
struct Width {
  bool stored = false;
  bool computed = false;  ///< If a product makes it.
};

/// The axis of a reshape's input that holds the same elements as `axis` of its output, or -1.
int axis_before_reshape(const Shape& input, const Shape& output, int axis);

/// Convolution, MatMul or Attention.
bool is_product(const Node& node);
/// What a product of floats multiplies. Empty for any other node.
std::span<const ValueId> float_factors(const Graph& graph, const Node& node);

/// One for each value.
///
/// Only what flows into and between products is stored in 16 bits. Coordinates, masks and other arithmetic that no
/// product has touched stay in fp32, as does everything between the last product and an output or an index.
std::vector<Need> find_needs(const Graph& graph, const Target& target, std::span<const Width> widths);

/// How the operands of a product are stored.
Storage operand_storage(const Target& target, bool integers = false);

}  // namespace runner
