#include <algorithm>
#include <cmath>

#include "core/builder/idioms.h"
#include "core/builder/term.h"
#include "tasks/heads/planes.h"

namespace runner {
namespace {

/// Sets each pixel of `mask` inside `box` to what `choose(y, x, its class so far)` gives.
template <typename Choose>
void paint(Mask& mask, const Projection& projection, const Box& box, Choose choose) {
  for (Index y = std::lround(box[1]); y < std::lround(box[3]); ++y) {
    for (Index x = std::lround(box[0]); x < std::lround(box[2]); ++x) {
      std::int32_t& pixel = mask.classes[y * mask.width + x];
      if (projection.rows[y] && projection.columns[x])
        pixel = choose(*projection.rows[y], *projection.columns[x], pixel);
    }
  }
}

Mask empty_mask(const Framing& framing) {
  return {framing.width(), framing.height(), std::vector(Index{framing.width()} * framing.height(), Mask::kNone)};
}

bool holds_class_numbers(const Tensor& tensor) {
  if (is_integer(tensor.dtype())) return true;
  const auto is_class = [](float value) { return value >= 0 && value < 65536 && value == std::floor(value); };
  return std::ranges::all_of(tensor.floats(), is_class) && std::ranges::max(tensor.floats()) > 1;
}

std::vector<std::int32_t> best_channels(const Planes& planes) {
  std::vector<std::int32_t> best(planes.height() * planes.width());
  for (std::int32_t channel = 1; channel < planes.channels(); ++channel) {
    for (Index y = 0; y < planes.height(); ++y) {
      for (Index x = 0; x < planes.width(); ++x) {
        std::int32_t& leader = best[y * planes.width() + x];
        if (planes.at(channel, y, x) > planes.at(leader, y, x)) leader = channel;
      }
    }
  }
  return best;
}

/// The three best classes of each cell, from a tail. One number holds them all, and two their scores less the best.
class Podiums {
 public:
  static constexpr int kPlaces = 3, kClassBits = 10;

  Podiums(std::span<const Tensor> reduced, Index width)
      : classes_(reduced[0].ints()), behind_{reduced[1].floats(), reduced[2].floats()}, width_(width) {}

  /// The class with the best interpolated score.
  std::int32_t winner(const Between& y, const Between& x) const {
    const std::array corners{cell(y.low, x.low), cell(y.low, x.high), cell(y.high, x.low), cell(y.high, x.high)};
    std::int32_t leader = class_at(corners[0], 0);
    if (std::ranges::all_of(corners, [&](Index corner) { return class_at(corner, 0) == leader; })) return leader;
    float highest = -INFINITY;
    for (const Index corner : corners) {
      for (int place = 0; place < kPlaces; ++place) {
        const std::int32_t rival = class_at(corner, place);
        const float score =
            interpolate(y, x, [&](Index row, Index column) { return score_at(cell(row, column), rival); });
        if (score > highest || (score == highest && rival < leader))
          std::tie(highest, leader) = std::pair(score, rival);
      }
    }
    return leader;
  }

 private:
  Index cell(Index row, Index column) const { return row * width_ + column; }
  std::int32_t class_at(Index cell, int place) const {
    return (classes_[cell] >> (kClassBits * place)) & ((1 << kClassBits) - 1);
  }
  /// A class that is not among the three is taken to be level with the last.
  float score_at(Index cell, std::int32_t index) const {
    return index == class_at(cell, 0) ? 0 : behind_[index == class_at(cell, 1) ? 0 : 1][cell];
  }

