#pragma once

#include "core/graph/graph.h"
#include "tasks/input/framing.h"

namespace runner {

/// What tiles must respect to give the whole picture's result. Lengths are in the input's pixels.
struct Locality {
  Index reach = 0;   ///< How far away a pixel can still change a result.
  Index period = 1;  ///< A picture that moves by this much gives the same result, moved.
  bool operator==(const Locality&) const = default;
};

/// Of a graph whose first input and first output are pictures. Their rows lie on the given axes, and their columns on
/// the next. Nothing unless each result is shown to follow from its neighbourhood alone, wherever that lies.
std::optional<Locality> find_locality(const Graph& graph, int input_rows, int output_rows, Zoom zoom);

}  // namespace runner
