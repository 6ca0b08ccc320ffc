#include "tasks/predictor.h"

#include "core/base/error.h"
#include "formats/load.h"
#include "tasks/answerer.h"

namespace runner {
namespace {

/// Passes `engine.warn` on, and leaves the labels to the recogniser if there is one.
PredictorSettings settled(PredictorSettings settings) {
  for (Listener* warn : {&settings.inputs.warn, &settings.answers.warn, &settings.loading.warn}) {
    if (!*warn) *warn = settings.engine.warn;
  }
  if (settings.recogniser.empty()) return settings;
  settings.answers.read_line = open_recogniser(settings);
  if (settings.answers.task.empty()) settings.answers.task = "text";
  settings.answers.labels.clear();
  settings.label_file.clear();
  return settings;
}

ModelPtr load_supported(const std::filesystem::path& path, const LoadOptions& options) {
  ModelPtr model = load_model(path, options);
  model->require_supported();
  return model;
}

ModelNotes notes_in(const PredictorSettings& settings) {
  return {.origin = "the settings",
          .task = settings.answers.task,
          .image = settings.picture,
          .labels = settings.answers.labels,
          .label_file = settings.label_file,
          .head = settings.answers.head};
}

}  // namespace

struct Predictor::State {
  std::filesystem::path path;
  PredictorSettings settings;
  ModelPtr model = load_supported(path, settings.loading);
  DevicePool devices{model, {}, settings.device, settings.engine};
  std::vector<ModelNotes> notes = gather_notes(*model, notes_in(settings), settings.answers.warn);
  SampleReader reader{*model, settings.inputs, notes};
  Answerer answerer{*model, {}, with_notes(settings.answers, notes), settings.device.max_memory};
  Batcher batcher{*model, {}, devices, {.tail = answerer.tail(settings.keeps_outputs)}};
};

Predictor::Predictor(const std::filesystem::path& model, const PredictorSettings& settings)
    : state_(new State{model, settled(settings)}) {
  state_->devices.members();  // Throws if there is no device.
}

Predictor::~Predictor() = default;

Predictor::Result Predictor::predict(const Sample& sample) {
  const Answerer& answerer = state_->answerer;
  Inference inference = answerer.begin(sample, state_->batcher, state_->devices);
  if (!inference.stitched) answerer.complete(inference, state_->batcher.run(sample.feeds));
  Answer answer = answerer.answer(inference);
  return {std::move(inference), std::move(answer)};
}

Predictor::Result Predictor::predict(const std::filesystem::path& input) {
  return predict(naming_errors(input.string(), [&] { return state_->reader.read(input.string()); }));
}

Predictor::Result Predictor::predict(Picture picture) {
  return predict(state_->reader.read(std::move(picture)));
}

Predictor::Result Predictor::predict(const std::vector<NamedTensor>& arrays) {
  return predict(state_->reader.read(arrays));
}

const Model& Predictor::model() const {
  return *state_->model;
}

const std::vector<std::string>& Predictor::labels() const {
  return state_->answerer.settings().labels;
}

LineReader open_recogniser(const PredictorSettings& settings) {
  const auto predictor = std::make_shared<Predictor>(
      settings.recogniser, PredictorSettings{.device = settings.device,
                                             .engine = settings.engine,
                                             .answers = {.task = "text", .labels = settings.answers.labels},
                                             .label_file = settings.label_file,
                                             .keeps_outputs = false});
  if (predictor->labels().empty())
    fail(Fault::Usage, {"labels", ": give it with {}"}, "reading text needs the recogniser's alphabet");
  return [predictor, name = settings.recogniser.string()](Picture line) {
    const std::vector<TextLine> lines = *predictor->predict(std::move(line)).answer.lines;
    if (lines.size() != 1 || !lines.front().text) fail(Fault::Usage, "{} finds text, and doesn't read it", name);
    return lines.front();
  };
}

}  // namespace runner
