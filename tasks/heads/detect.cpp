#include <algorithm>
#include <numeric>

#include "core/base/error.h"
#include "tasks/heads/shortlist.h"

namespace runner {
namespace {

using Background = HeadSettings::Background;
using Scores = HeadSettings::Scores;

// Ultralytics' limits.
constexpr std::size_t kMostCandidates = 30000, kMostDetections = 300;
/// What an SSD's offsets are scaled by.
constexpr float kCentreVariance = 0.1F, kSizeVariance = 0.2F;

/// Turns candidates into detections, in the input's pixels. It first settles what only their values can tell.
class Decoder {
 public:
  Decoder(DetectorLayout layout, std::span<const Tensor> tensors, const Inference& inference,
          const AnswerSettings& settings)
      : layout_(std::move(layout)), tensors_(tensors), inference_(inference), settings_(settings) {
    if (head_.background == Background::Unknown) find_background();
    for_each_candidate(layout_.levels, tensors_, [&](const Candidate& each) { best_.push_back(best_class(each)); });
    settle_scores();
    settle_boxes();

    // Labels may leave out the background.
    const Index labels = std::ssize(settings.labels);
    const bool skip_background = head_.background != Background::None && labels == layout_.class_count - 1;
    if (layout_.class_count > 0 && !skip_background) require_label_count(labels, layout_.class_count);
    first_class_ = skip_background && labels > 0 && head_.background == Background::First ? 1 : 0;
  }

  const HeadSettings& head() const { return head_; }

  std::vector<Detection> decode() const {
    std::vector<Detection> found;
    auto best = best_.begin();
    for_each_candidate(layout_.levels, tensors_, [&](const Candidate& candidate) {
      const auto [index, stored] = *best++;
      const float score = score_of(candidate, stored);
      if (!(score > static_cast<float>(settings_.confidence)) || index < 0) return;
      Detection detection{index - first_class_, score, box_of(candidate)};
      if (!std::ranges::all_of(detection.box, [](float edge) { return std::isfinite(edge); })) return;
      add_extras(detection, candidate);
      found.push_back(std::move(detection));
    });
    return found;
  }

 private:
  using Boxes = HeadSettings::Boxes;

  /// A background class leads for nearly all candidates. Without one, each class's logit is negative for most.
  void find_background() {
    std::vector<double> means(layout_.class_count);
    bool are_probabilities = true;
    const Level& level = layout_.levels.front();
    for_each_candidate(std::span(&level, 1), tensors_, [&](const Candidate& candidate) {
      for (Index k = 0; k < layout_.class_count; ++k) {
        means[k] += candidate.at(level.classes, k) / static_cast<double>(level.cells * level.anchors);
        are_probabilities &= is_probability(candidate.at(level.classes, k));
      }
    });
    const auto leader = std::ranges::max_element(means);
    const bool sum_to_one = std::abs(std::accumulate(means.begin(), means.end(), 0.0) - 1) < 0.02;
    const bool leads = means.size() > 1 && (are_probabilities ? sum_to_one && *leader > 0.5 : *leader > 0);
    head_.background = Background::None;
    if (leads && leader == means.begin()) head_.background = Background::First;
    if (leads && leader == means.end() - 1) head_.background = Background::Last;
    if (head_.scores != Scores::Unknown || are_probabilities) return;
    if (leads && head_.background == Background::None) refuse("give scores=sigmoid or scores=softmax");
    head_.scores = leads ? Scores::Softmax : Scores::Sigmoid;
  }

  /// With its score as it is stored.
  Prediction best_class(const Candidate& candidate) const {
    const Level& level = *candidate.level;
    if (level.label.width > 0) {
      const float label = candidate.at(level.label);
      return {label >= 0 && label < 1e9F ? static_cast<Index>(label) : -1, candidate.at(level.classes)};
    }
    Prediction best{-1, -INFINITY};
    const Index end = level.classes.width - (head_.background == Background::Last ? 1 : 0);
    for (Index k = head_.background == Background::First ? 1 : 0; k < end; ++k) {
      if (const float score = candidate.at(level.classes, k); score > best.score) best = {k, score};
    }
    return best;
  }

