#pragma once

#include <functional>

#include "core/graph/tensor.h"

// What the host picks from a run's values, where their number depends on the data.
namespace runner {

struct Candidate {
  Index box = 0, label = 0;
  float score = 0;
};

struct Suppression {
  Index keep = 0;
  float overlap_limit = 0, lowest_score = 0;  ///< Both are strict.
};

void sort_best_first(std::vector<Candidate>& candidates);
/// Greedy non-maximum suppression within one class. A box is two opposite corners.
std::vector<Candidate> suppress(std::span<const float> boxes, const std::function<float(Index)>& score, Index label,
                                const Suppression& rule);
/// (boxes [B, n, 4], scores [B, C, n]) gives a row of batch, class and box for each box that is kept.
Tensor suppress_each_class(const Tensor& boxes, const Tensor& scores, const Suppression& rule);

/// A row of coordinates for each integer that isn't 0. If `padded`, rows of zeros make up for the others.
Tensor nonzero_coordinates(const Tensor& flags, bool padded);
/// Gives three vectors: where each distinct row first occurs, each row's place among those, and their counts.
/// Unless `sorted`, they are in the order in which they occur.
std::vector<Tensor> distinct_rows(const Tensor& x, bool sorted);

}  // namespace runner
