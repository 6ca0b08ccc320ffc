#pragma once

#include <filesystem>
#include <functional>
#include <mutex>

#include "app/dataset/input_stream.h"
#include "app/options.h"
#include "tasks/input/sample.h"

namespace runner {

/// The paths that a run is to process, in order: its arguments with folders opened, then its list. The frames of
/// a video have names in place of paths.
class Items {
 public:
  explicit Items(const Options& options);

  /// False for one file, and for a run on `-i` files alone, which has one empty path.
  bool is_dataset() const { return is_dataset_; }
  /// This shard's share. Unknown when paths come from stdin, and for frames.
  std::optional<std::int64_t> count() const;
  /// The paths of every shard, apart from those on stdin.
  const std::vector<std::string>& known_paths() const { return paths_; }

  /// Waits for stdin until there is a path, there will be none, or `stopped` says so.
  std::optional<std::string> next(const std::function<bool()>& stopped);
  /// An item that `next` gave. A frame can be read only once. Several threads may call this.
  Sample read(const SampleReader& reader, const std::string& path) const;

  /// "jpg", "png" or "y4m" if the input is a stream of frames, and otherwise empty.
  const std::string& frame_format() const { return frame_format_; }
  /// Of a Y4M input, as `Y4mHeader` has it.
  const std::string& frame_timing() const { return frame_timing_; }

  /// The deepest folder that holds every input. For stdin it is the current one.
  const std::filesystem::path& root() const { return root_; }
  /// A path as a folder of results mirrors it. It never leads out of that folder.
  std::filesystem::path relative_name(const std::string& path) const;
  std::filesystem::path absolute(const std::filesystem::path& path) const;

 private:
  void add_folder(const std::filesystem::path& folder, const Options& options);
  void widen_root(const std::filesystem::path& file);
  void open_stream(const std::string& path, const Options& options);
  std::optional<std::string> next_from_stream(InputStream& stream, const std::function<bool()>& stopped);

  std::vector<std::string> paths_;
  std::filesystem::path current_folder_, root_;
  bool is_dataset_ = false;
  std::int64_t shard_ = 0, shards_ = 1;
  std::int64_t position_ = 0, ignored_files_ = 0;

  std::optional<InputStream> stream_;  ///< Of paths, or of frames.
  std::string stream_name_ = "stdin", frame_format_, frame_timing_;
  std::optional<std::string> only_content_;  ///< Of a stream that is one item.
  mutable std::mutex mutex_;
  mutable std::map<std::string, std::string> frames_;  ///< That are still to be read.
};

}  // namespace runner
