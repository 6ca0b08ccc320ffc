#pragma once

#include "core/builder/term.h"

// Reading and writing at positions that are data. One that is out of range reads zero and writes nothing.
namespace runner {

/// A negative index counts from the end.
Term wrapped(const Term& index, Index extent);
/// The extents that coordinates, which lie along their last axis, cover in `shape` from axis `first` on.
Shape covered_extents(const Term& coordinates, const Shape& shape, int first);

/// As ONNX's GatherND.
ValueId take_at(ValueId x, const Term& coordinates, int batch_axes);
/// As ONNX's ScatterND.
ValueId scatter_at(ValueId base, const Term& coordinates, ValueId updates, Scatter::Kind kind);
/// As ONNX's ScatterElements.
ValueId scatter_along(ValueId base, const Term& indices, ValueId updates, int axis, Scatter::Kind kind);

/// A new axis of `count` flags, of which each index sets one.
Term is_chosen(const Term& indices, Index count, Index axis);
/// From `start` up to `limit`, which is left out.
ValueId arithmetic_range(GraphBuilder& graph, double start, double limit, double step, bool integers);

}  // namespace runner
