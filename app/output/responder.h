#pragma once

#include "app/dataset/job.h"
#include "app/dataset/truth.h"
#include "app/output/destination.h"
#include "app/output/report.h"
#include "tasks/heads/interpret.h"
#include "tasks/input/sample.h"

namespace runner {

/// Turns an item's outputs into its answer, its files and its record. Several threads may use it at once.
class Responder {
 public:
  /// Checks the flags on results, and prepares the folder that they go to.
  Responder(const Model& model, const Options& options, std::span<const ModelNotes> notes, const SampleReader& reader,
            const Items& items);

  const Destination& destination() const { return destination_; }
  bool needs_pictures() const { return destination_.format == "png"; }

  /// The record of an item that an earlier run finished, if this run resumes it.
  std::optional<Record> recall(const std::string& path) const;
  Record respond(Job& job) const;
  /// For an item that was only read.
  Record readable(const std::string& path) const { return {.path = path, .text = text_of({.input = path})}; }
  Record failure(const std::string& path, const Error& error) const;

 private:
  std::vector<std::filesystem::path> result_paths(const std::string& path) const;
  std::string encode_picture(const Inference& inference, const Answer& answer) const;
  void write_results(Report& report, const Inference& inference) const;
  std::optional<Index> place_of_truth(const std::string& path, const std::vector<Prediction>& best) const;
  std::string text_of(const Report& report) const;
  std::map<std::string, std::string> settings(const Model& model) const;

  const Options& options_;
  const SampleReader& reader_;
  const Items& items_;
  AnswerSettings answers_;
  std::vector<std::string> output_names_;
  Destination destination_;
  std::optional<Truth> truth_;
  std::optional<ResultFolder> folder_;
};

}  // namespace runner
