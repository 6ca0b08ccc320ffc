#pragma once

#include "core/graph/graph.h"

namespace runner {

/// The primitive's name, as "Convolution".
std::string_view primitive_name(const Op& op);

/// Equal for graphs that compute the same thing in the same way. Names don't count.
Digest fingerprint(const Graph& graph);

/// Floating-point operations of the products in a node, a multiply-add counting as two.
double flop_count(const Graph& graph, const Node& node);

/// One line per node, for debugging.
std::string to_string(const Graph& graph);

}  // namespace runner
