#pragma once

#include "core/model/model.h"
#include "tasks/input/picture_settings.h"
#include "tasks/sound/samples.h"

namespace runner {

/// What a caller, a sidecar, or the metadata inside a model, says about using the model.
struct ModelNotes {
  std::string origin;  ///< For messages.
  std::string task;
  PictureSettings image;
  std::vector<std::string> labels;
  std::string label_file;  ///< In place of `labels`. A sidecar's is relative to the sidecar.
  SampleRates rates;
};

/// Fails with `Fault::BadInput`, naming the key at fault.
ModelNotes parse_sidecar(std::string_view text);
/// Reads the JSON that Ultralytics leaves in `bizCode`. Any other text says nothing.
ModelNotes parse_ultralytics_metadata(std::string_view text);

/// What the caller says, the sidecar if there is one, then the model's metadata. The first to say something decides it.
std::vector<ModelNotes> gather_notes(const Model& model, ModelNotes given, const Listener& warn);
std::string task_of(std::span<const ModelNotes> notes);
std::vector<std::string> labels_of(std::span<const ModelNotes> notes);
SampleRates rates_of(std::span<const ModelNotes> notes);

}  // namespace runner
