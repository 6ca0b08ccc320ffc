#include "app/output/responder.h"

#include <algorithm>
#include <cmath>

#include "app/log.h"
#include "app/spelling.h"
#include "core/base/text.h"
#include "tasks/draw/draw.h"
#include "tasks/files/tensor_file.h"
#include "tasks/limits.h"

namespace runner {
namespace {

std::string digest_of_texts(std::span<const std::string> texts) {
  return texts.empty() ? "none" : to_string(Hasher().add(texts).finish());
}

}  // namespace

Responder::Responder(const Model& model, const Options& options, std::span<const ModelNotes> notes,
                     const SampleReader& reader, const Items& items)
    : options_(options), reader_(reader), items_(items) {
  const ResultFlags& flags = options.results;
  answers_ = {.labels = labels_of(notes),
              .top = flags.top,
              .confidence = flags.confidence,
              .overlap = flags.overlap,
              .warn = warn_once};
  const std::vector<std::string>& wanted = options.tensors.wanted;
  output_names_ = wanted.empty() ? model.summary().outputs : wanted;
  // What a sidecar says about the outputs doesn't hold for inner tensors.
  answers_.task = wanted.empty() ? task_of(notes) : options.results.task;
  if (!wanted.empty()) answers_.labels = notes.front().labels;
  if (answers_.task.empty() && !options.dataset.truth.empty()) answers_.task = "classify";
  if (answers_.task.empty() && options.results.plain_mask) answers_.task = "segment";
  if (answers_.task != "classify" && !options.dataset.truth.empty())
    fail(Fault::Usage, "--truth is for the task 'classify', not '{}'", answers_.task);

  destination_ = choose_destination(options, items.is_dataset(), answers_.task);
  const bool one_tensor_a_file =
      destination_.format == "npy" || destination_.format == "txt" || destination_.format == "bin";
  if (one_tensor_a_file && output_names_.size() > 1 && destination_.kind != Destination::Kind::Folder) {
    fail(Fault::Usage,
         "a .{} file holds one tensor, and the outputs are {}: write an .npz or a folder, or pick one with --tensor",
         destination_.format, join(output_names_));
  }
  if (!options.dataset.truth.empty()) truth_.emplace(options.dataset.truth, answers_.labels, items);
  if (destination_.kind == Destination::Kind::Folder)
    folder_.emplace(destination_.path, settings(model), options.dataset.resume);
}

std::map<std::string, std::string> Responder::settings(const Model& model) const {
  const ResultFlags& flags = options_.results;
  const Preprocessing* preprocessing = reader_.preprocessing();
  std::map<std::string, std::string> settings{
      {"model", to_string(model.digest())},
      {"input folder", items_.root()},
      {"shared inputs", to_string(reader_.shared_digest())},
      {"shapes", join(options_.tensors.shapes)},
      {"preprocessing", preprocessing != nullptr ? as_flags(*preprocessing) : "none"},
      {"precision", options_.engine.precision + (options_.engine.int8_activations ? " with int8 activations" : "")},
      {"outputs", join(output_names_)},
      {"non-finite values", flags.allow_nonfinite ? "allowed" : "refused"},
      {"format", destination_.format}};
  if (destination_.format == "png" || destination_.format == "json") {
    settings["labels"] = digest_of_texts(answers_.labels);
    settings["task"] = format("{} --top {} --conf {} --iou {}{}", answers_.task, flags.top.value_or(kDefaultTop),
                              flags.confidence, flags.overlap, flags.plain_mask ? " --plain-mask" : "");
  }
  return settings;
}

std::vector<std::filesystem::path> Responder::result_paths(const std::string& path) const {
  if (!folder_) return {destination_.path};
  const std::string& format = destination_.format;
  const std::filesystem::path name = items_.relative_name(path);
  if (output_names_.size() == 1 || (format != "npy" && format != "txt")) return {folder_->path_of(name, "", format)};
  std::vector<std::filesystem::path> paths;
  paths.reserve(output_names_.size());
  for (const std::string& output : output_names_) paths.push_back(folder_->path_of(name, output, format));
  return paths;
}

std::string Responder::encode_picture(const Inference& inference, const Answer& answer) const {
  if (answer.mask && (options_.results.plain_mask || !inference.picture)) return encode_png(plain_mask(*answer.mask));
  if (answer.top || answer.detections || answer.mask) {
    if (!inference.picture) fail(Fault::Usage, "there is no picture to draw on, since the input is a tensor");
    return encode_png(draw_answer(*inference.picture, answer, answers_.labels));
  }
  const Preprocessing* preprocessing = reader_.preprocessing();
  if (preprocessing == nullptr) fail(Fault::Usage, "a PNG needs a model that takes a picture");
  return encode_png(output_picture(inference, *preprocessing));
}

void Responder::write_results(Report& report, const Inference& inference) const {
  const std::vector<std::filesystem::path> paths = result_paths(report.input);
  const std::string& format = destination_.format;
  report.file = paths.front();
  for (std::size_t i = 0; i < paths.size(); ++i) {
    const std::string content =
        format == "json"  ? to_json_line(report)
        : format == "png" ? encode_picture(inference, report.answer)
                          : encode_tensors(paths.size() > 1 ? report.outputs.subspan(i, 1) : report.outputs, format);
    write_file(paths[i], content);
  }
}

std::optional<Index> Responder::place_of_truth(const std::string& path, const std::vector<Prediction>& best) const {
  const Truth::Classes classes = truth_->of(path);
  if (classes.empty()) return std::nullopt;
  const auto found = std::ranges::find_first_of(best, classes, {}, &Prediction::index);
  return found == best.end() ? kDefaultTop : found - best.begin();
}

std::string Responder::text_of(const Report& report) const {
  if (options_.json) return to_json_line(report);
  return items_.is_dataset() ? to_text_line(report) : to_text_tables(report);
}

Record Responder::respond(Job& job) const {
  Inference& inference = job.inference;
  for (std::size_t i = 0; i < inference.outputs.size(); ++i) inference.outputs[i].name = output_names_.at(i);
  if (!options_.results.allow_nonfinite) require_finite(inference);
  Report report{.input = job.path,
                .outputs = inference.outputs,
                .answer = interpret(inference, answers_),
                .labels = answers_.labels};
  const bool has_task = answers_.task == "classify" || answers_.task == "detect" || answers_.task == "segment";
  report.summarise = !has_task && (!items_.is_dataset() || !report.answer.top);

  Record record{.path = job.path};
  if (destination_.kind == Destination::Kind::Stack) {
    record.row = inference.outputs.front().tensor;
  } else if (destination_.kind != Destination::Kind::None) {
    write_results(report, inference);
  }
  if (truth_) record.place_of_truth = place_of_truth(job.path, classify(*find_class_vector(inference), kDefaultTop));
  record.text = text_of(report);
  return record;
}

std::optional<Record> Responder::recall(const std::string& path) const {
  if (!options_.dataset.resume) return std::nullopt;
  const std::vector<std::filesystem::path> paths = result_paths(path);
  if (!std::ranges::all_of(paths, [&](const auto& result) { return folder_->holds(result); })) return std::nullopt;

  Record record{.path = path, .resumed = true};
  Report report{.input = path, .labels = answers_.labels, .file = paths.front(), .resumed = true};
  Inference stored;
  try {
    if (destination_.format == "json") {
      const std::string line = resumed_json_line(read_file(paths.front(), kMaxTensorFileBytes), path, report.answer);
      if (options_.json) record.text = line;
      if (truth_ && report.answer.top && options_.results.top.value_or(kDefaultTop) >= kDefaultTop) {
        record.place_of_truth = place_of_truth(path, *report.answer.top);
      }
    } else if (destination_.format.starts_with("np") && paths.size() == 1 &&
               (answers_.task == "classify" || (answers_.task.empty() && options_.json))) {
      // Classes follow from the outputs alone, so the record can be as complete as a new one.
      stored.outputs = read_arrays(paths.front());
      if (destination_.format == "npy") stored.outputs.front().name = output_names_.front();
      report.outputs = stored.outputs;
      report.answer = interpret(stored, answers_);
      if (truth_) record.place_of_truth = place_of_truth(path, classify(*find_class_vector(stored), kDefaultTop));
    }
  } catch (const Error&) {
    return std::nullopt;  // A result that has been damaged since is as good as missing.
  }
  if (record.text.empty()) record.text = text_of(report);
  return record;
}

Record Responder::failure(const std::string& path, const Error& error) const {
  const bool item_is_at_fault = error.fault() == Fault::BadInput || error.fault() == Fault::Mismatch;
  return {.path = path,
          .text = text_of({.input = path, .error = explain(error)}),
          .error = error,
          .ends_the_run = !item_is_at_fault || dynamic_cast<const LastingError*>(&error) != nullptr};
}

}  // namespace runner
