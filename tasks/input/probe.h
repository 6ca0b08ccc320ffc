#pragma once

#include "core/model/model.h"
#include "tasks/input/preprocessing.h"

// What a model of one input does with pictures of some size, found by tracing it and without running it.
namespace runner {

struct Probe {
  Graph graph;
  std::vector<AxisOrder> orders;  ///< Of its outputs.
};

/// Nothing if the model can't take that size. Throws `NeedsRunTimeValues` for a model with host steps.
std::optional<Probe> probe(const Model& model, const PictureConversion& conversion, Pair size);

inline constexpr Index kLargestMultiple = 128;
/// What the open sides must be multiples of, as when a network halves them and joins the result to an earlier layer.
Index needed_multiple(const Model& model, const Preprocessing& preprocessing);

/// The preset of the family whose outputs look like this model's. Empty if there is no telling.
std::string likeliest_detector(const Model& model);

}  // namespace runner
