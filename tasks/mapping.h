#pragma once

#include "core/model/model.h"
#include "tasks/input/framing.h"

namespace runner {

/// How a model turns a picture into another. Lengths are in the input's pixels.
struct PictureMapping {
  std::optional<Pair> fixed_size;  ///< If the model takes no other.
  Index multiple = 1;              ///< Of the sides that it takes.
  Zoom zoom;
  Index channels = 3;
  bool channels_last = false;

  /// A picture that moves by this much gives the same result, moved. It is the stride of the coarsest layer.
  Index period = 1;
  /// How far away a pixel can still change a result. Unknown if it depends on the whole picture, or on its place.
  std::optional<Index> reach;

  /// Bounds for each pixel: on all activations that exist at once, and on the largest.
  double peak_bytes = 0, largest_bytes = 0;

  Shape output_shape(Pair size) const;
};

/// Traces a model of one input, without running it. Nothing unless its first output is a picture that is a whole number
/// of times as large.
std::optional<PictureMapping> find_mapping(const Model& model, const Preprocessing& preprocessing);

}  // namespace runner
