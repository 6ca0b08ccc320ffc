#pragma once

#include "runtime/engine/engine.h"
#include "tasks/heads/interpret.h"
#include "tasks/input/sample.h"

namespace runner {

struct PredictorSettings {
  DeviceOptions device;
  EngineOptions engine;  ///< Its `warn` hears every warning.
  InputSettings inputs;
  PictureSettings picture;
  AnswerSettings answers;  ///< An empty task or list of labels is taken from the sidecar, or from the model.
  bool allow_nonfinite = false;
};

/// A model on a device, from a file to its answer. It gives what the command line gives. Several threads may use it.
class Predictor {
 public:
  explicit Predictor(const std::filesystem::path& model, const PredictorSettings& settings = {});
  ~Predictor();

  struct Result {
    Inference inference;
    Answer answer;
  };
  /// Takes a picture, an .npy or an .npz.
  Result predict(const std::filesystem::path& input);

  const Model& model() const;
  /// The classes' names. Empty if nothing gives them.
  const std::vector<std::string>& labels() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace runner
