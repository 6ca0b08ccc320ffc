#pragma once

#include "runtime/batch/batcher.h"
#include "tasks/heads/interpret.h"
#include "tasks/input/sample.h"
#include "tasks/tiles.h"

namespace runner {

/// Fills in the task, the labels and the head, which are whatever the first of the notes says.
AnswerSettings with_notes(AnswerSettings settings, std::span<const ModelNotes> notes);

/// What lies on either side of a batcher, on the way from a sample to its answer. Several threads may use it.
///
///     begin -> the batcher, with `tail` -> complete -> answer
class Answerer {
 public:
  /// `wanted` names the tensors that the batcher gives; empty means the model's outputs.
  Answerer(const Model& model, const std::vector<std::string>& wanted, AnswerSettings settings,
           std::optional<Index> max_memory);

  /// For the batcher. Without `keeps_outputs`, only the answer is sure to come back from the device.
  Tail tail(bool keeps_outputs) const;

  /// A picture that needs tiles is run here, on this thread. Its inference is then `stitched`, and complete.
  Inference begin(const Sample& sample, Batcher& batcher, const DevicePool& devices) const;
  /// Fails with `Fault::Mismatch` if an output holds NaN or infinity, unless the settings allow that.
  void complete(Inference& inference, Outcome outcome) const;
  Answer answer(const Inference& inference) const { return interpreter_.interpret(inference); }

  const AnswerSettings& settings() const { return interpreter_.settings(); }
  const std::vector<std::string>& output_names() const { return names_; }

 private:
  Inference inference_of(const Sample& sample) const;
  std::vector<OutputType> output_types(std::span<const TensorType> types, std::span<const AxisOrder> orders) const;
  std::optional<TileGrid> tiles_for(const Sample& sample, const DevicePool& devices) const;

  const Model& model_;
  const bool gives_outputs_;  ///< And not inner tensors.
  const std::vector<std::string> names_;
  const Interpreter interpreter_;
  const std::optional<Index> max_memory_;

  mutable std::once_flag studied_;
  mutable std::optional<PictureMapping> mapping_;
};

}  // namespace runner
