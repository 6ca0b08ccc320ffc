#include "app/output/destination.h"

#include <cmath>

#include "core/base/text.h"
#include "tasks/files/json.h"
#include "tasks/limits.h"

namespace runner {
namespace {

namespace fs = std::filesystem;

constexpr int kManifestVersion = 1;
constexpr const char* kManifestName = ".runner.json";

bool is_one_of(std::string_view word, std::string_view words) {
  return std::ranges::count(split(words, ' '), word) != 0;
}

/// Keeps distinct names distinct, and holds no separator.
std::string as_file_name(std::string_view text) {
  std::string name;
  for (const unsigned char letter : text) {
    name += std::isalnum(letter) != 0 || letter == '_' || letter == '-' ? std::string(1, letter)
                                                                        : format("%{:02X}", letter);
  }
  return name;
}

Json read_manifest(const fs::path& path) {
  return naming_errors(path.string(), [&] {
    Json manifest = parse_json(read_file(path, kMaxSettingsFileBytes));
    require(manifest.is_object() && manifest["version"] == kManifestVersion && manifest["settings"].is_object(),
            "not a record of settings that this runner can read");
    return manifest;
  });
}

}  // namespace

Destination choose_destination(const Options& options, bool many_items, std::string_view task) {
  const ResultFlags& flags = options.results;
  Destination destination{.path = flags.path, .format = flags.format};
  const std::string extension = extension_of(destination.path);
  std::error_code ignored;
  if (flags.path.empty()) {
    if (!flags.format.empty()) fail(Fault::Usage, "--format needs -o");
  } else if (fs::is_directory(destination.path, ignored)) {
    destination.kind = Destination::Kind::Folder;
  } else if (is_one_of(extension, "npz npy txt bin png json")) {
    if (!flags.format.empty() && flags.format != extension)
      fail(Fault::Usage, "-o {} contradicts --format {}", flags.path, flags.format);
    if (many_items && extension != "npy") {
      fail(Fault::Usage, "-o {} holds one result; for many, give a folder or an .npy, or redirect --json", flags.path);
    }
    destination.kind = many_items ? Destination::Kind::Stack : Destination::Kind::File;
    destination.format = extension;
  } else if (is_one_of(extension, "jpg jpeg webp bmp gif tif tiff csv tsv jsonl")) {
    fail(Fault::Usage, "-o takes a folder, or an .npz, .npy, .txt, .bin, .png or .json file, not a .{}", extension);
  } else {
    const bool stream = !many_items && fs::is_other(destination.path, ignored);
    destination.kind = stream ? Destination::Kind::File : Destination::Kind::Folder;
  }
  if (destination.kind != Destination::Kind::None && destination.format.empty()) {
    destination.format = task == "image" || flags.plain_mask ? "png" : "npz";
  }
  if (options.dataset.resume && destination.kind != Destination::Kind::Folder)
    fail(Fault::Usage, "--resume needs -o with a folder");
  if (destination.kind != Destination::Kind::Folder) refuse_to_overwrite_inputs(destination.path, options);
  return destination;
}

void refuse_to_overwrite_inputs(const fs::path& path, const Options& options) {
  std::vector<std::string> inputs = options.inputs;
  inputs.insert(inputs.end(),
                {options.model, fs::path(options.model).replace_extension("json"), options.results.labels,
                 options.dataset.list, options.dataset.truth, options.check.expect, options.model + ".weight"});
  for (const std::string& assignment : options.tensors.files)
    inputs.push_back(assignment.substr(assignment.find('=') + 1));
  std::error_code ignored;
  if (!fs::is_regular_file(path, ignored)) return;
  for (const std::string& input : inputs) {
    if (fs::equivalent(path, input, ignored))
      fail(Fault::Usage, "{} is an input, so it can't also be an output", path.string());
  }
}

ResultFolder::ResultFolder(fs::path folder, const std::map<std::string, std::string>& settings, bool resume)
    : folder_(std::move(folder)) {
  make_folders(folder_);
  const fs::path path = folder_ / kManifestName;
  std::error_code ignored;
  // Parsed again, so that text which is not UTF-8 compares as it will be stored.
  Json manifest = parse_json(json_line({{"version", kManifestVersion}, {"settings", settings}}));
  Json earlier;
  try {
    if (fs::exists(path, ignored)) earlier = read_manifest(path);
  } catch (const Error&) {
    if (resume) throw;
  }

  if (earlier.is_object() && earlier["settings"] == manifest["settings"]) {
    manifest = earlier;
  } else if (earlier.is_object() && resume) {
    std::vector<std::string> changes;
    for (const auto& [key, value] : settings) {
      const Json& before = earlier["settings"][key];
      if (before != value)
        changes.push_back(format("{} was {} and is now \"{}\"", key, trim(json_line(before)), value));
    }
    fail(Fault::Usage,
         "can't resume: the results in {} were made with other settings: {}. Use another folder, or leave out --resume",
         folder_.string(), join(changes, "; "));
  } else {
    manifest["replaces_others"] = !fs::is_empty(folder_, ignored);
    write_file(path, json_line(manifest));
  }
  if (manifest["replaces_others"] != false) valid_from_ = fs::last_write_time(path, ignored);
}

fs::path ResultFolder::path_of(const fs::path& name, std::string_view tensor, std::string_view format) const {
  fs::path path = folder_ / name;
  if (!tensor.empty()) path += '.' + as_file_name(tensor);
  return (path += '.') += format;
}

bool ResultFolder::holds(const fs::path& result) const {
  std::error_code error;
  // A power cut can leave a renamed file empty.
  if (fs::file_size(result, error) == 0 || error) return false;
  return !valid_from_ || fs::last_write_time(result, error) >= *valid_from_;
}

std::string RowStack::header() const {
  TensorType type = *type_;
  if (type.shape.empty() || type.shape.front() != 1) type.shape.insert(type.shape.begin(), 1);
  type.shape.front() = rows_;
  return npy_header(type);
}

void RowStack::add(const std::optional<Tensor>& row) {
  ++rows_;
  if (!type_ && !row) return;
  if (!type_) {
    type_ = row->type();
    file_.append(header());
  }
  for (; rows_written_ < rows_; ++rows_written_) {
    const bool given = row && rows_written_ + 1 == rows_;
    const Tensor values = given ? *row : Tensor(*type_);
    if (!given && !is_integer(values.dtype())) std::ranges::fill(values.floats(), NAN);
    file_.append(raw_values(values));
  }
}

void RowStack::commit() {
  if (!type_) return;
  file_.overwrite_start(header());
  file_.commit();
}

}  // namespace runner
