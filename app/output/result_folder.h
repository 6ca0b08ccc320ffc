#pragma once

#include <filesystem>
#include <map>
#include <optional>

namespace runner {

using FolderSettings = std::map<std::string, std::string>;

/// A folder of results, which remembers the settings that made them. Runs with equal settings may share it.
class ResultFolder {
 public:
  /// Refuses a folder that a run with other settings is using. With `resume`, also one that such a run has used.
  ResultFolder(std::filesystem::path folder, const FolderSettings& settings, bool resume);
  ~ResultFolder();
  ResultFolder(const ResultFolder&) = delete;
  ResultFolder& operator=(const ResultFolder&) = delete;

  /// Whether a result is there, and was made with these settings.
  bool holds(const std::filesystem::path& result) const;
  /// No run has written here before, so whatever it holds is someone else's.
  bool is_new() const { return is_new_; }

 private:
  void adopt(const FolderSettings& settings, bool resume);

  std::filesystem::path folder_;
  int manifest_ = -1;  ///< Open, and locked for sharing, for as long as the run lasts.
  bool is_new_ = false;
  /// Set if the folder has held other results. Files that are older than this are theirs.
  std::optional<std::filesystem::file_time_type> valid_from_;
};

/// `stem` mirrors an item's path. `tensor` tells apart the files of one item, and may be any text.
std::filesystem::path result_path(std::filesystem::path stem, std::string_view tensor, std::string_view format);

}  // namespace runner
