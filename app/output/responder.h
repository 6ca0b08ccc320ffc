#pragma once

#include "app/dataset/job.h"
#include "app/dataset/truth.h"
#include "app/output/result_files.h"
#include "tasks/heads/interpret.h"
#include "tasks/input/sample.h"

namespace runner {

/// Turns an item's outputs into its answer, its files and its record. Several threads may use it at once.
class Responder {
 public:
  /// Checks the flags on results, and prepares the folder that they go to.
  Responder(const Model& model, const Options& options, std::span<const ModelNotes> notes, const SampleReader& reader,
            const Items& items);

  const Destination& destination() const { return files_->destination(); }
  bool needs_pictures() const { return destination().holds_pictures(); }

  /// The record of an item that an earlier run finished, if this run resumes it. Comes before the item is read.
  std::optional<Record> recall(const std::string& path) const;
  Record respond(Job& job) const;
  /// For an item that was only read.
  Record readable(const std::string& path) const { return {.path = path, .text = text_of({.input = path})}; }
  Record failure(const std::string& path, const Error& error) const;

 private:
  Picture picture_of(const Inference& inference, const Answer& answer) const;
  std::optional<Record> recall_from(const std::string& path, std::span<const std::filesystem::path> files) const;
  std::optional<Index> place_of_truth(const std::string& path, const Inference& inference) const;
  std::string text_of(const Report& report) const;
  FolderSettings settings(const Model& model, const Destination& destination) const;

  const Options& options_;
  const SampleReader& reader_;
  const Items& items_;
  AnswerSettings answers_;
  std::vector<std::string> output_names_;
  std::optional<Truth> truth_;
  std::optional<ResultFiles> files_;
};

}  // namespace runner
