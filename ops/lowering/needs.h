#pragma once

#include "core/graph/graph.h"
#include "ops/lowering/view.h"
#include "ops/plan/target.h"

namespace runner {

/// How a value should be stored, given what made it and what will read it.
struct Need {
  Storage storage = Storage::Fp32;
  int vector_axis = -1;  ///< The axis along which a product will load vectors, if one will.
};

/// One for each value.
///
/// Only what flows into and between products is stored in 16 bits. Coordinates, masks and other arithmetic that no
/// product has touched stay in fp32, as does everything between the last product and an output or an index.
std::vector<Need> find_needs(const Graph& graph, const Target& target);

/// How the operands of a product are stored.
Storage operand_storage(const Target& target, bool integers = false);

}  // namespace runner