  std::span<const std::int32_t> classes_;
  std::array<std::span<const float>, kPlaces - 1> behind_;
  Index width_;
};

}  // namespace

Mask segment(const Inference& inference) {
  const Framing& framing = framing_for("segment", inference);
  const auto planes = Planes::of(inference);
  if (!planes || planes->height() < 2 || planes->width() < 2)
    fail_to_interpret(inference.signature, "a map of scores or classes");
  Mask mask = empty_mask(framing);
  const Projection projection(framing, planes->height(), planes->width());
  const Box whole{0, 0, static_cast<float>(mask.width), static_cast<float>(mask.height)};

  if (planes->channels() == 1) {
    const bool has_classes = holds_class_numbers(inference.outputs.front().tensor);
    const Coverage coverage = coverage_of(*planes);
    const float half = coverage == Coverage::Logits ? 0 : coverage == Coverage::Levels ? 127.5F : 0.5F;
    paint(mask, projection, whole, [&](const Between& y, const Between& x, std::int32_t) -> std::int32_t {
      if (!has_classes) return sample(*planes, 0, y, x) > half ? 1 : 0;
      const float nearest = planes->at(0, y.weight < 0.5F ? y.low : y.high, x.weight < 0.5F ? x.low : x.high);
      return static_cast<std::int32_t>(std::clamp(nearest, -1.0F, 65535.0F));
    });
    return mask;
  }
  if (!inference.reduced.empty()) {
    const Podiums podiums(inference.reduced, planes->width());
    paint(mask, projection, whole,
          [&](const Between& y, const Between& x, std::int32_t) { return podiums.winner(y, x); });
    return mask;
  }
  const std::vector<std::int32_t> best = best_channels(*planes);
  paint(mask, projection, whole, [&](const Between& y, const Between& x, std::int32_t) {
    const auto best_at = [&](Index row, Index column) { return best[row * planes->width() + column]; };
    std::int32_t leader = best_at(y.low, x.low);
    // A class that leads at all four corners leads between them, so only borders need interpolating.
    if (leader == best_at(y.low, x.high) && leader == best_at(y.high, x.low) && leader == best_at(y.high, x.high))
      return leader;
    float highest = -INFINITY;
    for (std::int32_t channel = 0; channel < planes->channels(); ++channel) {
      const float score = sample(*planes, channel, y, x);
      if (score > highest) std::tie(highest, leader) = std::pair(score, channel);
    }
    return leader;
  });
  return mask;
}

std::vector<ValueId> add_mask_tail(GraphBuilder& builder, std::span<const ValueId> outputs,
                                   const Signature& signature) {
  const std::optional<Planes> planes = Planes::of(signature);
  if (!planes || planes->holds_integers()) return {};
  const Index classes = planes->channels(), cells = planes->height() * planes->width();
  // A coarse map is small, and in its wide cells more than three classes may meet.
  const Pair input = *signature.input_size();
  if (4 * cells < input[0] * input[1] || classes * cells < kLeastNumbersForTail) return {};
  if (classes < 2 * Podiums::kPlaces || classes > 1 << Podiums::kClassBits) return {};

  const Term all_classes{builder, positions_along(builder, classes, 1, 3)};
  ValueId scores = planes->view(builder, outputs.front());
  const Term best{builder, builder.reduce(scores, Reduce::Kind::Max, {1})};
  ValueId leader = builder.arg_reduce(scores, 1, true);
  std::vector<ValueId> results{leader};
  for (int place = 1; place < Podiums::kPlaces; ++place) {
    const Term is_placed = all_classes.apply(ScalarOp::Equal, Term{builder, leader});
    scores = is_placed.select(best.number(-INFINITY), {builder, scores}).value;
    leader = builder.arg_reduce(scores, 1, true);
    results[0] = (Term{builder, leader} * (1 << (Podiums::kClassBits * place)) + Term{builder, results[0]}).value;
    results.push_back((Term{builder, builder.take_along(scores, leader, 1)} - best).value);
  }
  return results;
}

std::optional<std::size_t> find_prototypes(const Signature& signature) {
  if (signature.outputs.size() != 2) return std::nullopt;
  const std::size_t which = signature.outputs[0].type.shape.size() == 4 ? 0 : 1;
  const Shape& prototypes = signature.outputs[which].type.shape;
  const Shape& head = signature.outputs[1 - which].type.shape;
  const bool suit = head.size() == 3 && prototypes.size() == 4 && prototypes[0] == 1 && element_count(prototypes) > 0 &&
                    std::max(head[1], head[2]) > 4 + prototypes[1];
  return suit ? std::optional(which) : std::nullopt;
}

Mask segment_instances(const Inference& inference, std::span<const Detection> detections) {
  const Framing& framing = framing_for("segment", inference);
  const Tensor& prototypes = inference.outputs[*find_prototypes(inference.signature)].tensor;
  const Index count = prototypes.shape()[1], height = prototypes.shape()[2], width = prototypes.shape()[3];
  const Tensor logits({DType::Float32, {height, width}});
  const Planes planes = *Planes::of(logits, AxisOrder::Nchw, {height, width});
  const Projection projection(framing, height, width);
  Mask mask = empty_mask(framing);
  mask.zero_is_background = false;
  for (const Detection& detection : detections) {
    if (detection.angle || std::ssize(detection.mask_coefficients) != count)
      fail_to_interpret(inference.signature, "upright boxes, each with a coefficient for every mask prototype");
    std::ranges::fill(logits.floats(), 0);
    for (Index k = 0; k < count; ++k) {
      const float coefficient = detection.mask_coefficients.at(k);
      for (Index i = 0; i < logits.size(); ++i)
        logits.floats()[i] += coefficient * prototypes.floats()[k * logits.size() + i];
    }
    paint(mask, projection, detection.box, [&](const Between& y, const Between& x, std::int32_t earlier) {
      return earlier == Mask::kNone && sample(planes, 0, y, x) > 0 ? static_cast<std::int32_t>(detection.index)
                                                                   : earlier;
    });
  }
  return mask;
}

}  // namespace runner
