#include "formats/common/picking.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace runner {
namespace {

/// Intersection over union. A box is two opposite corners.
float overlap(std::span<const float> a, std::span<const float> b) {
  float shared = 1, area_a = 1, area_b = 1;
  for (const int axis : {0, 1}) {
    const auto [low_a, high_a] = std::minmax(a[axis], a[axis + 2]);
    const auto [low_b, high_b] = std::minmax(b[axis], b[axis + 2]);
    shared *= std::max(std::min(high_a, high_b) - std::max(low_a, low_b), 0.0F);
    area_a *= high_a - low_a;
    area_b *= high_b - low_b;
  }
  return area_a > 0 && area_b > 0 ? shared / (area_a + area_b - shared) : 0;
}

}  // namespace

void sort_best_first(std::vector<Candidate>& candidates) {
  std::ranges::stable_sort(candidates, std::greater(), &Candidate::score);
}

std::vector<Candidate> suppress(std::span<const float> boxes, const std::function<float(Index)>& score, Index label,
                                const Suppression& rule) {
  std::vector<Candidate> candidates, kept;
  for (Index box = 0; box < std::ssize(boxes) / 4; ++box) {
    if (score(box) > rule.lowest_score) candidates.push_back({box, label, score(box)});
  }
  sort_best_first(candidates);
  for (const Candidate& candidate : candidates) {
    if (std::ssize(kept) >= rule.keep) break;
    const auto hides = [&](const Candidate& better) {
      return overlap(boxes.subspan(4 * candidate.box, 4), boxes.subspan(4 * better.box, 4)) > rule.overlap_limit;
    };
    if (std::ranges::none_of(kept, hides)) kept.push_back(candidate);
  }
  return kept;
}

Tensor suppress_each_class(const Tensor& boxes, const Tensor& scores, const Suppression& rule) {
  const Index classes = scores.shape()[1], count = scores.shape()[2];
  std::vector<std::int32_t> rows;
  for (Index list = 0; list * count < scores.size(); ++list) {
    const Index batch = list / classes;
    const auto score = [&](Index box) { return scores.floats()[list * count + box]; };
    for (const Candidate& kept :
         suppress(boxes.floats().subspan(batch * count * 4, count * 4), score, list % classes, rule)) {
      for (const Index number : {batch, kept.label, kept.box}) rows.push_back(static_cast<std::int32_t>(number));
    }
  }
  return Tensor::of_ints({std::ssize(rows) / 3, 3}, rows);
}

Tensor nonzero_coordinates(const Tensor& flags, bool padded) {
  const Index rank = std::ssize(flags.shape());
  Tensor coordinates({DType::Int32, {flags.size() - (padded ? 0 : std::ranges::count(flags.ints(), 0)), rank}});
  const Strides strides = row_major_strides(flags.shape());
  for (Index i = 0, next = 0; i < flags.size(); ++i) {
    for (int axis = 0; axis < rank && flags.ints()[i] != 0; ++axis) {
      coordinates.ints()[next++] = static_cast<std::int32_t>(i / strides[axis] % flags.shape()[axis]);
    }
  }
  return coordinates;
}

std::vector<Tensor> distinct_rows(const Tensor& x, bool sorted) {
  const Index count = x.size() == 0 ? 0 : x.shape()[0], width = x.size() / std::max<Index>(count, 1);
  const auto precedes = [&](Index a, Index b) {
    for (Index i = 0; i < width; ++i) {
      const double left = x.number(a * width + i), right = x.number(b * width + i);
      if (std::isnan(left) != std::isnan(right)) return std::isnan(right);  // NaN sorts last.
      if (left < right || right < left) return left < right;
    }
    return false;
  };
  std::vector<std::int32_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, precedes);

  std::vector<std::span<const std::int32_t>> equals;
  for (auto first = order.begin(); first != order.end(); first += std::ssize(equals.back())) {
    equals.emplace_back(first, std::find_if(first, order.end(), [&](Index row) { return precedes(*first, row); }));
  }
  if (!sorted) std::ranges::sort(equals, {}, [](const auto& rows) { return rows.front(); });
  const Tensor firsts({DType::Int32, {std::ssize(equals)}}), counts(firsts.type()), places({DType::Int32, {count}});
  for (std::int32_t place = 0; place < firsts.size(); ++place) {
    firsts.ints()[place] = equals[place].front();
    counts.ints()[place] = static_cast<std::int32_t>(equals[place].size());
    for (const std::int32_t row : equals[place]) places.ints()[row] = place;
  }
  return {firsts, places, counts};
}

}  // namespace runner