  void settle_scores() {
    if (head_.scores != Scores::Unknown) return;
    // A list may be filled up with any value, and its classes then say so.
    const auto is_plain = [](const Prediction& best) { return best.index < 0 || is_probability(best.score); };
    bool are_probabilities = std::ranges::all_of(best_, is_plain);
    if (layout_.levels.front().objectness.width > 0) {
      for_each_candidate(layout_.levels, tensors_, [&](const Candidate& candidate) {
        are_probabilities &= is_probability(candidate.at(candidate.level->objectness));
      });
    }
    // A head that has decoded its boxes has finished its scores too, so these would be some other numbers.
    if (!are_probabilities && !head_.needs_grids() && layout_.class_count > 0)
      refuse("what should be scores are not between 0 and 1");
    head_.scores = are_probabilities || layout_.class_count == 0 ? Scores::Probabilities : Scores::Sigmoid;
  }

  void settle_boxes() {
    const BoxSurvey survey(layout_.levels, tensors_);
    boxes_are_logits_ =
        head_.scores != Scores::Probabilities ||
        (head_.boxes == Boxes::Anchors && !(is_probability(survey.least) && is_probability(survey.most)));
    if (head_.boxes >= Boxes::Cells && survey.most > 100) refuse("the boxes are in pixels already: give boxes=centres");
    if (head_.boxes == Boxes::Unknown && !head_.priors.empty() && survey.has_negative_size && !are_corners()) {
      head_.boxes = Boxes::Priors;  // Some exports have applied their priors already.
      if (layout_.priors_are_assumed && settings_.warn)
        settings_.warn("the model doesn't hold its priors, so boxes assume UltraFace's, which are as many");
    }
    if (head_.needs_grids()) return;

    const bool is_list = layout_.class_count == 0;
    if (head_.boxes == Boxes::Unknown) {
      const bool may_be_centres = !is_list || survey.are_fractions();
      head_.boxes = may_be_centres && !are_corners() ? Boxes::Centres : Boxes::Corners;
    }
    if (head_.boxes == Boxes::Centres && !is_list &&
        (survey.has_negative_size || (survey.are_fractions() && are_offsets())))
      refuse("the boxes are offsets from anchors or priors, so give those");
    if (head_.units != HeadSettings::Units::Unknown) return;
    const bool in_fractions = survey.are_fractions() && survey.most > 0;
    head_.units = in_fractions ? HeadSettings::Units::Fractions : HeadSettings::Units::Pixels;
    if (head_.boxes != Boxes::Centres || !in_fractions || !layout_.may_be_queries) return;

    head_.suppress = head_.suppress.value_or(false);  // Each query finds an object of its own.
    const PictureFrame& frame = inference_.framing->frame;
    if (settings_.warn && head_.suppress == false && (frame.left < 0 || frame.top < 0))
      settings_.warn(
          "these boxes are coded as DETR's, which is trained on stretched pictures, and the fit is letterbox");
  }

  /// A few candidates that nothing scores may have their corners crossed, but of centres and sizes most would seem to.
  bool are_corners() const {
    Index crossed = 0, boxes = 0;
    for_each_candidate(layout_.levels, tensors_, [&](const Candidate& candidate) {
      const auto at = [&](Index column) { return candidate.at(candidate.level->box, column); };
      boxes += at(2) != 0 || at(3) != 0 ? 1 : 0;
      crossed += at(2) < at(0) || at(3) < at(1) ? 1 : 0;
    });
    return crossed * 10 <= boxes;
  }

  /// In a YOLO's table, the first centre lies at the input's top left and the last at its bottom right, if decoded.
  bool are_offsets() const {
    const Level& level = layout_.levels.front();
    const Candidate first{tensors_, &level, 0}, last{tensors_, &level, level.cells - 1};
    const auto is_central = [&](const Candidate& candidate) {
      return std::abs(candidate.at(level.box, 0) - 0.5F) < 0.35F && std::abs(candidate.at(level.box, 1) - 0.5F) < 0.35F;
    };
    return level.objectness.width > 0 && is_central(first) && is_central(last);
  }

