#include "tasks/input/sidecar.h"

#include "core/base/text.h"
#include "tasks/files/file.h"
#include "tasks/files/json.h"
#include "tasks/input/metadata.h"
#include "tasks/input/preprocessing.h"
#include "tasks/input/presets.h"
#include "tasks/input/probe.h"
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
  const std::map<std::string, std::optional<double>*> numbers{{"crop_fraction", &image.crop_fraction},
                                                              {"border", &image.border},
                                                              {"multiple", &image.multiple},
                                                              {"min_side", &image.min_side},
                                                              {"max_side", &image.max_side}};
  read_keys(object, [&](const std::string& key, const Json& value) {
    if (texts.contains(key)) {
      *texts.at(key) = text_of(value);
    } else if (lists.contains(key)) {
      *lists.at(key) = numbers_of(value);
    } else if (key == "size") {
      image.size = value.is_number() ? value.dump() : text_of(value);
    } else {
      require(numbers.contains(key), "unknown key");
      *numbers.at(key) = number_of(value);
    }
  });
  check_picture_settings(image, Fault::BadInput);
  return image;
}

/// Lists are joined by commas, and lists of lists by `between_lists`.
std::string as_head_text(const Json& value, std::string_view between_lists = ",") {
  if (!value.is_array()) return value.is_string() ? value.get<std::string>() : value.dump();
  std::vector<std::string> parts;
  for (const Json& element : value) parts.push_back(as_head_text(element));
  return join(parts, !value.empty() && value.front().is_array() ? between_lists : ",");
}

std::vector<std::string> read_labels(const std::filesystem::path& path, bool is_alphabet, const Listener& warn) {
  return naming_errors(path.string(), [&] {
    const std::string text = read_file(path, kMaxSettingsFileBytes);
    std::vector<std::string> labels;
    const std::vector<std::string_view> lines = lines_of(text);
    require(!lines.empty(), "it has no labels");
    labels.reserve(lines.size());
    for (const std::string_view line : lines) labels.emplace_back(trim(line));
    if (is_alphabet) {
      labels = letters_of(text);
    } else if (warn && std::count(lines.front().begin(), lines.back().begin(), '\n') >= std::ssize(lines)) {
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

ModelNotes read_sidecar(const std::filesystem::path& path) {
  ModelNotes notes =
      naming_errors(path.string(), [&] { return parse_sidecar(read_file(path, kMaxSettingsFileBytes)); });
  notes.origin = path.filename().string();
  if (!notes.label_file.empty()) notes.label_file = path.parent_path() / notes.label_file;
  return notes;
}

}  // namespace

void check_task(const std::string& task, Fault fault) {
  if (std::ranges::count(split(kTasks, '|'), task) == 0) fail(fault, "the task is one of {}, not '{}'", kTasks, task);
}

ModelNotes parse_sidecar(std::string_view text) {
  const Json root = parse_json(text);
  require(root.is_object() && root.contains("version"), "a sidecar is an object with \"version\": {}", kSidecarVersion);
  require(root["version"] == kSidecarVersion, "this runner reads sidecars of version {}, not {}", kSidecarVersion,
          trim(json_line(root["version"])));
  ModelNotes notes;
  read_keys(root, [&](const std::string& key, const Json& value) {
    if (key == "task") {
      notes.task = text_of(value);
      check_task(notes.task, Fault::BadInput);
    } else if (key == "head") {
      read_keys(value, [&](const std::string& name, const Json& setting) {
        notes.head[name] = as_head_text(setting, name == "priors" ? "/" : ",");
      });
      parse_head(notes.head, Fault::BadInput);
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

std::vector<std::string> sidecar_files(const std::filesystem::path& model) {
  const auto path = find_sidecar(model);
  if (!path) return {};
  try {
    return {*path, read_sidecar(*path).label_file};
  } catch (const Error&) {
    return {*path};  // Whoever reads it next will say why.
  }
}

std::vector<std::string> letters_of(std::string_view text) {
  std::vector<std::string> letters;
  for (std::string_view line : split(without_byte_order_mark(text), '\n')) {
    if (line.ends_with('\r')) line.remove_suffix(1);
    letters.emplace_back(line);
  }
  while (!letters.empty() && letters.back().empty()) letters.pop_back();
  std::ranges::replace(letters, std::string(), std::string(" "));  // An editor may have stripped the line of a space.
  return letters;
}

std::vector<ModelNotes> gather_notes(const Model& model, ModelNotes given, const Listener& warn) {
  check_picture_settings(given.image, Fault::Usage);
  if (!given.task.empty()) check_task(given.task, Fault::Usage);
  std::vector<ModelNotes> notes{std::move(given)};

  if (const auto path = find_sidecar(model.summary().path)) notes.push_back(read_sidecar(*path));
  notes.push_back(read_metadata(model.summary(), task_of(notes).empty() ? warn : Listener()));
  for (ModelNotes& note : notes) {
    if (!note.label_file.empty()) note.labels = read_labels(note.label_file, task_of(notes) == "text", warn);
  }
  const auto has_preset = [](const ModelNotes& note) { return !note.image.preset.empty(); };
  if (task_of(notes) == "detect" && std::ranges::none_of(notes, has_preset))
    notes.back().likeliest_preset = likeliest_detector(model);
  return notes;
}

std::string task_of(std::span<const ModelNotes> notes) {
  for (const ModelNotes& note : notes) {
    if (!note.task.empty()) return note.task;
    if (!note.image.preset.empty() && !presets().at(note.image.preset).task.empty())
      return presets().at(note.image.preset).task;
  }
  return "";
}

HeadNotes head_of(std::span<const ModelNotes> notes) {
  HeadNotes head;
  for (const ModelNotes& note : notes) {
    head.insert(note.head.begin(), note.head.end());
    if (!note.image.preset.empty()) head.merge(HeadNotes(presets().at(note.image.preset).head));
  }
  return head;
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
