#include "tasks/predictor.h"

#include "core/base/error.h"
#include "formats/load.h"
#include "tasks/answerer.h"
#include "tasks/stream.h"
#include "tasks/tensor_runner.h"

namespace runner {
namespace {

/// Passes `engine.warn` on, and leaves the labels to the recogniser if there is one.
PredictorSettings settled(PredictorSettings settings) {
  for (Listener* warn : {&settings.inputs.warn, &settings.answers.warn}) {
    if (!*warn) *warn = settings.engine.warn;
  }
  if (settings.recogniser.empty()) return settings;
  settings.answers.read_line = open_recogniser(settings);
  if (settings.answers.task.empty()) settings.answers.task = "text";
  settings.answers.labels.clear();
  settings.label_file.clear();
  return settings;
}

ModelPtr load_for(const std::filesystem::path& path, const PredictorSettings& settings) {
  LoadOptions options = settings.loading;
  if (!options.warn) options.warn = settings.engine.warn;
  return load_model(path, options);
}

ModelPtr runnable(const ModelPtr& model, const PredictorSettings& settings) {
  model->require_supported();
  const Index usual_length = model->summary().caches_attention ? kDefaultCacheLength : 0;
  return with_state(model, {settings.state, settings.cache_length.value_or(usual_length)});
}

Sample read_input(const SampleReader& reader, Predictor::Input input) {
  if (const auto* path = std::get_if<std::filesystem::path>(&input)) return reader.read(path->string());
  if (const auto* content = std::get_if<Predictor::Content>(&input)) return reader.read("the file", content->bytes);
  if (auto* picture = std::get_if<Picture>(&input)) return reader.read(std::move(*picture));
  return reader.read(std::get<std::vector<NamedTensor>>(input));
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
  std::shared_ptr<Batcher> make_batcher(BatchSettings batches) const {
    batches.tail = answerer.tail(settings.keeps_outputs);
    batches.warn = settings.engine.warn;
    batches.refuses_nonfinite = !settings.answers.allow_nonfinite;
    return std::make_shared<Batcher>(*model, std::vector<std::string>(), devices, batches);
  }

  /// Streams that batch alike share their compiled graphs. State has only one home.
  std::shared_ptr<Batcher> batcher_for(const BatchSettings& batches) {
    constexpr std::size_t kMostKept = 3;
    if (batcher->sequence() != nullptr && (batches.automatic || batches.size == 1)) return batcher;
    const std::scoped_lock lock(mutex);
    const std::tuple key{batches.size, batches.automatic, batches.lanes_per_device};
    if (!stream_batchers.contains(key)) {
      if (stream_batchers.size() == kMostKept) stream_batchers.clear();
      stream_batchers.emplace(key, make_batcher(batches));
    }
    return stream_batchers.at(key);
  }

  Result answer(Inference inference) const {
    Answer answer = answerer.answer(inference);
    return {std::move(inference), std::move(answer)};
  }

  ModelPtr model;
  PredictorSettings settings;
  DevicePool devices{model, {}, settings.device, settings.engine};
  std::vector<ModelNotes> notes = gather_notes(*model, notes_in(settings), settings.answers.warn);
  SampleReader reader{*model, settings.inputs, notes};
  Answerer answerer{*model, {}, with_notes(settings.answers, notes), settings.device.max_memory};
  std::shared_ptr<Batcher> batcher = make_batcher({});
  TensorRunner tensors{model, devices, batcher->sequence(), settings.inputs.shapes};
  std::mutex mutex;  ///< Guards the rest.
  std::map<std::tuple<Index, bool, int>, std::shared_ptr<Batcher>> stream_batchers;
};

Predictor::Predictor(const std::filesystem::path& model, const PredictorSettings& settings)
    : Predictor(load_for(model, settings), settings) {}

Predictor::Predictor(const ModelPtr& model, const PredictorSettings& settings)
    : state_(new State{runnable(model, settings), settled(settings)}) {
  state_->devices.members();  // Throws if there is no device.
}

Predictor::~Predictor() = default;

Predictor::Result Predictor::predict_any(Input input) {
  const auto read = [&] { return read_input(state_->reader, std::move(input)); };
  const auto* path = std::get_if<std::filesystem::path>(&input);
  const Sample sample = path != nullptr ? naming_errors(path->string(), read) : read();
  Inference inference = state_->answerer.begin(sample, *state_->batcher, state_->devices);
  if (!inference.stitched) state_->answerer.complete(inference, state_->batcher->run(sample.feeds));
  return state_->answer(std::move(inference));
}

Predictor::Result Predictor::predict(const std::filesystem::path& input) {
  return predict_any(input);
}

Predictor::Result Predictor::predict(Picture picture) {
  return predict_any(std::move(picture));
}

Predictor::Result Predictor::predict(const std::vector<NamedTensor>& arrays) {
  return predict_any(arrays);
}

std::vector<Tensor> Predictor::run(std::span<const NamedTensor> feeds, std::span<const std::string> wanted) {
  return state_->tensors.run(feeds, wanted);
}

void Predictor::reset() {
  if (Sequence* sequence = state_->batcher->sequence()) {
    sequence->with_session(sequence->take_turn(), &StatefulSession::reset);
  }
}

const Engine& Predictor::engine() const {
  return state_->devices.members().front()->engine;
}

const Model& Predictor::model() const {
  return *state_->model;
}

const std::vector<std::string>& Predictor::labels() const {
  return state_->answerer.settings().labels;
}

struct PredictionStream::State {
  struct Item : StreamItem {
    Item(const State& stream, Predictor::Input source, Answered on_answer)
        : owner(stream.owner), batcher(*stream.batcher), input(std::move(source)), answered(std::move(on_answer)) {}