  float score_of(const Candidate& candidate, float stored) const {
    const Level& level = *candidate.level;
    const float objectness = level.objectness.width > 0 ? candidate.at(level.objectness) : INFINITY;
    if (head_.scores == Scores::Probabilities) return stored * std::min(objectness, 1.0F);
    if (head_.scores == Scores::Sigmoid) return sigmoid(stored) * sigmoid(objectness);
    float total = 0;
    for (Index k = 0; k < level.classes.width; ++k) total += std::exp(candidate.at(level.classes, k) - stored);
    return sigmoid(objectness) / total;
  }

  /// A distance with bins is the mean of the distribution that they are the logits of.
  float box_number(const Candidate& candidate, Index which) const {
    const Field& box = candidate.level->box;
    const Index bins = box.width / 4;
    if (bins == 1) return candidate.at(box, which);
    float largest = -INFINITY, total = 0, sum = 0;
    for (Index k = 0; k < bins; ++k) largest = std::max(largest, candidate.at(box, which * bins + k));
    for (Index k = 0; k < bins; ++k) {
      const float weight = std::exp(candidate.at(box, which * bins + k) - largest);
      total += weight;
      sum += weight * static_cast<float>(k);
    }
    return sum / total;
  }

  /// Its height or width, which is no more than the input's.
  float prior(const Candidate& candidate, int axis) const {
    const double side = head_.priors[candidate.level - layout_.levels.data()][candidate.anchor];
    return static_cast<float>(std::min<double>(side, inference_.framing->input_size[axis]));
  }

  /// From the head's own units to the input's pixels. On a grid, they are strides from the candidate's cell.
  Point locate(const Candidate& candidate, float x, float y) const {
    const Level& level = *candidate.level;
    if (!head_.needs_grids()) {
      const Pair size = head_.units == HeadSettings::Units::Fractions ? inference_.framing->input_size : Pair{1, 1};
      return {x * size[1], y * size[0]};
    }
    const bool has_prior = head_.boxes == Boxes::Priors;
    const auto centre = static_cast<float>(head_.cell_centre.value_or(has_prior ? 0.5 : 0));
    const Index row = candidate.cell / level.columns, column = candidate.cell % level.columns;
    if (has_prior) {
      x *= kCentreVariance * prior(candidate, 1) / level.stride;
      y *= kCentreVariance * prior(candidate, 0) / level.stride;
    }
    return {(column + centre + x) * level.stride, (row + centre + y) * level.stride};
  }

  Box box_of(const Candidate& candidate) const {
    const float a = box_number(candidate, 0), b = box_number(candidate, 1);
    const float c = box_number(candidate, 2), d = box_number(candidate, 3);
    const auto between = [&](float left, float top, float right, float bottom) {
      const Point from = locate(candidate, left, top), to = locate(candidate, right, bottom);
      return Box{from.x, from.y, to.x, to.y};
    };
    const auto around = [&](float x, float y, float width, float height) {
      return between(x - width / 2, y - height / 2, x + width / 2, y + height / 2);
    };
    const auto anchor = [&](Index side) {
      const Level& level = *candidate.level;
      const Index which = (&level - layout_.levels.data()) * level.anchors + candidate.anchor;
      return static_cast<float>(head_.anchors[2 * which + side]) / level.stride;
    };
    const auto squash = [&](float value) { return boxes_are_logits_ ? sigmoid(value) : value; };
    const auto square = [](float value) { return value * value; };
    switch (head_.boxes) {
      case Boxes::Centres: return around(a, b, c, d);
      case Boxes::Distances: return between(-a, -b, c, d);
      case Boxes::Priors:
        return TurnedBox{locate(candidate, a, b), std::exp(kSizeVariance * c) * prior(candidate, 1),
                         std::exp(kSizeVariance * d) * prior(candidate, 0)}
            .unturned();
      case Boxes::Cells: return around(a, b, std::exp(c), std::exp(d));
      case Boxes::Darknet: return around(squash(a), squash(b), std::exp(c) * anchor(0), std::exp(d) * anchor(1));
      case Boxes::Anchors:
        return around(2 * squash(a) - 0.5F, 2 * squash(b) - 0.5F, square(2 * squash(c)) * anchor(0),
                      square(2 * squash(d)) * anchor(1));
      default: return between(a, b, c, d);
    }
  }

