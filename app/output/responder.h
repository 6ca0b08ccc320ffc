#pragma once

#include "app/dataset/job.h"
#include "app/dataset/truth.h"
#include "app/output/result_files.h"
#include "tasks/answerer.h"
#include "tasks/draw/draw.h"

namespace runner {

/// Turns an item's outputs into its answer, its files and its record. Several threads may use it at once.
class Responder {
 public:
  /// Checks the flags on results, and prepares the folder that they go to.
  Responder(const Model& model, const Options& options, std::span<const ModelNotes> notes, const SampleReader& reader,
            const Items& items);

  const Destination& destination() const { return files_->destination(); }
  const Answerer& answerer() const { return *answerer_; }
  /// For the batcher.
  Tail tail() const;

  /// The record of an item that an earlier run finished, if this run resumes it. Comes before the item is read.
  std::optional<Record> recall(const std::string& path) const;
  Record respond(const Job& job) const;
  /// For an item that was only read.
  Record readable(const std::string& path) const { return {.path = path, .text = text_of({.input = path})}; }
  Record failure(const std::string& path, const Error& error) const;

 private:
  const AnswerSettings& answers() const { return answerer_->settings(); }
  bool shows_ranges(bool has_top) const;
  std::optional<Record> recall_from(const std::string& path, std::span<const std::filesystem::path> files) const;
  std::optional<Index> place_of_truth(const std::string& path, const Inference& inference) const;
  std::string text_of(const Report& report) const;
  FolderSettings settings(const Model& model, const Destination& destination) const;

  const Options& options_;
  const SampleReader& reader_;
  const Items& items_;
  std::optional<Answerer> answerer_;
  DrawSettings drawing_;
  std::optional<Truth> truth_;
  std::optional<ResultFiles> files_;
};

}  // namespace runner
