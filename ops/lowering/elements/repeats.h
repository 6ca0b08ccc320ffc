#pragma once

#include <optional>

#include "core/graph/graph.h"

// Nearest resizing by whole factors is a broadcast: each pixel fills a block of the result.
namespace runner {

/// If the Resize node is one such, its result's shape as (N, C, H, down, W, across).
std::optional<Shape> repeated_blocks(const Graph& graph, const Node& node);
/// The shape of its input that broadcasts to `blocks`.
Shape one_pixel_a_block(Shape blocks);

}  // namespace runner
