#include <algorithm>
#include <cmath>

#include "core/base/arithmetic.h"
#include "core/base/error.h"
#include "tasks/heads/answer.h"

namespace runner {
namespace {

// Ultralytics' limits.
constexpr std::size_t kMostCandidates = 30000, kMostDetections = 300;

using Box = std::array<float, 4>;

Box from_centre(float x, float y, float width, float height) {
  return {x - width / 2, y - height / 2, x + width / 2, y + height / 2};
}

float area(const Box& box) {
  return std::max(0.0F, box[2] - box[0]) * std::max(0.0F, box[3] - box[1]);
}

float intersection_over_union(const Box& a, const Box& b) {
  const float shared = area({std::max(a[0], b[0]), std::max(a[1], b[1]), std::min(a[2], b[2]), std::min(a[3], b[3])});
  return shared / (area(a) + area(b) - shared);
}

/// Takes candidates best first.
std::vector<Detection> suppress(std::span<const Detection> candidates, float overlap) {
  std::vector<Detection> kept;
  for (const Detection& candidate : candidates.first(std::min(candidates.size(), kMostCandidates))) {
    const auto hides = [&](const Detection& better) {
      return better.index == candidate.index && intersection_over_union(better.box, candidate.box) > overlap;
    };
    if (kept.size() < kMostDetections && std::ranges::none_of(kept, hides)) kept.push_back(candidate);
  }
  return kept;
}

/// A table of candidates, stored either way round.
struct Table {
  std::span<const float> values;
  Index rows = 0, columns = 0;
  bool transposed = false;

  float at(Index row, Index column) const { return values[transposed ? column * rows + row : row * columns + column]; }
  /// Of the columns from `first` to before `end`, counted from `first`.
  Prediction best(Index row, Index first, Index end) const {
    Prediction leader{0, at(row, first)};
    for (Index column = first + 1; column < end; ++column) {
      if (at(row, column) > leader.score) leader = {column - first, at(row, column)};
    }
    return leader;
  }
};

/// Reads the heads that we know into candidates, in the input's pixels.
class HeadReader {
 public:
  HeadReader(const Inference& inference, const DetectionSettings& settings, Pair input_size)
      : inference_(inference), settings_(settings), height_(input_size[0]), width_(input_size[1]) {}

  std::vector<Detection> read() {
    const auto is_float = [](const NamedTensor& output) { return output.tensor.dtype() == DType::Float32; };
    if (!std::ranges::all_of(inference_.outputs, is_float)) give_up();
    const Tensor& head = inference_.outputs.front().tensor;
    const Shape& shape = head.shape();
    if (shape.size() == 4 && shape[0] == 1 && shape[1] == 1 && shape[3] == 6) {
      read_detection_output({head.floats(), shape[2], 6});
    } else if (shape.size() == 3 && shape[0] == 1) {
      read_yolo(head);
    } else {
      read_yolov5_grids();
    }
    return std::move(found_);
  }
  bool already_suppressed() const { return already_suppressed_; }

 private:
  [[noreturn]] void give_up() const { fail_to_interpret(inference_, "a YOLOv5, v8 or 11 head, or a DetectionOutput"); }

  void add(Prediction prediction, const Box& box, std::vector<float> mask_coefficients = {}) {
    const bool finite = std::ranges::all_of(box, [](float edge) { return std::isfinite(edge); });
    if (prediction.score > settings_.confidence && finite) {
      found_.push_back({prediction.index, prediction.score, box, std::move(mask_coefficients)});
    }
  }

  void add_listed(float label, float score, const Box& box, std::vector<float> coefficients = {}) {
    if (label >= 0 && label < 1e9F) add({static_cast<Index>(label), score}, box, std::move(coefficients));
    already_suppressed_ = true;
  }

  /// Class, score, then corners as fractions of the input.
  void read_detection_output(const Table& table) {
    for (Index i = 0; i < table.rows; ++i) {
      add_listed(
          table.at(i, 0), table.at(i, 1),
          {table.at(i, 2) * width_, table.at(i, 3) * height_, table.at(i, 4) * width_, table.at(i, 5) * height_});
    }
  }

  /// Whether a head has this many candidates if it has `anchors` for each cell of two or more grids.
  bool fills_grids(Index candidates, Index anchors) const {
    for (Index finest = 4; finest <= 16; finest *= 2) {
      Index cells = 0;
      for (Index stride = finest; stride <= 128; stride *= 2) {
        cells += divide_up(height_, stride) * divide_up(width_, stride);
        if (stride > finest && cells * anchors == candidates) return true;
      }
    }
    return false;
  }

  /// A head with suppression built in lists corners, score and class.
  bool read_listed_yolo(const Table& table) {
    if (table.columns != 6 + coefficients_ || fills_grids(table.rows, 3) || fills_grids(table.rows, 1)) return false;
    for (Index i = 0; i < table.rows; ++i) {
      if (table.at(i, 5) != std::floor(table.at(i, 5))) return false;
    }
    for (Index i = 0; i < table.rows; ++i) {
      add_listed(table.at(i, 5), table.at(i, 4), {table.at(i, 0), table.at(i, 1), table.at(i, 2), table.at(i, 3)},
                 mask_coefficients(table, i));
    }
    return true;
  }

