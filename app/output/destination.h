#pragma once

#include <map>

#include "app/options.h"
#include "tasks/files/file.h"
#include "tasks/files/npy.h"

namespace runner {

/// What `-o` and `--format` ask for.
struct Destination {
  enum class Kind : std::uint8_t {
    None,
    File,    ///< One item's result.
    Stack,   ///< An .npy with a row for each item.
    Folder,  ///< Files that mirror the inputs.
  } kind = Kind::None;
  std::filesystem::path path;
  std::string format;
};

/// Fails with `Fault::Usage` if the flags don't go together.
Destination choose_destination(const Options& options, bool many_items, std::string_view task);
/// Fails with `Fault::Usage` if `path` is the model, or another file that the command line names as an input.
void refuse_to_overwrite_inputs(const std::filesystem::path& path, const Options& options);

/// A folder of results, which remembers the settings that made them.
class ResultFolder {
 public:
  /// With `resume`, it refuses results that were made with other settings.
  ResultFolder(std::filesystem::path folder, const std::map<std::string, std::string>& settings, bool resume);

  /// `name` is an item's relative path. `tensor` tells apart the files of one item, and may be any text.
  std::filesystem::path path_of(const std::filesystem::path& name, std::string_view tensor,
                                std::string_view format) const;
  /// Whether a result is there, and was made with these settings.
  bool holds(const std::filesystem::path& result) const;

 private:
  std::filesystem::path folder_;
  /// Set if the folder has held other results. Files that are older than this are theirs.
  std::optional<std::filesystem::file_time_type> valid_from_;
};

/// Writes an .npy of any length, a row at a time. A failed item's row is NaN, or 0 for integers.
class RowStack {
 public:
  explicit RowStack(const std::filesystem::path& path) : file_(path) {}

  bool accepts(const Tensor& row) const { return !type_ || row.type() == *type_; }
  void add(const std::optional<Tensor>& row);
  /// With no good row, it writes nothing.
  void commit();

 private:
  std::string header() const;

  AtomicFile file_;
  std::optional<TensorType> type_;
  Index rows_ = 0, rows_written_ = 0;
};

}  // namespace runner
