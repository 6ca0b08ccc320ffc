#include "tasks/heads/describe.h"

#include <cmath>
#include <numbers>

#include "core/base/format.h"
#include "tasks/files/json.h"

namespace runner {
namespace {

Json class_json(std::span<const std::string> labels, Index index, const char* measure, float value) {
  const Json label = index < std::ssize(labels) ? Json(labels[index]) : Json();
  return {{"index", index}, {"label", label}, {measure, json_number(value)}};
}

Json coordinates_json(std::span<const float> coordinates) {
  Json list = Json::array();
  for (const float coordinate : coordinates) list.push_back(json_number(std::round(coordinate * 100) / 100));
  return list;
}

Json corners_json(const Quad& corners) {
  Json list = Json::array();
  for (const auto [x, y] : corners) list.push_back(coordinates_json(std::array{x, y}));
  return list;
}

Json detection_json(const Detection& detection, std::span<const std::string> labels) {
  Json entry = class_json(labels, detection.index, "score", detection.score);
  entry["box"] = coordinates_json(detection.box);
  if (detection.angle) {
    entry["angle"] = json_number(*detection.angle);
    entry["corners"] = corners_json(TurnedBox::of(detection.box, *detection.angle).corners());
  }
  for (const auto& [place, score] : detection.keypoints) {
    Json& point = entry["keypoints"].emplace_back(coordinates_json(std::array{place.x, place.y}));
    if (score) point.push_back(json_number(*score));
  }
  return entry;
}

Json line_json(const TextLine& line) {
  return {{"text", line.text ? Json(*line.text) : Json()},
          {"score", json_number(line.score)},
          {"box", coordinates_json(bounds_of(line.corners))},
          {"corners", corners_json(line.corners)}};
}

Json map_json(const ValueMap& map) {
  const auto [least, most, mean] = summary_of(map);
  return {{"min", json_number(least)}, {"max", json_number(most)}, {"mean", json_number(mean)}};
}

std::string box_text(const Box& box) {
  return format("{:.0f},{:.0f} to {:.0f},{:.0f}", box[0], box[1], box[2], box[3]);
}

}  // namespace

Json answer_json(const Answer& answer, std::span<const std::string> labels) {
  Json fields = Json::object();
  const auto add_list = [&](const char* name, const auto& entries, const auto& convert) {
    Json& list = fields[name] = Json::array();
    for (const auto& entry : entries) list.push_back(convert(entry));
  };
  if (answer.top)
    add_list("top", *answer.top, [&](Prediction top) { return class_json(labels, top.index, "score", top.score); });
  if (answer.detections)
    add_list("detections", *answer.detections, [&](const Detection& found) { return detection_json(found, labels); });
  if (answer.mask) {
    add_list("segments", shares_of(*answer.mask),
             [&](Prediction share) { return class_json(labels, share.index, "share", share.score); });
  }
  if (answer.lines) add_list("lines", *answer.lines, line_json);
  if (answer.matte) fields["matte"] = map_json(*answer.matte);
  if (answer.depth) fields["depth"] = map_json(*answer.depth);
  return fields;
}

std::vector<std::vector<std::string>> answer_rows(const Answer& answer, std::span<const std::string> labels) {
  const auto class_text = [&](Index index) {
    return index < std::ssize(labels) ? format("{} ({})", labels[index], index) : format("class {}", index);
  };
  std::vector<std::vector<std::string>> rows;
  if (answer.top) {
    for (const auto& [index, score] : *answer.top) rows.push_back({format("{:.4f}", score), class_text(index)});
  } else if (answer.detections) {
    for (const Detection& found : *answer.detections) {
      rows.push_back({format("{:.4f}", found.score), class_text(found.index), box_text(found.box)});
      if (found.angle) rows.back().push_back(format("turned {:.0f} degrees", *found.angle * 180 / std::numbers::pi));
      if (!found.keypoints.empty()) rows.back().push_back(format("{} keypoints", found.keypoints.size()));
    }
    if (rows.empty()) rows.push_back({"nothing detected"});
  } else if (answer.mask) {
    for (const auto& [index, share] : shares_of(*answer.mask))
      rows.push_back({format("{:5.1f}%", 100 * share), class_text(index)});
  } else if (answer.lines) {
    for (const TextLine& line : *answer.lines) {
      rows.push_back({format("{:.4f}", line.score), box_text(bounds_of(line.corners))});
      if (line.text) rows.back().push_back(*line.text);
    }
    if (rows.empty()) rows.push_back({"no text found"});
  } else if (answer.matte) {
    rows.push_back({format("{:.1f}%", 100 * summary_of(*answer.matte).mean), "foreground"});
  } else if (answer.depth) {
    const auto [least, most, mean] = summary_of(*answer.depth);
    rows.push_back({"depth", format("min {:.6g}", least), format("max {:.6g}", most), format("mean {:.6g}", mean)});
  }
  return rows;
}

}  // namespace runner
