#pragma once

#include "runtime/engine/engine.h"
#include "tasks/heads/interpret.h"
#include "tasks/input/sample.h"

namespace runner {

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
};

/// A model on a device, from a file to its answer. It gives what the command line gives. Several threads may use it.
class Predictor {
 public:
  /// Fails with `Fault::Usage` if a setting is out of range.
  explicit Predictor(const std::filesystem::path& model, const PredictorSettings& settings = {});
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

  const Model& model() const;
  /// The classes' names. Empty if nothing gives them.
  const std::vector<std::string>& labels() const;

 private:
  Result predict(const Sample& sample);

  struct State;
  std::unique_ptr<State> state_;
};

/// Opens `settings.recogniser`, with the device and the labels of those settings.
LineReader open_recogniser(const PredictorSettings& settings);

}  // namespace runner