  void add_extras(Detection& detection, const Candidate& candidate) const {
    const Field& extras = candidate.level->extras;
    Index column = 0;
    for (Index k = 0; k < head_.keypoints; ++k, column += head_.keypoint_width) {
      Keypoint& point = detection.keypoints.emplace_back();
      point.place = locate(candidate, candidate.at(extras, column), candidate.at(extras, column + 1));
      if (head_.keypoint_width == 3) point.score = candidate.at(extras, column + 2);
    }
    if (head_.angle) detection.angle = candidate.at(extras, column++);
    while (column < extras.width) detection.mask_coefficients.push_back(candidate.at(extras, column++));
  }

  [[noreturn]] void refuse(std::string_view cause) const { fail_to_find_boxes(inference_.signature, cause); }

  DetectorLayout layout_;
  HeadSettings& head_ = layout_.head;
  std::span<const Tensor> tensors_;
  const Inference& inference_;
  const AnswerSettings& settings_;
  std::vector<Prediction> best_;  ///< For each candidate.
  Index first_class_ = 0;         ///< The one that the first label names.
  bool boxes_are_logits_ = false;
};

/// Takes candidates best first. As in Ultralytics, a turned box hides others even if it is hidden itself.
std::vector<Detection> suppress(std::span<const Detection> candidates, float overlap) {
  std::vector<Detection> kept;
  for (std::size_t i = 0; i < std::min(candidates.size(), kMostCandidates) && kept.size() < kMostDetections; ++i) {
    const Detection& candidate = candidates[i];
    const auto hides = [&](const Detection& better) {
      if (better.index != candidate.index) return false;
      if (!candidate.angle) return intersection_over_union(better.box, candidate.box) > overlap;
      return gaussian_overlap(TurnedBox::of(better.box, *better.angle),
                              TurnedBox::of(candidate.box, *candidate.angle)) > overlap;
    };
    if (std::ranges::none_of(candidate.angle ? candidates.first(i) : std::span<const Detection>(kept), hides))
      kept.push_back(candidate);
  }
  return kept;
}

void move_to_picture(Detection& detection, const Framing& framing) {
  for (Keypoint& point : detection.keypoints) point.place = inside_picture(point.place, framing);
  if (!detection.angle) {
    const Point from = inside_picture({detection.box[0], detection.box[1]}, framing);
    const Point to = inside_picture({detection.box[2], detection.box[3]}, framing);
    detection.box = {from.x, from.y, to.x, to.y};
    return;
  }
  // Cutting a turned box at the picture's edge would leave no box.
  TurnedBox box = TurnedBox::of(detection.box, *detection.angle);
  Quad corners = box.corners();
  for (Point& corner : corners) corner = in_picture(corner, framing);
  const float cos = std::cos(box.angle), sin = std::sin(box.angle);
  const float x = corners[1].x - corners[0].x, y = corners[1].y - corners[0].y;
  const float change = std::atan2(y * cos - x * sin, x * cos + y * sin);  // From a stretch.
  box = {in_picture(box.centre, framing), std::hypot(x, y), distance(corners[1], corners[2]), box.angle + change};
  detection.box = box.unturned();
  detection.angle = box.angle;
}

}  // namespace

std::vector<Detection> detect(const Inference& inference, const HeadContext& context) {
  const Framing& framing = framing_for("detect", inference);
  const bool is_reduced = !inference.reduced.empty();
  std::vector<Tensor> outputs;
  for (std::size_t i = 0; !is_reduced && i < inference.outputs.size(); ++i)
    outputs.push_back(inference.outputs[i].tensor);
  DetectorLayout layout = *find_layout(inference.signature, outputs, context);
  if (is_reduced) follow_tail(layout, inference.reduced, context.settings.confidence);

  const AnswerSettings& settings = context.settings;
  const Decoder decoder(std::move(layout), is_reduced ? inference.reduced : outputs, inference, settings);
  if (settings.explain) settings.explain("head: " + describe_coding(decoder.head()));
  std::vector<Detection> detections = decoder.decode();
  std::ranges::stable_sort(detections, std::greater{}, &Detection::score);
  if (decoder.head().suppress != false) detections = suppress(detections, static_cast<float>(settings.overlap));
  for (Detection& detection : detections) move_to_picture(detection, framing);
  return detections;
}

}  // namespace runner
