// Boxes are decoded on the device. Choosing among them is a host step.
#include <algorithm>
#include <cmath>
#include <limits>

#include "core/builder/idioms.h"
#include "core/builder/term.h"
#include "core/model/limits.h"
#include "formats/common/picking.h"
#include "formats/mnn/layouts.h"
#include "formats/mnn/operators.h"

namespace runner::from_mnn {
namespace {

/// The best boxes of classes [first, end), where `scores` has a row of `end` for each box.
std::vector<Candidate> suppress_classes(const Tensor& boxes, const Tensor& scores, Index first, const Suppression& rule,
                                        Index keep) {
  const Index end = scores.shape()[1];
  std::vector<Candidate> found;
  for (Index label = first; label < end; ++label) {
    const auto kept =
        suppress(boxes.floats(), [&](Index box) { return scores.floats()[box * end + label]; }, label, rule);
    found.insert(found.end(), kept.begin(), kept.end());
  }
  sort_best_first(found);
  found.resize(std::clamp<Index>(keep, 0, std::ssize(found)));
  return found;
}

/// TensorFlow's form gives box numbers. ONNX's has scores [B, C, n], and gives rows of batch, class and box.
void non_max_suppression(Layer& layer) {
  const bool onnx = layer.rank(1) == 3;
  const Shape shape = onnx ? layer.shape(1) : Shape{1, 1, element_count(layer.shape(1))};
  const ValueId boxes = layer.graph.reshape(layer.float_input(0), {shape[0], shape[2], 4});
  const auto optional = [&](int input, double otherwise) {
    return layer.has_input(input) ? layer.input_number(input) : otherwise;
  };
  const Suppression rule{truncated(optional(2, 0)), static_cast<float>(optional(3, 0)),
                         static_cast<float>(optional(4, -std::numeric_limits<double>::infinity()))};

  const auto choose = [rule](std::span<const Tensor> values) {
    return std::vector{suppress_each_class(values[0], values[1], rule)};
  };
  const ValueId rows = layer.on_host({boxes, layer.graph.reshape(layer.float_input(1), shape)}, choose).front();
  layer.emit(onnx ? rows : element_at(layer.graph, rows, 1, 2));
}

/// The width and height of each box that a cell has.
std::vector<std::array<float, 2>> prior_sizes(const mnn::PriorBox& parameters) {
  constexpr int kMaxListed = 256;
  require(size_of(parameters.ratios()) <= kMaxListed && size_of(parameters.min_sizes()) <= kMaxListed,
          "it has more than {} sizes or ratios", kMaxListed);
  std::vector<float> ratios = {1};
  for (const float ratio : each(parameters.ratios())) {
    if (std::ranges::any_of(ratios, [&](float known) { return std::abs(known - ratio) < 1e-6F; })) continue;
    ratios.push_back(ratio);
    if (parameters.flip()) ratios.push_back(1 / ratio);
  }
  std::vector<std::array<float, 2>> sizes;
  for (int index = 0; index < size_of(parameters.min_sizes()); ++index) {
    const float side = parameters.min_sizes()->Get(index);
    sizes.push_back({side, side});
    if (size_of(parameters.max_sizes()) > 0) {
      const float larger = std::sqrt(side * item(parameters.max_sizes(), index, "its list of largest sizes"));
      sizes.push_back({larger, larger});
    }
    for (const float ratio : std::span(ratios).subspan(1))
      sizes.push_back({side * std::sqrt(ratio), side / std::sqrt(ratio)});
  }
  return sizes;
}

void prior_box(Layer& layer) {
  const auto& parameters = layer.parameters<mnn::PriorBox>();
  const auto size_of_image = [&](int input) {
    const Shape shape = layer.graph.shape(image_input(layer, input));
    return Pair{shape[3], shape[2]};
  };
  // These pairs are horizontal, then vertical.
  const Pair cells = size_of_image(0), steps{parameters.step_x(), parameters.step_y()};
  Pair image{parameters.image_width(), parameters.image_height()};
  for (const int axis : {0, 1}) {
    if (image[axis] <= 0) image[axis] = size_of_image(1)[axis];
  }
  const auto sizes = prior_sizes(parameters);
  const Index count = element_count({cells[0], cells[1], std::ssize(sizes), 4});

  const auto element = [&](Index i) -> double {
    if (i >= count)
      return item(parameters.variances(), size_of(parameters.variances()) == 1 ? 0 : i % 4, "its list of variances");
    const Index axis = i % 2, prior = i / 4 % std::ssize(sizes), cell = i / 4 / std::ssize(sizes);
    const auto extent = static_cast<double>(image[axis]);
    const double step = steps[axis] > 0 ? static_cast<double>(steps[axis]) : extent / static_cast<double>(cells[axis]);
    const Index place = axis == 0 ? cell % cells[0] : cell / cells[0];
    const double corner =
        ((static_cast<double>(place) + parameters.offset()) * step + (i % 4 < 2 ? -0.5 : 0.5) * sizes[prior][axis]) /
        extent;
    return parameters.clip() ? std::clamp(corner, 0.0, 1.0) : corner;
  };
  layer.emit(generate(layer.graph, {DType::Float32, {1, 2, count, 1}}, element), Layout::Packed);
}

/// The first or the last two of each box's four numbers.
Term half_of(const Term& boxes, Index half) {
  return {boxes.graph, boxes.graph.slice(boxes.value, 1, 2 * half, 2)};
}

/// Moves and scales anchors by offsets, and gives corners.
ValueId decode_boxes(const Term& offsets, const Term& centres, const Term& sizes) {
  const Term middle = half_of(offsets, 0) * sizes + centres,
             reach = half_of(offsets, 1).apply(ScalarOp::Exp) * sizes * 0.5;
  return offsets.graph.concat({(middle - reach).value, (middle + reach).value}, 1);
}

/// Caffe's SSD head, for the first image. RefineDet adds a first stage's objectness and offsets as inputs 3 and 4.
void detection_output(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  const auto& parameters = layer.parameters<mnn::DetectionOutput>();
  const ValueId priors = reshape(graph, layer.float_input(2), {2, -1, 4});
  const Index count = graph.shape(priors)[1];
  const auto per_box = [&](int input, Index width) {
    const ValueId images = reshape(graph, layer.float_input(input), {-1, count, width});
    if (graph.shape(images)[0] != 1) fail(Fault::Unsupported, "a batch of {} is not supported", graph.shape(images)[0]);
    return Term{graph, element_at(graph, images, 0, 0)};
  };
  const auto refine = [&](const Term& corners, int input) {
    const Term low = half_of(corners, 0), high = half_of(corners, 1);
    const Term offsets = per_box(input, 4) * Term{graph, element_at(graph, priors, 0, 1)}, centres = (low + high) * 0.5;
    return decode_boxes(offsets, centres, high - low);
  };

  ValueId boxes = element_at(graph, priors, 0, 0), scores = per_box(1, parameters.classes()).value;
  if (layer.has_input(4)) {
    boxes = refine({graph, boxes}, 4);
    const Term objectness{graph, graph.slice(per_box(3, 2).value, 1, 1, 1)};
    scores = objectness.apply(ScalarOp::Less, parameters.lowest_objectness())
                 .select(objectness.number(0), {graph, scores})
                 .value;
  }
  const Suppression rule{parameters.keep() < 0 ? kMaxElements : parameters.keep(), parameters.overlap_limit(),
                         parameters.lowest_score()};
  const auto choose = [rule](std::span<const Tensor> values) {
    std::vector<float> rows;
    for (const Candidate& candidate : suppress_classes(values[0], values[1], 1, rule, rule.keep)) {
      const auto box = values[0].floats().subspan(4 * candidate.box, 4);
      rows.insert(rows.end(), {static_cast<float>(candidate.label), candidate.score, box[0], box[1], box[2], box[3]});
    }
    return std::vector{Tensor::of_floats({1, 1, std::ssize(rows) / 6, 6}, rows)};
  };
  layer.emit(layer.on_host({refine({graph, boxes}, 0), scores}, choose).front(), Layout::Packed);
}

/// Suppresses by each box's best score, then lists the best classes of the boxes that are left.
std::vector<Candidate> suppress_across_classes(const Tensor& boxes, const Tensor& scores, const Suppression& rule,
                                               Index per_box) {
  const Index classes = scores.shape()[1];
  const auto row = [&](Index box) { return scores.floats().subspan(box * classes, classes); };
  std::vector<Candidate> found;
  for (const Candidate& kept :
       suppress(boxes.floats(), [&](Index box) { return std::ranges::max(row(box)); }, 0, rule)) {
    std::vector<Candidate> labels;
    for (Index label = 0; label < classes; ++label) {
      if (!std::isnan(row(kept.box)[label])) labels.push_back({kept.box, label, row(kept.box)[label]});
    }
    sort_best_first(labels);
    found.insert(found.end(), labels.begin(), labels.begin() + std::min(per_box, std::ssize(labels)));
  }
  return found;
}

/// TFLite's SSD head. Its outputs have a fixed size, and are zero past the count.
void detection_post_process(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  const auto& parameters = layer.parameters<mnn::DetectionPostProcess>();
  const Term anchors{graph, reshape(graph, layer.float_input(2), {-1, 4})};
  const Index count = graph.shape(anchors.value)[0], classes = parameters.classes();
  const Index slots = element_count({parameters.keep(), parameters.classes_per_box()});
  require(count > 0, "it has no anchors");
  require(classes > 0 && slots <= kMaxGeneratedElements / 4, "it can't keep {} boxes of {} classes", slots, classes);
  if (extent_between(layer.shape(0), 0, 1) != 1)
    fail(Fault::Unsupported, "a batch of {} is not supported", layer.shape(0)[0]);

  const Term offsets{graph, graph.slice(reshape(graph, layer.float_input(0), {count, -1}), 1, 0, 4)};
  const Term scaled = offsets / Term{graph, layer.floats(parameters.divisors(), {4})}, centres = half_of(anchors, 0);
  const ValueId boxes = decode_boxes(scaled, centres, half_of(anchors, 1));
  const ValueId with_background = reshape(graph, layer.float_input(1), {count, -1});
  const ValueId scores = graph.slice(with_background, 1, graph.shape(with_background)[1] - classes, classes);

  const bool per_class = parameters.per_class();
  const Index keep = std::min<Index>(parameters.keep(), slots), classes_per_box = parameters.classes_per_box();
  const Suppression rule{per_class ? parameters.keep_per_class() : parameters.keep(), parameters.overlap_limit(),
                         parameters.lowest_score()};
  const auto choose = [=](std::span<const Tensor> values) {
    const auto found = per_class ? suppress_classes(values[0], values[1], 0, rule, keep)
                                 : suppress_across_classes(values[0], values[1], rule, classes_per_box);
    const Tensor corners({DType::Float32, {1, slots, 4}}), labels({DType::Float32, {1, slots}}), best(labels.type());
    for (Index slot = 0; slot < std::ssize(found); ++slot) {
      std::ranges::copy(values[0].floats().subspan(4 * found[slot].box, 4), &corners.floats()[4 * slot]);
      labels.floats()[slot] = static_cast<float>(found[slot].label);
      best.floats()[slot] = found[slot].score;
    }
    return std::vector{corners, labels, best, Tensor::of_floats({1}, std::vector{static_cast<float>(found.size())})};
  };
  for (const ValueId output : layer.on_host({boxes, scores}, choose)) layer.emit(output);
}

constexpr Operator kDetectionOps[] = {
    {OpType::PriorBox, prior_box},
    {OpType::DetectionOutput, detection_output,
     "A host step, for one image. Centre-size boxes, with class 0 as background."},
    {OpType::DetectionPostProcess, detection_post_process,
     "A host step, for one image. Fast and per-class suppression."},
    {OpType::NonMaxSuppressionV2, non_max_suppression, "A host step. The output has only the kept boxes."},
    {OpType::NonMaxSuppression, non_max_suppression, "As NonMaxSuppressionV2."},
};

}  // namespace

Family detection_family() {
  return {"Detection", kDetectionOps};
}

}  // namespace runner::from_mnn
