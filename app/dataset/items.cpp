#include "app/dataset/items.h"

#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <fstream>

#include "app/log.h"
#include "core/base/text.h"
#include "tasks/files/file.h"
#include "tasks/image/picture.h"
#include "tasks/limits.h"

namespace runner {
namespace {

namespace fs = std::filesystem;

bool has_picture_content(const fs::path& path) {
  std::array<char, 12> start{};
  std::ifstream(path, std::ios::binary).read(start.data(), start.size());
  return looks_like_picture({start.data(), start.size()});
}

/// A name that really has spaces or quotes at its ends keeps them.
std::string listed_path(std::string_view line) {
  std::error_code ignored;
  return std::string(unquoted(line) == line || fs::exists(line, ignored) ? line : unquoted(line));
}

}  // namespace

bool is_input_extension(std::string_view extension) {
  // Pictures that we can't decode count too, so that each gets an error and none is passed over in silence.
  static const auto kExtensions = split(
      "jpg jpeg jpe jfif png webp bmp gif tga psd hdr ppm pgm pbm pnm tif tiff heic heif avif jxl wav npy npz", ' ');
  return std::ranges::count(kExtensions, extension) != 0;
}

std::string_view unquoted(std::string_view text) {
  text = trim(text);
  return text.size() >= 2 && text.starts_with('"') && text.ends_with('"') ? text.substr(1, text.size() - 2) : text;
}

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
  from_stdin_ = flags.list == "-";
  is_dataset_ = options.inputs.size() > 1 || !flags.list.empty() || !flags.shard.empty();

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

  if (from_stdin_) {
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
  require(from_stdin_ || !paths_.empty(), "found no pictures, .wav, .npy or .npz files{}",
          flags.recursive || options.inputs.empty() ? "" : " (-r looks in subfolders)");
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
  if (from_stdin_) return std::nullopt;
  return std::ssize(paths_) > shard_ ? (std::ssize(paths_) - shard_ - 1) / shards_ + 1 : 0;
}

std::optional<std::string> Items::next(const std::function<bool()>& stopped) {
  while (true) {
    std::optional<std::string> path;
    if (position_ < std::ssize(paths_)) {
      path = paths_[position_];
    } else if (from_stdin_) {
      path = next_line(stopped);
    }
    if (!path || position_++ % shards_ == shard_) return path;
  }
}

std::optional<std::string> Items::next_line(const std::function<bool()>& stopped) {
  constexpr int kPollMilliseconds = 50;
  constexpr std::size_t kLongestLine = 65536;
  while (!stopped()) {
    if (const std::size_t end = unread_.find_first_of("\r\n"); end != std::string::npos) {
      const auto lines = naming_errors("stdin", [&] { return lines_of(std::string_view(unread_).substr(0, end)); });
      std::string path = lines.empty() ? "" : listed_path(lines.front());
      unread_.erase(0, end + 1);
      if (!path.empty()) return path;
    } else if (stdin_ended_) {
      break;
    } else if (pollfd input{STDIN_FILENO, POLLIN}; poll(&input, 1, kPollMilliseconds) > 0) {
      std::array<char, 4096> piece{};
      const ssize_t count = read(STDIN_FILENO, piece.data(), piece.size());
      require(count >= 0, "can't read stdin: {}", std::strerror(errno));
      require(unread_.size() < kLongestLine, "stdin has a line that is too long to be a path");
      stdin_ended_ = count == 0;
      unread_ += stdin_ended_ ? "\n" : std::string_view(piece.data(), count);
    }
  }
  return std::nullopt;
}

}  // namespace runner
