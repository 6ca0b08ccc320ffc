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

  const Destination destination = choose_destination(options, items, answers_.task);
  if (!options.dataset.truth.empty()) truth_.emplace(options.dataset.truth, answers_.labels, items);
  files_.emplace(options, items, destination, output_names_, rates_of(notes),
                 [&] { return settings(model, destination); });
}

/// Folders from earlier releases resume only while the same flags give the same keys and values here.
FolderSettings Responder::settings(const Model& model, const Destination& destination) const {
  const ResultFlags& flags = options_.results;
  const Preprocessing* preprocessing = reader_.preprocessing();
  FolderSettings settings{
      {"model", to_string(model.digest())},
      {"input folder", items_.root()},
      {"shared inputs", to_string(reader_.shared_digest())},
      {"shapes", join(options_.tensors.shapes)},
      {"preprocessing", preprocessing != nullptr ? as_flags(*preprocessing) : "none"},
      {"precision", options_.engine.precision + (options_.engine.int8_activations ? " with int8 activations" : "")},
      {"outputs", join(output_names_)},
      {"non-finite values", flags.allow_nonfinite ? "allowed" : "refused"},
      {"format", destination.format}};
  if (destination.holds_pictures() || destination.format == "json") {
    settings["labels"] = digest_of_texts(answers_.labels);
    settings["task"] = format("{} --top {} --conf {} --iou {}{}", answers_.task, flags.top.value_or(kDefaultTop),
                              flags.confidence, flags.overlap, flags.plain_mask ? " --plain-mask" : "");
  }
  return settings;
}

Picture Responder::picture_of(const Inference& inference, const Answer& answer) const {
  if (answer.mask && (options_.results.plain_mask || !inference.picture)) return plain_mask(*answer.mask);
  if (answer.top || answer.detections || answer.mask) {
    if (!inference.picture) fail(Fault::Usage, "there is no picture to draw on, since the input is a tensor");
    return draw_answer(*inference.picture, answer, answers_.labels);
  }
  const Preprocessing* preprocessing = reader_.preprocessing();
  if (preprocessing == nullptr) fail(Fault::Usage, "writing a picture needs a model that takes a picture");
  return output_picture(inference, *preprocessing);
}

std::optional<Index> Responder::place_of_truth(const std::string& path, const Inference& inference) const {
  const Tensor& scores = *find_class_vector(inference);
  truth_->require_classes(scores.size());
  return truth_->place_among(path, classify(scores, kDefaultTop));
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
  if (truth_) record.place_of_truth = place_of_truth(job.path, inference);
  files_->store(report, inference, [&] { return picture_of(inference, report.answer); }, record);
  record.text = text_of(report);
  return record;
}

std::optional<Record> Responder::recall(const std::string& path) const {
  const std::vector<std::filesystem::path> files = files_->earlier(path);
  std::optional<Record> record = files.empty() ? std::nullopt : recall_from(path, files);
  if (!record) files_->begin(path);
  return record;
}

std::optional<Record> Responder::recall_from(const std::string& path,
                                             std::span<const std::filesystem::path> files) const {
  Record record{.path = path, .resumed = true};
  Report report{.input = path, .labels = answers_.labels, .file = files.front(), .resumed = true};
  Inference stored;
  try {
    if (destination().format == "json") {
      const std::string line = resumed_json_line(read_file(files.front(), kMaxTensorFileBytes), path, report.answer);
      if (options_.json) record.text = line;
      if (truth_ && report.answer.top && options_.results.top.value_or(kDefaultTop) >= kDefaultTop) {
        record.place_of_truth = truth_->place_among(path, *report.answer.top);
      }
    } else if (destination().format.starts_with("np") && files.size() == 1 &&
               (answers_.task == "classify" || (answers_.task.empty() && options_.json))) {
      // Classes follow from the outputs alone, so the record can be as complete as a new one.
      stored.outputs = read_arrays(files.front());
      if (destination().format == "npy") stored.outputs.front().name = output_names_.front();
      report.outputs = stored.outputs;
      report.answer = interpret(stored, answers_);
      if (truth_) record.place_of_truth = place_of_truth(path, stored);
    }
  } catch (const LastingError&) {
    throw;
  } catch (const Error&) {
    return std::nullopt;  // A result that has been damaged since is as good as missing.
  }
  if (record.text.empty()) record.text = text_of(report);
  return record;
}

Record Responder::failure(const std::string& path, const Error& error) const {
  const bool item_is_at_fault = (error.fault() == Fault::BadInput || error.fault() == Fault::Mismatch) &&
                                dynamic_cast<const LastingError*>(&error) == nullptr;
  files_->abandon(path, item_is_at_fault);
  return {.path = path,
          .text = text_of({.input = path, .error = explain(error)}),
          .error = error,
          .ends_the_run = !item_is_at_fault};
}

}  // namespace runner
