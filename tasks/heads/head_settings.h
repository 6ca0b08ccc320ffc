#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/base/fault.h"

namespace runner {

/// How to read a model's outputs, as a caller, a sidecar or a preset says it: {"strides", "8,16,32"}.
using HeadNotes = std::map<std::string, std::string>;

/// The same as values. What is unknown is inferred from the outputs. docs/vision.md explains each.
struct HeadSettings {
  enum class Boxes : std::uint8_t { Unknown, Corners, Centres, Distances, Priors, Cells, Anchors, Darknet };
  enum class Units : std::uint8_t { Unknown, Pixels, Fractions };
  enum class Scores : std::uint8_t { Unknown, Probabilities, Sigmoid, Softmax };
  enum class Background : std::uint8_t { Unknown, None, First, Last };

  Boxes boxes = Boxes::Unknown;
  Units units = Units::Unknown;
  Scores scores = Scores::Unknown;
  Background background = Background::Unknown;
  std::optional<bool> objectness, suppress, shared_classes;
  bool scores_first = false;
  bool angle = false;
  std::int64_t keypoints = 0, keypoint_width = 2;  ///< A third number is a point's score.
  std::int64_t bins = 0;                           ///< For each distance.
  std::optional<double> cell_centre;
  std::vector<double> anchors;              ///< Widths and heights, from the finest grid on.
  std::vector<std::vector<double>> priors;  ///< For each grid, the sides of an SSD's square anchors.
  std::vector<std::int64_t> strides;
  std::vector<std::string> box_outputs, score_outputs;

  // For a map of where text is, with PaddleOCR's defaults.
  double pixel_score = 0.3, box_score = 0.6, grow = 1.5;

  /// Whether a box is measured from its cell of a grid.
  bool needs_grids() const { return boxes >= Boxes::Distances; }
};

/// Fails with `fault`, naming the key.
HeadSettings parse_head(const HeadNotes& notes, Fault fault);
/// As "boxes=centres units=pixels", for the settings that say how boxes and scores are coded.
std::string describe_coding(const HeadSettings& head);

}  // namespace runner
