#pragma once

#include <chrono>
#include <variant>

#include "core/model/stateful_model.h"
#include "runtime/engine/engine.h"
#include "tasks/heads/interpret.h"
#include "tasks/input/sample.h"

namespace runner {

inline constexpr Index kDefaultCacheLength = 2048;

struct PredictorSettings {
  DeviceOptions device;
  EngineOptions engine;  ///< Its `warn` hears every warning that has no listener of its own.
  InputSettings inputs;
  PictureSettings picture;
  AnswerSettings answers;  ///< What it leaves empty of the task, the labels and the head comes from the model's notes.
  LoadOptions loading;
  std::string label_file;  ///< In place of `answers.labels`.
  /// A second model, which reads each line of text that the first finds. The labels are then its alphabet.
  std::filesystem::path recogniser;
  bool keeps_outputs = true;  ///< Otherwise a result may lack them, since only its answer has to leave the device.
  std::vector<StateLink> state;
  /// How many positions a model's attention layers keep from run to run, if they have caches. With 0 they keep none.
  std::optional<Index> cache_length;
};

/// A model on a device, from a file to its answer. It gives what the command line gives. Several threads may use it.
class Predictor {
 public:
  /// Fails with `Fault::Usage` if a setting is out of range.
  explicit Predictor(const std::filesystem::path& model, const PredictorSettings& settings = {});
  /// For a model that is loaded already, so that `settings.loading` has no effect.
  explicit Predictor(const ModelPtr& model, const PredictorSettings& settings = {});
  ~Predictor();

  struct Result {
    Inference inference;
    Answer answer;
  };
  /// Takes a picture, a sound, an .npy or an .npz.
  Result predict(const std::filesystem::path& input);
  Result predict(Picture picture);
  /// One for each input, by name. A sole input's may have no name.
  Result predict(const std::vector<NamedTensor>& arrays);

  struct Content {
    std::string bytes;  ///< Of a file.
  };
  using Input = std::variant<std::filesystem::path, Content, Picture, std::vector<NamedTensor>>;
  Result predict_any(Input input);

  /// Runs the model on tensors as they are, with no preprocessing and no head. `wanted` names any tensors; empty means
  /// the model's outputs. A feed for an input that has state replaces that state.
  std::vector<Tensor> run(std::span<const NamedTensor> feeds, std::span<const std::string> wanted = {});
  /// Forgets the state, and empties the attention caches.
  void reset();

  /// Without the inputs and outputs that carry state.
  const Model& model() const;
  /// Of the first device.
  const Engine& engine() const;
  /// The classes' names. Empty if nothing gives them.
  const std::vector<std::string>& labels() const;

 private:
  friend class PredictionStream;
  struct State;
  std::unique_ptr<State> state_;
};

/// Answers many items at a dataset's speed: on all cores and in batches, yet in order. It is for one thread, and the
/// predictor must outlive it. Items that have not been started when it is destroyed are dropped.
class PredictionStream {
 public:
  /// `count` is how many items there will be. Whatever is not given is chosen.
  PredictionStream(Predictor& predictor, std::optional<Index> count, std::optional<Index> batch = {},
                   std::optional<Index> threads = {});
  ~PredictionStream();

  /// Called on one of the stream's threads, in any order.
  using Answered = std::function<void(const Predictor::Result&)>;
  /// Only `take` makes room.
  bool has_room() const;
  void push(Predictor::Input input, Answered answered);
  /// For each of the items that are next in order and finish within `patience`, its error if it has one.
  std::vector<std::optional<Error>> take(std::chrono::milliseconds patience);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// Opens `settings.recogniser`, with the device and the labels of those settings.
LineReader open_recogniser(const PredictorSettings& settings);

}  // namespace runner
