#pragma once

#include "app/options.h"
#include "core/model/stateful_model.h"
#include "runtime/engine/engine.h"
#include "tasks/input/sample.h"

// From flags to a model's inputs.
namespace runner {

/// What the flags, the sidecar and the model say.
std::vector<ModelNotes> gather_notes(const Model& model, const Options& options);
/// From `--shape` and `-i`.
InputSettings input_settings(const Model& model, const Options& options);
/// From `--state` and `--cache-length`, with the first state that `-i` gives.
StateSettings state_settings(const Model& model, const Options& options);

/// For commands that need a single sample. Errors name the file.
Sample read_sample(const SampleReader& reader, const std::string& path);
std::vector<Tensor> load_inputs(const Model& model, const Options& options, const std::string& path,
                                Evaluator& evaluator);
/// The inputs that `path` and the `-i` flags give, or seeded ones if there is neither. An open batch is then 1, and any
/// other open extent must come from a flag.
std::vector<Tensor> given_or_seeded_inputs(const Model& model, const Options& options, const std::string& path,
                                           Engine& engine);

}  // namespace runner
