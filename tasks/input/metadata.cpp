#include "tasks/input/metadata.h"

#include <algorithm>

#include "core/base/text.h"
#include "tasks/files/json.h"
#include "tasks/input/preprocessing.h"
#include "tasks/limits.h"

namespace runner {
namespace {

/// Takes the quoted string at the start of `text`.
std::string take_python_string(std::string_view& text) {
  std::string json = "\"";
  std::size_t i = 1;
  for (; i < text.size() && text[i] != text.front(); ++i) {
    if (text[i] == '\\' && i + 1 < text.size()) {
      const char escaped = text[++i];
      json += escaped == '\'' ? "'" : escaped == 'x' ? "\\u00" : std::string{'\\', escaped};
    } else {
      json += text[i] == '"' ? "\\\"" : std::string(1, text[i]);
    }
  }
  text.remove_prefix(std::min(i + 1, text.size()));
  return json + '"';
}

/// Python's `repr` of numbers, strings, lists, tuples and dicts. Any other text is a string.
Json from_python(const std::string& literal) {
  static const std::map<std::string_view, std::string_view> kWords{
      {"True", "true"}, {"False", "false"}, {"None", "null"}, {"(", "["}, {")", "]"}};
  std::string json;
  for (std::string_view text = literal; !text.empty();) {
    if (text.front() == '\'' || text.front() == '"') {
      json += take_python_string(text);
      continue;
    }
    const std::string_view word = text.substr(0, std::max<std::size_t>(text.find_first_of(" ,:()[]{}'\""), 1));
    text.remove_prefix(word.size());
    const bool is_key = text.starts_with(':') && parse_integer(word);
    json += is_key ? format("\"{}\"", word) : std::string(kWords.contains(word) ? kWords.at(word) : word);
  }
  return Json::accept(json) ? parse_json(json) : Json(literal);
}

std::vector<std::string> class_names(const Json& names) {
  require(names.is_structured(), "\"names\" is no list of classes");
  std::vector<std::string> labels(names.size());
  for (const auto& entry : names.items()) {
    const std::int64_t index = parse_integer(entry.key()).value_or(-1);
    require(index >= 0 && index < std::ssize(labels), "\"names\" has the key \"{}\"", entry.key());
    labels[index] = entry.value().is_string() ? entry.value().get<std::string>() : entry.value().dump();
  }
  return labels;
}

/// Reads [a, b], or one number for both.
std::array<std::string, 2> two_numbers(const Json& root, const char* key) {
  const Json& value = root.at(key);
  require(!value.empty() && value.front().is_number() && value.back().is_number(), "\"{}\" holds no numbers", key);
  return {format("{}", value.front().get<double>()), format("{}", value.back().get<double>())};
}

bool is_from_ultralytics(const Json& root) {
  return root.is_object() && root.contains("task") && root.contains("imgsz") && root.contains("names");
}

ModelNotes read_ultralytics(const Json& root, const Listener& warn) {
  const auto text = [&](const char* key) {
    return lower_case(root.contains(key) && root[key].is_string() ? root[key].get<std::string>() : "");
  };
  const std::map<std::string, std::string> tasks{
      {"classify", "classify"}, {"detect", "detect"},    {"pose", "detect"}, {"obb", "detect"},
      {"segment", "segment"},   {"semantic", "segment"}, {"depth", "depth"}};
  const std::string task = text("task");
  ModelNotes notes{.task = tasks.contains(task) ? tasks.at(task) : "raw", .image = {.preset = "yolo"}};
  if (notes.task == "raw" && warn)
    warn(format("the model's task, '{}', is not one that we know, so its outputs stay raw", task));
  if (task == "classify") notes.image = {.preset = "unit", .fit = "crop"};
  if (task == "depth") notes.image.fit = "stretch";
  // Exports that don't name their head name their architecture.
  if (task == "detect" && text(root.contains("head") ? "head" : "description").find("detr") != std::string::npos)
    notes.image.preset = "rt-detr";
  if (task == "obb") notes.head["angle"] = "true";
  if (task == "pose") {
    const auto shape =
        root.contains("kpt_shape") ? two_numbers(root, "kpt_shape") : std::array<std::string, 2>{"17", "3"};
    notes.head["keypoints"] = shape[0] + 'x' + shape[1];
  }
  const auto [height, width] = two_numbers(root, "imgsz");
  notes.image.size = width + 'x' + height;
  notes.labels = class_names(root["names"]);
  check_picture_settings(notes.image, Fault::BadInput);
  parse_head(notes.head, Fault::BadInput);
  return notes;
}

ModelNotes read_properties(const std::map<std::string, std::string>& properties, const Listener& warn) {
  Json root = Json::object();
  for (const char* key : {"task", "head", "description", "imgsz", "names", "kpt_shape"}) {
    if (const auto found = properties.find(key); found != properties.end()) root[key] = from_python(found->second);
  }
  if (is_from_ultralytics(root)) return read_ultralytics(root, warn);
  ModelNotes notes;
  if (root.contains("names") && properties.contains("stride")) notes.labels = class_names(root["names"]);  // YOLOv5.
  if (const auto found = properties.find("character"); found != properties.end())
    notes.labels = letters_of(found->second);
  return notes;
}

}  // namespace

ModelNotes read_metadata(const ModelSummary& summary, const Listener& warn) {
  ModelNotes notes;
  const std::string& code = summary.biz_code;
  naming_errors((summary.path.empty() ? "the model" : summary.path.string()) + ": bizCode", [&] {
    const Json root = std::ssize(code) <= kMaxSettingsFileBytes && Json::accept(code) ? parse_json(code) : Json();
    if (is_from_ultralytics(root)) notes = read_ultralytics(root, warn);
  });
  try {
    if (notes.task.empty()) notes = read_properties(summary.metadata, warn);
  } catch (const Error& error) {
    // Anyone may use these keys, so the model still runs.
    if (warn) warn(format("the model's metadata is ignored: {}", error.what()));
  }
  notes.origin = "the model's metadata";
  if (const auto rate = summary.metadata.find("sample_rate"); rate != summary.metadata.end())
    notes.rates.input = std::clamp<Index>(parse_integer(trim(rate->second)).value_or(0), 0, kMaxSampleRate);
  return notes;
}

}  // namespace runner
