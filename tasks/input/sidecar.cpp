#include "tasks/input/sidecar.h"

#include "core/base/text.h"
#include "tasks/files/file.h"
#include "tasks/files/json.h"
#include "tasks/input/preprocessing.h"
#include "tasks/limits.h"

namespace runner {
namespace {

constexpr int kSidecarVersion = 1;

std::string text_of(const Json& value) {
  require(value.is_string(), "expected a string");
  return value.get<std::string>();
}

double number_of(const Json& value) {
  require(value.is_number(), "expected a number");
  return value.get<double>();
}

std::vector<double> numbers_of(const Json& value) {
  if (!value.is_array()) return {number_of(value)};
  std::vector<double> numbers;
  for (const Json& element : value) numbers.push_back(number_of(element));
  return numbers;
}

template <typename Reader>
void read_keys(const Json& object, Reader read) {
  require(object.is_object(), "expected an object");
  for (const auto& entry : object.items()) {
    naming_errors(format("\"{}\"", entry.key()), [&] { read(entry.key(), entry.value()); });
  }
}

PictureSettings parse_preprocess(const Json& object) {
  PictureSettings image;
  const std::map<std::string, std::string*> texts{
      {"preset", &image.preset}, {"fit", &image.fit}, {"filter", &image.filter}, {"color", &image.color}};
  const std::map<std::string, std::vector<double>*> lists{{"mean", &image.mean},
                                                          {"std", &image.deviation},
                                                          {"pixel_mean", &image.pixel_mean},
                                                          {"pixel_scale", &image.pixel_scale}};
  read_keys(object, [&](const std::string& key, const Json& value) {
    if (texts.contains(key)) {
      *texts.at(key) = text_of(value);
    } else if (lists.contains(key)) {
      *lists.at(key) = numbers_of(value);
    } else if (key == "size") {
      image.size = value.is_number() ? value.dump() : text_of(value);
    } else {
      require(key == "crop_fraction" || key == "border", "unknown key");
      (key == "border" ? image.border : image.crop_fraction) = number_of(value);
    }
  });
  check_picture_settings(image, Fault::BadInput);
  return image;
}

std::vector<std::string> read_labels(const std::filesystem::path& path, const Listener& warn) {
  return naming_errors(path.string(), [&] {
    const std::string text = read_file(path, kMaxSettingsFileBytes);
    std::vector<std::string> labels;
    const std::vector<std::string_view> lines = lines_of(text);
    require(!lines.empty(), "it has no labels");
    labels.reserve(lines.size());
    for (const std::string_view line : lines) labels.emplace_back(trim(line));
    if (warn && std::count(lines.front().begin(), lines.back().begin(), '\n') >= std::ssize(lines)) {
      warn(format("{}: blank lines are skipped, so give any class without a name a line such as '-'", path.string()));
    }
    if (warn && valid_utf8(text) != text) warn(path.string() + " is not UTF-8, so some letters will be wrong");
    return labels;
  });
}

/// Not MODEL.mnn.json, which is where MNN's quantiser leaves its scales.
std::optional<std::filesystem::path> find_sidecar(std::filesystem::path model) {
  std::error_code ignored;
  if (model.empty() || model.extension() == ".json" ||
      !std::filesystem::exists(model.replace_extension("json"), ignored))
    return std::nullopt;
  return model;
}

}  // namespace

ModelNotes parse_sidecar(std::string_view text) {
  const Json root = parse_json(text);
  require(root.is_object() && root.contains("version"), "a sidecar is an object with \"version\": {}", kSidecarVersion);
  require(root["version"] == kSidecarVersion, "this runner reads sidecars of version {}, not {}", kSidecarVersion,
          trim(json_line(root["version"])));
  ModelNotes notes;
  read_keys(root, [&](const std::string& key, const Json& value) {
    if (key == "task") {
      notes.task = text_of(value);
      const auto tasks = split("classify|detect|segment|image|raw", '|');
      require(std::ranges::count(tasks, notes.task) == 1, "expected classify, detect, segment, image or raw");
    } else if (key == "labels" && value.is_array()) {
      for (const Json& label : value) notes.labels.push_back(text_of(label));
    } else if (key == "labels") {
      notes.label_file = text_of(value);
      const std::filesystem::path file = std::filesystem::path(notes.label_file).lexically_normal();
      require(!file.empty() && file.is_relative() && *file.begin() != "..", "the file must be in the model's folder");
    } else if (key == "preprocess") {
      notes.image = parse_preprocess(value);
    } else if (key == "sample_rate" || key == "output_sample_rate") {
      require(value.is_number_integer() && value >= 1 && value <= kMaxSampleRate, "expected a whole number of hertz");
      (key == "sample_rate" ? notes.rates.input : notes.rates.output) = value.get<std::int64_t>();
    } else {
      require(key == "version" || key == "source", "unknown key");
    }
  });
  return notes;
}

ModelNotes parse_ultralytics_metadata(std::string_view text) {
  ModelNotes notes{.origin = "the model's metadata"};
  if (std::ssize(text) > kMaxSettingsFileBytes || !Json::accept(text)) return notes;
  const Json root = parse_json(text);
  if (!root.is_object() || !root.contains("task") || !root.contains("imgsz") || !root.contains("names")) return notes;

  const std::string task = text_of(root["task"]);
  notes.task = task == "classify" || task == "detect" || task == "segment" ? task : "raw";
  notes.image =
      task == "classify" ? PictureSettings{.preset = "unit", .fit = "crop"} : PictureSettings{.preset = "yolo"};
  const std::vector<double> size = numbers_of(root["imgsz"]);  // Height, then width.
  if (!size.empty()) notes.image.size = format("{}x{}", size.back(), size.front());
  check_picture_settings(notes.image, Fault::BadInput);

  notes.labels.resize(root["names"].size());
  for (const auto& entry : root["names"].items()) {
    const std::int64_t index = parse_integer(entry.key()).value_or(-1);
    require(index >= 0 && index < std::ssize(notes.labels), "\"names\" has the key \"{}\"", entry.key());
    notes.labels[index] = entry.value().is_number() ? entry.value().dump() : text_of(entry.value());
  }
  return notes;
}

std::vector<ModelNotes> gather_notes(const Model& model, ModelNotes given, const Listener& warn) {
  check_picture_settings(given.image, Fault::Usage);
  if (!given.label_file.empty()) given.labels = read_labels(given.label_file, warn);
  std::vector<ModelNotes> notes{std::move(given)};

  if (const auto path = find_sidecar(model.summary().path)) {
    notes.push_back(
        naming_errors(path->string(), [&] { return parse_sidecar(read_file(*path, kMaxSettingsFileBytes)); }));
    ModelNotes& sidecar = notes.back();
    sidecar.origin = path->filename().string();
    if (!sidecar.label_file.empty()) sidecar.labels = read_labels(path->parent_path() / sidecar.label_file, warn);
  }
  notes.push_back(naming_errors(model.summary().path.string() + ": bizCode",
                                [&] { return parse_ultralytics_metadata(model.summary().biz_code); }));
  if (const auto rate = model.summary().metadata.find("sample_rate"); rate != model.summary().metadata.end())
    notes.back().rates.input = std::clamp<Index>(parse_integer(trim(rate->second)).value_or(0), 0, kMaxSampleRate);
  return notes;
}

std::string task_of(std::span<const ModelNotes> notes) {
  const auto found = std::ranges::find_if(notes, [](const ModelNotes& note) { return !note.task.empty(); });
  return found == notes.end() ? "" : found->task;
}

SampleRates rates_of(std::span<const ModelNotes> notes) {
  SampleRates rates;
  for (const ModelNotes& note : notes) {
    if (rates.input == 0) rates.input = note.rates.input;
    if (rates.output == 0) rates.output = note.rates.output;
  }
  return rates;
}

std::vector<std::string> labels_of(std::span<const ModelNotes> notes) {
  const auto found = std::ranges::find_if(notes, [](const ModelNotes& note) { return !note.labels.empty(); });
  return found == notes.end() ? std::vector<std::string>{} : found->labels;
}

}  // namespace runner