    bool start(Batcher::Finished finished) override {
      Sequence::Turn own = std::move(turn);
      const Sample sample = read_input(owner.reader, std::move(input));
      inference = owner.answerer.begin(sample, batcher, owner.devices);
      if (inference.stitched) {
        answered(owner.answer(std::move(inference)));
        return false;
      }
      batcher.add(sample.feeds, std::move(finished), std::move(own));
      return true;
    }

    void finish(Outcome outcome) override {
      owner.answerer.complete(inference, std::move(outcome));
      answered(owner.answer(std::move(inference)));
    }

    void fail(const Error& failure) override { error = failure; }

    const Predictor::State& owner;
    Batcher& batcher;
    Predictor::Input input;
    Answered answered;
    Sequence::Turn turn = batcher.take_turn();
    Inference inference;
    std::optional<Error> error;
  };

  Predictor::State& owner;
  StreamPlan plan;
  std::shared_ptr<Batcher> batcher = owner.batcher_for(plan.batches);
  Stream<Item> stream{batcher.get(), plan.stream};
};

PredictionStream::PredictionStream(Predictor& predictor, std::optional<Index> count, std::optional<Index> batch,
                                   std::optional<Index> threads) {
  constexpr Index kMostThreads = 1024;
  for (const auto& [setting, value, most] :
       {std::tuple{"batch", batch, kMaxBatch}, {"threads", threads, kMostThreads}}) {
    if (value && (*value < 1 || *value > most)) {
      fail(Fault::Usage, {setting, format("; {{}} is from 1 to {}", most)}, "{} is out of range", *value);
    }
  }
  Predictor::State& owner = *predictor.state_;
  state_.reset(new State{owner, plan_stream({owner.reader.types(), count, batch, threads}, &owner.devices)});
}

PredictionStream::~PredictionStream() = default;

bool PredictionStream::has_room() const {
  return state_->stream.has_room();
}

void PredictionStream::push(Predictor::Input input, Answered answered) {
  state_->stream.push(std::make_unique<State::Item>(*state_, std::move(input), std::move(answered)));
}

std::vector<std::optional<Error>> PredictionStream::take(std::chrono::milliseconds patience) {
  std::vector<std::optional<Error>> errors;
  const auto items = state_->stream.take(patience);
  for (const auto& item : *items) errors.push_back(item->error);
  return errors;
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
