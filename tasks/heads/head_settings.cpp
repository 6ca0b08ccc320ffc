#include "tasks/heads/head_settings.h"

#include <algorithm>
#include <cmath>

#include "core/base/error.h"
#include "core/base/text.h"

namespace runner {
namespace {

// In the order of their enumerations, after Unknown.
constexpr std::string_view kBoxCodings = "corners|centres|distances|priors|cells|anchors|darknet";
constexpr std::string_view kBoxUnits = "pixels|fractions";
constexpr std::string_view kScoreCodings = "probabilities|sigmoid|softmax";
constexpr std::string_view kBackgrounds = "none|first|last";

/// One setting's text, read as the kind of value that its key takes.
struct HeadValue {
  std::string_view text;
  Fault fault;

  template <typename Enum>
  void choose(Enum& target, std::string_view choices) const {
    const auto names = split(choices, '|');
    const auto found = std::ranges::find(names, text);
    if (found == names.end()) fail(fault, "expected one of {}, not '{}'", choices, text);
    target = static_cast<Enum>(found - names.begin() + 1);
  }
  bool truth() const {
    if (text != "true" && text != "false") fail(fault, "expected true or false, not '{}'", text);
    return text == "true";
  }
  double number(double least, double most) const {
    const double value = parse_number(trim(text)).value_or(NAN);
    if (!(value >= least && value <= most)) fail(fault, "expected a number from {} to {}, not '{}'", least, most, text);
    return value;
  }
  std::int64_t whole(double least, double most) const {
    const double value = number(least, most);
    if (value != std::floor(value)) fail(fault, "expected a whole number, not '{}'", text);
    return static_cast<std::int64_t>(value);
  }
  std::vector<HeadValue> parts(char separator = ',') const {
    std::vector<HeadValue> values;
    for (const std::string_view part : split(text, separator)) values.push_back({part, fault});
    return values;
  }
};

void set_head_value(HeadSettings& head, const std::string& key, const HeadValue& value) {
  const auto read_names = [&](std::vector<std::string>& names) {
    for (const HeadValue& part : value.parts()) names.emplace_back(part.text);
  };
  const std::map<std::string, std::function<void()>> readers{
      {"boxes", [&] { value.choose(head.boxes, kBoxCodings); }},
      {"units", [&] { value.choose(head.units, kBoxUnits); }},
      {"scores", [&] { value.choose(head.scores, kScoreCodings); }},
      {"background", [&] { value.choose(head.background, kBackgrounds); }},
      {"objectness", [&] { head.objectness = value.truth(); }},
      {"suppress", [&] { head.suppress = value.truth(); }},
      {"shared_classes", [&] { head.shared_classes = value.truth(); }},
      {"scores_first", [&] { head.scores_first = value.truth(); }},
      {"angle", [&] { head.angle = value.truth(); }},
      {"bins", [&] { head.bins = value.whole(1, 1024); }},
      {"cell_centre", [&] { head.cell_centre = value.number(0, 1); }},
      {"pixel_score", [&] { head.pixel_score = value.number(0, 1); }},
      {"box_score", [&] { head.box_score = value.number(0, 1); }},
      {"grow", [&] { head.grow = value.number(0, 100); }},
      {"box_outputs", [&] { read_names(head.box_outputs); }},
      {"score_outputs", [&] { read_names(head.score_outputs); }},
      {"keypoints",
       [&] {
         const std::vector<HeadValue> parts = value.parts('x');
         if (parts.size() != 2) fail(value.fault, "expected a count and a width, as 17x3 or 5x2");
         head.keypoints = parts[0].whole(0, 65536);
         head.keypoint_width = parts[1].whole(2, 3);
       }},
      {"strides",
       [&] {
         for (const HeadValue& part : value.parts()) head.strides.push_back(part.whole(1, 4096));
       }},
      {"priors",
       [&] {
         for (const HeadValue& grid : value.parts('/')) {
           head.priors.emplace_back();
           for (const HeadValue& part : grid.parts()) head.priors.back().push_back(part.number(0, 1e6));
         }
       }},
      {"anchors",
       [&] {
         for (const HeadValue& part : value.parts()) head.anchors.push_back(part.number(0, 1e6));
         if (head.anchors.size() % 2 != 0) fail(value.fault, "expected a width and a height for each");
       }},
  };
  if (const auto found = readers.find(key); found != readers.end()) return found->second();
  std::vector<std::string> keys;
  keys.reserve(readers.size());
  for (const auto& reader : readers) keys.push_back(reader.first);
  fail(value.fault, "unknown key; a head has {}", join(keys));
}

}  // namespace

HeadSettings parse_head(const HeadNotes& notes, Fault fault) {
  HeadSettings head;
  for (const auto& note : notes) {
    naming_errors(format("\"{}\"", note.first), [&] { set_head_value(head, note.first, {note.second, fault}); });
  }
  return head;
}

std::string describe_coding(const HeadSettings& head) {
  std::vector<std::string> words;
  const auto add = [&](std::string_view key, std::string_view choices, auto value) {
    const auto place = static_cast<std::size_t>(value);
    if (place > 0) words.push_back(format("{}={}", key, split(choices, '|')[place - 1]));
  };
  add("boxes", kBoxCodings, head.boxes);
  add("units", kBoxUnits, head.units);
  add("scores", kScoreCodings, head.scores);
  if (head.background != HeadSettings::Background::None) add("background", kBackgrounds, head.background);
  if (head.objectness == true) words.emplace_back("objectness=true");
  if (head.shared_classes == true) words.emplace_back("shared_classes=true");
  if (head.scores_first) words.emplace_back("scores_first=true");
  if (head.bins > 1) words.push_back(format("bins={}", head.bins));
  if (head.keypoints > 0) words.push_back(format("keypoints={}x{}", head.keypoints, head.keypoint_width));
  if (head.angle) words.emplace_back("angle=true");
  if (head.suppress == false) words.emplace_back("suppress=false");
  std::vector<std::string> strides;
  strides.reserve(head.strides.size());
  for (const std::int64_t stride : head.strides) strides.push_back(std::to_string(stride));
  if (!strides.empty()) words.push_back("strides=" + join(strides, ","));
  return join(words, " ");
}

}  // namespace runner
