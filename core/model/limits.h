#pragma once

#include "core/graph/tensor.h"

// Limits on a model, beside `kMaxRank` and `kMaxElements`. They are far above real networks, and keep a corrupt file
// from taking much time or memory before it is refused.
namespace runner {

/// FlatBuffers offsets reach no further. Larger models keep their weights in a side file.
inline constexpr Index kMaxModelBytes = (Index{1} << 31) - 2;
/// Counted over the main graph and all subgraphs.
inline constexpr Index kMaxOps = 100'000;
inline constexpr Index kMaxTensors = 400'000;
/// Inputs and outputs of all ops together.
inline constexpr Index kMaxOperands = 2'000'000;
/// Of all names together, each counted wherever it is used.
inline constexpr Index kMaxNameBytes = Index{64} << 20;
/// Tables, lists and strings, each counted wherever it is used.
inline constexpr Index kMaxParts = 8'000'000;
/// Names of weight files.
inline constexpr Index kMaxSideFiles = 1024;

/// Many layers can point to the same bytes. This bounds what they come to, with each use counted.
constexpr Index most_used_bytes(Index stored_bytes) {
  return 4 * stored_bytes + (Index{16} << 20);
}

/// Elements of folded constants that are in proportion to a file.
constexpr Index proportionate_folding(Index stored_bytes) {
  return 4 * stored_bytes;
}

/// Of If and While inside one another.
inline constexpr int kMaxNesting = 32;
/// Of one loop or one recurrent layer.
inline constexpr Index kMaxLoopTrips = 20'000;
/// Ops that are visited, and values that are made, while all loops are unrolled.
inline constexpr Index kMaxUnrolledSize = 400'000;
/// Folded elements that take about as much memory as one of those values, and so count as one.
inline constexpr Index kElementsPerValue = 96;

/// Elements of tensors that a few numbers in the file describe: ranges, prior boxes, tables of positions.
inline constexpr Index kMaxGeneratedElements = Index{1} << 25;
/// Weights of one layer that is stored sparsely, or not at all.
inline constexpr Index kMaxImpliedWeights = Index{1} << 27;

}  // namespace runner
