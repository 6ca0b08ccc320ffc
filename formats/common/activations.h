#pragma once

#include "core/builder/term.h"

// Activations and normalisations that are made of several primitives.
namespace runner {

Term exponential_linear(const Term& x, float alpha);
/// The first half of the last axis, times the GELU of the second.
Term gate_halves(const Term& x);

Term log_softmax(const Term& x, int axis);

/// Each sample in equal chunks, as [N, groups, chunk].
ValueId normalise_groups(GraphBuilder& graph, ValueId x, Index groups, float epsilon, bool subtract_mean);
/// For LRN: the mean square of `size` neighbouring channels of an image, or of a square of pixels `within` a channel.
Term local_mean_square(const Term& x, Index size, bool within);

}  // namespace runner
