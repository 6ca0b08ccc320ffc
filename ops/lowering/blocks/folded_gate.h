#pragma once

#include <optional>

#include "core/graph/uses.h"

namespace runner {

/// A product whose results are multiplied by those of another product of the same rows, as in a gated linear unit.
/// It has to wait for that one, unless its readers do the multiplying.
struct GatedProduct {
  Node ungated;
  ValueId gate = 0;
};

std::optional<GatedProduct> split_off_gate(const Graph& graph, const Uses& uses, const Node& node);

}  // namespace runner
