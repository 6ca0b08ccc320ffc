#include "app/output/result_files.h"

#include <algorithm>

#include "app/log.h"
#include "core/base/text.h"
#include "tasks/files/file.h"
#include "tasks/files/provenance.h"
#include "tasks/files/tensor_file.h"

namespace runner {

ResultFiles::ResultFiles(const Options& options, const Items& items, Destination destination,
                         std::vector<std::string> output_names, const SampleRates& rates,
                         const std::function<FolderSettings()>& settings)
    : options_(options),
      items_(items),
      destination_(std::move(destination)),
      output_names_(std::move(output_names)),
      rates_(rates) {
  const bool is_folder = destination_.kind == Destination::Kind::Folder;
  if (destination_.holds_one_tensor() && output_names_.size() > 1 && !is_folder) {
    fail(Fault::Usage,
         "a .{} file holds one tensor, and the outputs are {}: write an .npz or a folder, or pick one with --tensor",
         destination_.format, join(output_names_));
  }
  const InputGuard guard(options, items.known_paths());
  std::error_code ignored;
  if (!is_folder) {
    if (destination_.kind != Destination::Kind::Stream) guard.refuse(destination_.path);
    return;
  }
  if (std::filesystem::exists(destination_.path, ignored)) {
    for (const std::string& input : items.known_paths()) {
      for (const std::filesystem::path& path : paths_of(input)) guard.refuse(path);
    }
  }
  FolderSettings all = settings();
  if (destination_.format == "wav") all["sample rates"] = format("{} {}", rates.input, rates.output);
  folder_.emplace(destination_.path, all, options.dataset.resume);
}

std::vector<std::filesystem::path> ResultFiles::paths_of(const std::string& input) const {
  if (destination_.kind != Destination::Kind::Folder) return {destination_.path};
  const std::filesystem::path stem = destination_.path / items_.relative_name(input);
  if (output_names_.size() == 1 || !destination_.holds_one_tensor())
    return {result_path(stem, "", destination_.format)};
  std::vector<std::filesystem::path> paths;
  paths.reserve(output_names_.size());
  for (const std::string& output : output_names_) paths.push_back(result_path(stem, output, destination_.format));
  return paths;
}

std::vector<std::filesystem::path> ResultFiles::earlier(const std::string& input) const {
  if (!options_.dataset.resume || !folder_) return {};
  std::vector<std::filesystem::path> paths = paths_of(input);
  // A run on `-i` files alone has no path, and those files are among the settings.
  const auto holds = [&](const auto& path) {
    return folder_->holds(path) && (input.empty() || is_result_of(path, input));
  };
  if (!std::ranges::all_of(paths, holds)) paths.clear();
  return paths;
}

void ResultFiles::begin(const std::string& input) const {
  if (destination_.kind == Destination::Kind::None || destination_.kind == Destination::Kind::Stream) return;
  if (options_.dataset.list == "-") {
    // These paths weren't known at the start. And what a new folder already holds may be further down the list.
    std::error_code ignored;
    for (const std::filesystem::path& path : paths_of(input)) {
      if (std::filesystem::equivalent(path, input, ignored)) fail_as_input(path);
      if (folder_ && folder_->is_new() && std::filesystem::exists(path, ignored) && !folder_->holds(path))
        fail(Fault::Usage, "{} is no result of an earlier run, and may be an input: use another folder", path.string());
    }
  }
  if (!folder_) return;
  std::string stamp = stamp_of(input);
  const std::lock_guard lock(mutex_);
  stamps_.emplace(input, std::move(stamp));
}

std::string ResultFiles::take_stamp(const std::string& input) const {
  const std::lock_guard lock(mutex_);
  auto entry = stamps_.extract(input);
  return entry ? std::move(entry.mapped()) : "";
}

std::string ResultFiles::encode(const Report& report, std::span<const NamedTensor> outputs, const Inference& inference,
                                const PictureSource& picture) const {
  const std::string& format = destination_.format;
  if (format == "json") return to_json_line(report);
  if (destination_.holds_pictures()) return encode_picture(picture(), format);
  if (format == "wav") return encode_wav(to_sound(outputs.front(), rates_, inference.sound), warn_once);
  return encode_tensors(outputs, format);
}

void ResultFiles::store(Report& report, const Inference& inference, const PictureSource& picture,
                        Record& record) const {
  switch (destination_.kind) {
    case Destination::Kind::None: return;
    case Destination::Kind::Stack: record.row = inference.outputs.front().tensor; return;
    case Destination::Kind::Stream: record.stream = encode(report, report.outputs, inference, picture); return;
    case Destination::Kind::File:
    case Destination::Kind::Folder: break;
  }
  const std::vector<std::filesystem::path> paths = paths_of(report.input);
  const std::string stamp = take_stamp(report.input);
  report.file = paths.front();
  for (std::size_t i = 0; i < paths.size(); ++i) {
    const std::string content =
        encode(report, paths.size() > 1 ? report.outputs.subspan(i, 1) : report.outputs, inference, picture);
    AtomicFile file(paths[i]);
    file.append(content);
    if (!stamp.empty()) file.try_to_set_attribute(kStampAttribute, stamp);
    file.commit();
  }
}

void ResultFiles::abandon(const std::string& input, bool is_at_fault) const {
  // An input that can't be read at all has no stamp. Its drive may only be away, so its result is kept.
  if (take_stamp(input).empty() || !is_at_fault || !folder_) return;
  std::error_code ignored;
  for (const std::filesystem::path& path : paths_of(input)) {
    // What other settings made can't be resumed anyway, and the fault may lie with these: a wrong model, say.
    if (folder_->holds(path)) std::filesystem::remove(path, ignored);
  }
}

}  // namespace runner
