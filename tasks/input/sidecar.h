#pragma once

#include "core/model/model.h"
#include "tasks/heads/head_settings.h"
#include "tasks/input/picture_settings.h"
#include "tasks/sound/samples.h"

namespace runner {

inline constexpr std::string_view kTasks = "classify|detect|segment|matte|depth|text|image|raw";

/// What a caller, a sidecar, or the metadata inside a model, says about using the model.
struct ModelNotes {
  std::string origin;  ///< For messages.
  std::string task;
  PictureSettings image;
  std::vector<std::string> labels;
  std::string label_file;  ///< In place of `labels`. A sidecar's is relative to the sidecar.
  SampleRates rates;
  HeadNotes head;
  std::string likeliest_preset;  ///< By the shapes of the outputs, for a guess at the preprocessing.
};

/// Fails with `fault` unless it is one of `kTasks`.
void check_task(const std::string& task, Fault fault);
/// Fails with `Fault::BadInput`, naming the key at fault.
ModelNotes parse_sidecar(std::string_view text);
/// A model's sidecar and the label file that it names, as far as they can be found.
std::vector<std::string> sidecar_files(const std::filesystem::path& model);
/// The lines of an alphabet, of which one may be a space.
std::vector<std::string> letters_of(std::string_view text);

/// What the caller says, the sidecar if there is one, then the model's metadata. The first to say something decides it.
std::vector<ModelNotes> gather_notes(const Model& model, ModelNotes given, const Listener& warn);
std::string task_of(std::span<const ModelNotes> notes);
std::vector<std::string> labels_of(std::span<const ModelNotes> notes);
HeadNotes head_of(std::span<const ModelNotes> notes);
SampleRates rates_of(std::span<const ModelNotes> notes);

}  // namespace runner
