#include "app/output/responder.h"

#include <cstdlib>

#include "app/log.h"
#include "app/setup.h"
#include "app/spelling.h"
#include "core/base/text.h"
#include "tasks/files/tensor_file.h"
#include "tasks/limits.h"
#include "tasks/predictor.h"

namespace runner {
namespace {

std::string digest_of_texts(std::span<const std::string> texts) {
  return texts.empty() ? "none"
                       : format("{} names with digest {}", texts.size(), to_string(Hasher().add(texts).finish()));
}

AnswerSettings answer_settings(const Options& options, std::span<const ModelNotes> notes) {
  const ResultFlags& flags = options.results;
  AnswerSettings given{.top = flags.top,
                       .tile = flags.tile,
                       .allow_nonfinite = flags.allow_nonfinite,
                       .warn = warn_once,
                       .explain = note_once};
  given.confidence = flags.confidence.value_or(given.confidence);
  given.overlap = flags.overlap.value_or(given.overlap);
  // What a sidecar says about the outputs doesn't hold for inner tensors.
  AnswerSettings answers = with_notes(given, options.tensors.wanted.empty() ? notes : notes.first(1));
  if (answers.task.empty() && !options.dataset.truth.empty()) answers.task = "classify";
  if (answers.task.empty() && flags.plain_mask) answers.task = "segment";
  if (answers.task != "classify" && !options.dataset.truth.empty())
    fail(Fault::Usage, "--truth is for the task 'classify', not '{}'", answers.task);
  if (!flags.recogniser.empty() && !options.dataset.decode_only) {
    answers.read_line = open_recogniser({.device = device_options(options.device),
                                         .engine = engine_options(options.engine),
                                         .label_file = flags.labels,
                                         .recogniser = flags.recogniser});
  }
  return answers;
}

DrawSettings draw_settings(const ResultFlags& flags, std::span<const std::string> labels) {
  DrawSettings drawing{.labels = labels, .plain = flags.plain_mask, .warn = warn_once};
  const auto add = [&](const char* variable, const char* folder) {
    if (const char* root = std::getenv(variable)) drawing.font_folders.push_back(std::filesystem::path(root) / folder);
  };
  add("XDG_DATA_HOME", "fonts");
  add("HOME", ".local/share/fonts");
  add("HOME", ".fonts");
  return drawing;
}

}  // namespace

Responder::Responder(const Model& model, const Options& options, std::span<const ModelNotes> notes,
                     const SampleReader& reader, const Items& items)
    : options_(options), reader_(reader), items_(items) {
  AnswerSettings wanted = answer_settings(options, notes);
  const Destination destination = choose_destination(options, items, wanted.task);
  wanted.wants_picture = destination.holds_pictures();
  answerer_.emplace(model, options.tensors.wanted, std::move(wanted), device_options(options.device).max_memory);
  drawing_ = draw_settings(options.results, answers().labels);
  if (!options.dataset.truth.empty()) truth_.emplace(options.dataset.truth, answers().labels, items);
  files_.emplace(options, items, destination, answerer_->output_names(), rates_of(notes),
                 [&] { return settings(model, destination); });
}

bool Responder::shows_ranges(bool has_top) const {
  const std::string& task = answers().task;
  return (task.empty() || task == "raw" || task == "image") && (!items_.is_dataset() || !has_top);
}

Tail Responder::tail() const {
  const std::string& format = destination().format;
  const bool writes_tensors = !format.empty() && format != "json" && !destination().holds_pictures();
  const bool prints_text = !options_.json && destination().kind != Destination::Kind::Stream;
  return answerer_->tail(writes_tensors || truth_ || (prints_text && shows_ranges(answers().task.empty())));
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
      {"outputs", join(answerer_->output_names())},
      {"non-finite values", flags.allow_nonfinite ? "allowed" : "refused"},
      {"format", destination.format}};
  if (options_.seed != 0) settings["seed"] = std::to_string(options_.seed);
  if (destination.holds_pictures() || destination.format == "json") {
    settings["labels"] = digest_of_texts(answers().labels);
    settings["task"] = format("{} --top {} --conf {} --iou {}{}", answers().task, flags.top.value_or(kDefaultTop),
                              answers().confidence, answers().overlap, flags.plain_mask ? " --plain-mask" : "");
    for (const auto& [key, value] : answers().head) settings["head"] += format(" {}={}", key, value);
    if (flags.tile) settings["tile"] = std::to_string(*flags.tile);
    const auto digest_of_file = [](const std::string& path) {
      return path.empty() ? "" : to_string(digest_of(as_bytes(FileContent(path, kMaxTensorFileBytes).bytes)));
    };
    if (!flags.recogniser.empty())
      settings["recogniser"] = digest_of_file(flags.recogniser) + digest_of_file(flags.labels);
  }
  return settings;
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

Record Responder::respond(const Job& job) const {
  const Inference& inference = job.inference;
  Report report{.input = job.path,
                .types = inference.signature.outputs,
                .outputs = inference.outputs,
                .answer = answerer_->answer(inference),
                .labels = answers().labels};
  report.summarise = shows_ranges(report.answer.top.has_value());

  Record record{.path = job.path};
  if (truth_) record.place_of_truth = place_of_truth(job.path, inference);
  files_->store(report, inference, [&] { return picture_of(inference, report.answer, drawing_); }, record);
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
  Report report{.input = path, .labels = answers().labels, .file = files.front(), .resumed = true};
  Inference stored;
  try {
    if (destination().format == "json") {
      const std::string line = resumed_json_line(read_file(files.front(), kMaxTensorFileBytes), path, report.answer);
      if (options_.json) record.text = line;
      if (truth_ && report.answer.top && options_.results.top.value_or(kDefaultTop) >= kDefaultTop) {
        record.place_of_truth = truth_->place_among(path, *report.answer.top);
      }
    } else if (destination().format.starts_with("np") && files.size() == 1 &&
               (answers().task == "classify" || (answers().task.empty() && options_.json))) {
      // Classes follow from the outputs alone, so the record can be as complete as a new one.
      stored.outputs = read_arrays(files.front());
      if (destination().format == "npy") stored.outputs.front().name = answerer_->output_names().front();
      stored.signature = signature_of(stored.outputs);
      report.types = stored.signature.outputs;
      report.outputs = stored.outputs;
      report.answer = answerer_->answer(stored);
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
