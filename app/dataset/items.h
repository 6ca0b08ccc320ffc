#pragma once

#include <filesystem>
#include <functional>

#include "app/options.h"

namespace runner {

/// The paths that a run is to process, in order: its arguments with folders opened, then its list.
class Items {
 public:
  explicit Items(const Options& options);

  /// False for one file, and for a run on `-i` files alone, which has one empty path.
  bool is_dataset() const { return is_dataset_; }
  /// This shard's share. Unknown when paths come from stdin.
  std::optional<std::int64_t> count() const;
  /// The paths of every shard, apart from those on stdin.
  const std::vector<std::string>& known_paths() const { return paths_; }

  /// Waits for stdin until there is a path, there will be none, or `stopped` says so.
  std::optional<std::string> next(const std::function<bool()>& stopped);

  /// The deepest folder that holds every input. For stdin it is the current one.
  const std::filesystem::path& root() const { return root_; }
  /// A path as a folder of results mirrors it. It never leads out of that folder.
  std::filesystem::path relative_name(const std::string& path) const;
  std::filesystem::path absolute(const std::filesystem::path& path) const;

 private:
  void add_folder(const std::filesystem::path& folder, const Options& options);
  void widen_root(const std::filesystem::path& file);
  std::optional<std::string> next_line(const std::function<bool()>& stopped);

  std::vector<std::string> paths_;
  std::filesystem::path current_folder_, root_;
  bool is_dataset_ = false, from_stdin_ = false;
  std::int64_t shard_ = 0, shards_ = 1;
  std::int64_t position_ = 0, ignored_files_ = 0;
  std::string unread_;  ///< From stdin.
  bool stdin_ended_ = false;
};

/// Whether a lower-case extension is that of a picture, an .npy or an .npz.
bool is_input_extension(std::string_view extension);

/// A path from a line of text, without the spaces or the quotes that editors and file managers put around it.
std::string_view unquoted(std::string_view text);

}  // namespace runner