  std::vector<float> mask_coefficients(const Table& table, Index row) const {
    std::vector<float> values(coefficients_);
    for (Index k = 0; k < coefficients_; ++k) values[k] = table.at(row, table.columns - coefficients_ + k);
    return values;
  }

  /// v5 has a row for each candidate: centre, size, objectness, classes. v8 and 11 have a column, without objectness.
  /// The number of candidates tells them apart, and failing that, the number of labels or the longer side.
  void read_yolo(const Tensor& head) {
    const Index first = head.shape()[1], second = head.shape()[2];
    if (read_listed_yolo({head.floats(), first, second})) return;
    const auto has_columns = [&](Index columns, Index before_classes) {
      return settings_.class_count > 0 && columns == before_classes + settings_.class_count + coefficients_;
    };
    const bool by_rows = fills_grids(first, 3) || fills_grids(first, 1) || has_columns(second, 5);
    const bool by_columns = fills_grids(second, 1) || has_columns(first, 4);
    const bool transposed = by_rows == by_columns ? first < second : by_columns;
    const Table table{head.floats(), transposed ? second : first, transposed ? first : second, transposed};
    const bool has_objectness =
        settings_.class_count > 0 ? has_columns(table.columns, 5) : !transposed && !fills_grids(first, 1);
    const Index first_class = has_objectness ? 5 : 4, end_class = table.columns - coefficients_;
    if (end_class <= first_class) give_up();
    require_label_count(settings_.class_count, end_class - first_class);
    for (Index i = 0; i < table.rows; ++i) {
      const float objectness = has_objectness ? table.at(i, 4) : 1;
      if (objectness <= settings_.confidence) continue;
      Prediction best = table.best(i, first_class, end_class);
      if (best.score > 1.01F) give_up();  // These are not probabilities, so this is some other head.
      best.score *= objectness;
      if (best.score <= settings_.confidence) continue;
      add(best, from_centre(table.at(i, 0), table.at(i, 1), table.at(i, 2), table.at(i, 3)),
          mask_coefficients(table, i));
    }
  }

  /// YOLOv5 exported without its last step: logits of 1 x 3 x H x W x (5 + classes), for strides 8, 16 and 32.
  void read_yolov5_grids() {
    constexpr std::array<std::array<float, 6>, 3> kAnchors{
        {{10, 13, 16, 30, 33, 23}, {30, 61, 62, 45, 59, 119}, {116, 90, 156, 198, 373, 326}}};
    if (inference_.outputs.size() != kAnchors.size()) give_up();
    const auto sigmoid = [](float x) { return 1 / (1 + std::exp(-x)); };
    for (const auto& [name, tensor] : inference_.outputs) {
      const Shape& shape = tensor.shape();
      if (shape.size() != 5 || shape[0] != 1 || shape[1] != 3 || shape[4] < 6 || tensor.size() == 0) give_up();
      const Index rows = shape[2], columns = shape[3], stride = height_ / rows;
      if (stride != 8 && stride != 16 && stride != 32) give_up();
      require_label_count(settings_.class_count, shape[4] - 5);
      const Table table{tensor.floats(), 3 * rows * columns, shape[4]};
      const bool logits = std::ranges::min(tensor.floats()) < 0;  // Some exports end just after the sigmoid.
      const auto value = [&](float stored) { return logits ? sigmoid(stored) : stored; };
      for (Index i = 0; i < table.rows; ++i) {
        const float objectness = value(table.at(i, 4));
        if (objectness <= settings_.confidence) continue;
        const Prediction best = table.best(i, 5, table.columns);
        const Index anchor = i / (rows * columns), y = i / columns % rows, x = i % columns;
        const auto centre = [&](int axis, Index cell) { return (2 * value(table.at(i, axis)) - 0.5F + cell) * stride; };
        const auto size = [&](int axis) {
          return std::pow(2 * value(table.at(i, 2 + axis)), 2.0F) * kAnchors[stride / 16][2 * anchor + axis];
        };
        add({best.index, value(best.score) * objectness}, from_centre(centre(0, x), centre(1, y), size(0), size(1)));
      }
    }
    if (settings_.warn) settings_.warn("the model doesn't hold its anchors, so box sizes assume YOLOv5's defaults");
  }

  const Inference& inference_;
  DetectionSettings settings_;
  Index height_, width_;
  Index coefficients_ = has_instance_masks(inference_) ? inference_.outputs[1].tensor.shape()[1] : 0;  ///< For masks.
  std::vector<Detection> found_;
  bool already_suppressed_ = false;
};

}  // namespace

std::vector<Detection> detect(const Inference& inference, const DetectionSettings& settings) {
  const Framing& framing = framing_for("detect", inference);
  HeadReader reader(inference, settings, framing.input_size);
  std::vector<Detection> detections = reader.read();
  std::ranges::stable_sort(detections, std::greater{}, &Detection::score);
  if (!reader.already_suppressed()) detections = suppress(detections, settings.overlap);
  for (Detection& detection : detections) {
    Box& box = detection.box;
    for (const int x : {0, 2})
      box[x] = static_cast<float>(std::clamp<double>(framing.picture_x(box[x]), 0, framing.width()));
    for (const int y : {1, 3})
      box[y] = static_cast<float>(std::clamp<double>(framing.picture_y(box[y]), 0, framing.height()));
  }
  return detections;
}

}  // namespace runner
