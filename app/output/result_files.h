#pragma once

#include "app/dataset/job.h"
#include "app/output/destination.h"
#include "app/output/input_guard.h"
#include "app/output/report.h"
#include "app/output/result_folder.h"
#include "tasks/sound/samples.h"

namespace runner {

/// Encodes each item's result and puts it where `-o` says. Several threads may use it at once.
class ResultFiles {
 public:
  using PictureSource = std::function<Picture()>;

  /// Refuses to replace an input. `settings` are those that decide the results, and are asked for only by a folder.
  ResultFiles(const Options& options, const Items& items, Destination destination,
              std::vector<std::string> output_names, const SampleRates& rates,
              const std::function<FolderSettings()>& settings);

  const Destination& destination() const { return destination_; }

  /// The item's files from an earlier run, if this run resumes it and they still hold. Otherwise none.
  std::vector<std::filesystem::path> earlier(const std::string& input) const;
  /// Comes before the item is read, and is followed by `store` or `abandon`.
  void begin(const std::string& input) const;
  /// Writes the files and names them in the report, or leaves in the record what the caller must write in order.
  void store(Report& report, const Inference& inference, const PictureSource& picture, Record& record) const;
  /// With `is_at_fault`, an older result of the same settings is removed: it is no longer what this input gives.
  void abandon(const std::string& input, bool is_at_fault) const;

 private:
  std::vector<std::filesystem::path> paths_of(const std::string& input) const;
  std::string encode(const Report& report, std::span<const NamedTensor> outputs, const Inference& inference,
                     const PictureSource& picture) const;
  std::string take_stamp(const std::string& input) const;

  const Options& options_;
  const Items& items_;
  Destination destination_;
  std::vector<std::string> output_names_;
  SampleRates rates_;
  std::optional<ResultFolder> folder_;

  mutable std::mutex mutex_;
  mutable std::multimap<std::string, std::string> stamps_;  ///< Of the inputs that are under way.
};

}  // namespace runner
