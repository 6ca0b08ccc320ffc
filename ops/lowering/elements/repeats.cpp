#include "ops/lowering/elements/repeats.h"

#include <algorithm>
#include <cmath>

#include "core/reference/reference.h"

namespace runner {
namespace {

/// It tries every position, since rounding can move one over a pixel's edge.
bool repeats_along(const Resize& resize, int axis, Index from, Index to) {
  if (to % from != 0) return false;
  for (Index position = 0; position < to; ++position) {
    const double source =
        std::clamp<double>(std::floor(source_position(resize, axis, position)), 0, static_cast<double>(from - 1));
    if (static_cast<Index>(source) != position / (to / from)) return false;
  }
  return true;
}

}  // namespace

std::optional<Shape> repeated_blocks(const Graph& graph, const Node& node) {
  const auto& resize = std::get<Resize>(node.op);
  const Shape &x = graph.shape(node.inputs[0]), &y = graph.shape(node.output);
  if (resize.filter != Resize::Filter::Floor || !repeats_along(resize, 0, x[2], y[2]) ||
      !repeats_along(resize, 1, x[3], y[3])) {
    return std::nullopt;
  }
  return Shape{x[0], x[1], x[2], y[2] / x[2], x[3], y[3] / x[3]};
}

Shape one_pixel_a_block(Shape blocks) {
  blocks[3] = blocks[5] = 1;
  return blocks;
}

}  // namespace runner
