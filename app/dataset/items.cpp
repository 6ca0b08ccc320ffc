#include "app/dataset/items.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>

#include "app/log.h"
#include "app/output/destination.h"
#include "core/base/text.h"
#include "tasks/files/file.h"
#include "tasks/files/listing.h"
#include "tasks/image/picture.h"
#include "tasks/image/y4m.h"
#include "tasks/limits.h"

namespace runner {
namespace {

namespace fs = std::filesystem;

bool has_picture_content(const fs::path& path) {
  std::array<char, 12> start{};
  std::ifstream(path, std::ios::binary).read(start.data(), start.size());
  return looks_like_picture({start.data(), start.size()});
}

bool is_stream(const std::string& input) {
  const std::string extension = extension_of(input);
  return input == "-" || extension == "y4m" || extension == "mjpeg" || extension == "mjpg";
}

}  // namespace

Items::Items(const Options& options) : current_folder_(fs::current_path()) {
  const DatasetFlags& flags = options.dataset;
  if (!flags.shard.empty()) {
    const auto parts = split(flags.shard, '/');
    shard_ = parse_integer(parts.front()).value_or(-1);
    shards_ = parse_integer(parts.back()).value_or(0);
    if (parts.size() != 2 || shard_ < 0 || shard_ >= shards_) {
      fail(Fault::Usage, "--shard takes K/N with K from 0 to N - 1, not '{}'", flags.shard);
    }
  }
  is_dataset_ = options.inputs.size() > 1 || !flags.list.empty() || !flags.shard.empty();
  if (std::ranges::any_of(options.inputs, is_stream)) {
    if (options.inputs.size() > 1 || !flags.list.empty())
      fail(Fault::Usage, "a stream of frames must be the only input");
    open_stream(options.inputs.front(), options);
    return;
  }

  for (const std::string& input : options.inputs) {
    if (input.empty()) fail(Fault::Usage, "an input's name is empty");
    std::error_code ignored;
    if (fs::is_directory(input, ignored)) {
      is_dataset_ = true;
      const auto start = std::ssize(paths_);
      add_folder(input, options);
      std::sort(paths_.begin() + start, paths_.end());
      widen_root(absolute(input) / "");
    } else {
      paths_.push_back(input);
      widen_root(absolute(input));
    }
  }
  if (ignored_files_ > 0) log_note("left out {} that can't be input", counted(ignored_files_, "file"));

  if (flags.list == "-") {
    stream_.emplace("-");
    root_ = current_folder_;
  } else if (!flags.list.empty()) {
    naming_errors(flags.list, [&] {
      const std::string text = read_file(flags.list, kMaxListFileBytes);
      for (const std::string_view line : lines_of(text)) {
        if (std::string path = listed_path(line); !path.empty())
          widen_root(absolute(paths_.emplace_back(std::move(path))));
      }
    });
  }
  if (!is_dataset_ && paths_.empty()) paths_.emplace_back();
  require(stream_ || !paths_.empty(), "found no pictures, .wav, .npy or .npz files{}",
          flags.recursive || options.inputs.empty() ? "" : " (-r looks in subfolders)");
}

void Items::open_stream(const std::string& path, const Options& options) {
  if (path == "-" && isatty(STDIN_FILENO) != 0) fail(Fault::Usage, "- reads stdin, which is a terminal");
  if (options.dataset.resume)
    fail(Fault::Usage, "--resume needs files, since frames can't be told from an earlier run's");
  if (path != "-") stream_name_ = path;
  root_ = current_folder_;
  InputStream& stream = stream_.emplace(path);
  naming_errors(stream_name_, [&] {
    const std::string_view start = stream.peek();
    require(!start.empty(), "it is empty");
    frame_format_ = FrameSplitter::format_of(start);
    if (frame_format_ == "y4m") frame_timing_ = parse_y4m_header(start.substr(0, start.find('\n'))).timing;
    if (frame_format_.empty()) {
      // Of any other format, nothing would tell where one picture ends and the next begins.
      require(start.starts_with("\x93NUMPY") || start.starts_with("PK") || looks_like_wav(start),
              "a stream is joined JPEGs or PNGs, or Y4M, as from ffmpeg -i FILE -f yuv4mpegpipe -; or it is one WAV, "
              ".npy or .npz");
      only_content_ = stream.read_all(kMaxTensorFileBytes);
    } else if (holds_one_item(options.results)) {
      const auto never = [] { return false; };
      only_content_ = stream.next_frame(never).value_or("");
      if (stream.next_frame(never)) {
        fail(Fault::Usage, "it has several frames, and a file holds the result of one: give -o a folder, an .npy or -");
      }
    }
  });
  is_dataset_ = !only_content_;
  if (is_dataset_) return;
  paths_ = {path == "-" ? stream_name_ : path};
  stream_.reset();
}

void Items::add_folder(const fs::path& folder, const Options& options) {
  std::error_code error, ignored;
  const bool holds_results =
      fs::exists(folder / ".runner.json", ignored) && fs::equivalent(folder, options.results.path, ignored);
  for (fs::directory_iterator entry(folder, error), end; entry != end; entry.increment(error)) {
    const fs::path& path = entry->path();
    if (path.filename().native().starts_with('.')) continue;
    if (entry->is_directory(ignored)) {
      if (!options.dataset.recursive || fs::equivalent(path, options.results.path, ignored)) continue;
      // A link to a folder is followed, unless it leads back to one that we are in.
      bool loops = false;
      for (fs::path above = folder; entry->is_symlink(ignored) && above.has_relative_path();
           above = above.parent_path()) {
        loops |= fs::equivalent(path, above, ignored);
      }
      if (!loops) add_folder(path, options);
    } else if (holds_results && is_input_extension(extension_of(path.stem()))) {
      continue;  // As a.jpg.npz: the results go beside the inputs.
    } else if (!entry->is_other(ignored) && (is_input_extension(extension_of(path)) || has_picture_content(path))) {
      paths_.push_back(path);
    } else {
      ++ignored_files_;
    }
  }
  require(!error, "can't read the folder {}: {}", folder.string(), error.message());
}

fs::path Items::absolute(const fs::path& path) const {
  return (current_folder_ / path).lexically_normal();
}

void Items::widen_root(const fs::path& file) {
  if (root_.empty()) root_ = file.parent_path();
  while (root_.has_relative_path() && !file.native().starts_with(root_.native() + '/')) root_ = root_.parent_path();
}

fs::path Items::relative_name(const std::string& path) const {
  if (path.empty()) return "result";
  const fs::path whole = absolute(path), name = whole.lexically_relative(root_);
  const bool inside = !name.empty() && *name.begin() != ".." && name != ".";
  return inside ? name : "_root" / whole.relative_path();
}

std::optional<std::int64_t> Items::count() const {
  if (stream_) return std::nullopt;
  return std::ssize(paths_) > shard_ ? (std::ssize(paths_) - shard_ - 1) / shards_ + 1 : 0;
}

std::optional<std::string> Items::next(const std::function<bool()>& stopped) {
  while (true) {
    std::optional<std::string> path;
    if (position_ < std::ssize(paths_)) {
      path = paths_[position_];
    } else if (stream_) {
      path = next_from_stream(*stream_, stopped);
    }
    if (!path || position_++ % shards_ == shard_) return path;
  }
}

std::optional<std::string> Items::next_from_stream(InputStream& stream, const std::function<bool()>& stopped) {
  if (frame_format_.empty()) {
    return naming_errors(stream_name_, [&]() -> std::optional<std::string> {
      while (const std::optional<std::string> line = stream.next_line(stopped)) {
        for (const std::string_view text : lines_of(*line)) {
          if (std::string path = listed_path(text); !path.empty()) return path;
        }
      }
      return std::nullopt;
    });
  }
  std::optional<std::string> frame = naming_errors(format("{}, after {}", stream_name_, counted(position_, "frame")),
                                                   [&] { return stream.next_frame(stopped); });
  require(frame || position_ > 0 || stopped(), "{}: it has no frames", stream_name_);
  if (!frame) return std::nullopt;
  std::string name = format("frame{:06}", position_ + 1);  // As ffmpeg counts them in file names.
  const std::lock_guard lock(mutex_);
  if (position_ % shards_ == shard_) frames_.emplace(name, std::move(*frame));
  return name;
}

Sample Items::read(const SampleReader& reader, const std::string& path) const {
  if (only_content_) return reader.read(path, *only_content_);
  if (frame_format_.empty()) return reader.read(path);
  std::unique_lock lock(mutex_);
  const auto frame = frames_.extract(path);
  lock.unlock();
  if (!frame) fail(Fault::Internal, "{} was read twice", path);
  return reader.read(path, frame.mapped());
}

}  // namespace runner
