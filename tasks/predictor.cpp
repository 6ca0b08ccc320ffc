#include "tasks/predictor.h"

#include <future>

#include "core/base/error.h"
#include "formats/load.h"
#include "runtime/batch/batcher.h"

namespace runner {

struct Predictor::State {
  PredictorSettings settings;
  ModelPtr model;
  DevicePool devices{model, {}, settings.device, settings.engine};
  std::vector<ModelNotes> notes = gather_notes(
      *model, {"the settings", settings.answers.task, settings.picture, settings.answers.labels}, settings.engine.warn);
  SampleReader reader{*model, settings.inputs, notes};
  Batcher batcher{*model, {}, devices, {}};
};

Predictor::Predictor(const std::filesystem::path& model, const PredictorSettings& settings)
    : state_(new State{settings, load_model(model, {.warn = settings.engine.warn})}) {
  state_->model->require_supported();
  state_->settings.answers.task = task_of(state_->notes);
  state_->settings.answers.labels = labels_of(state_->notes);
  state_->settings.answers.warn = settings.engine.warn;
  state_->devices.members();  // Throws if there is no device.
}

Predictor::~Predictor() = default;

Predictor::Result Predictor::predict(const std::filesystem::path& input) {
  const Sample sample = naming_errors(input.string(), [&] { return state_->reader.read(input); });
  const auto promise = std::make_shared<std::promise<Outcome>>();
  state_->batcher.add(sample.feeds, [promise](Outcome outcome) { promise->set_value(std::move(outcome)); });
  Outcome outcome = promise->get_future().get();
  if (outcome.failure) std::rethrow_exception(outcome.failure);

  Inference inference{.orders = std::move(outcome.orders), .framing = sample.framing, .picture = sample.picture};
  for (const std::string& name : model().summary().outputs) {
    inference.outputs.push_back({name, outcome.outputs[inference.outputs.size()]});
  }
  if (!state_->settings.allow_nonfinite) require_finite(inference);
  Answer answer = interpret(inference, state_->settings.answers);
  return {std::move(inference), std::move(answer)};
}

const Model& Predictor::model() const {
  return *state_->model;
}

const std::vector<std::string>& Predictor::labels() const {
  return state_->settings.answers.labels;
}

}  // namespace runner
