#include "app/dataset/truth.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "app/log.h"
#include "core/base/text.h"
#include "tasks/files/file.h"
#include "tasks/limits.h"

namespace runner {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kSeparators = ",;\t ";

/// Folder names often have underscores for a label's spaces.
std::string comparable(std::string_view name) {
  std::string text = lower_case(trim(name));
  std::ranges::replace(text, '_', ' ');
  return text;
}

/// The shorter names in a label such as "n01440764 tench, Tinca tinca".
std::vector<std::string_view> short_names(std::string_view label) {
  std::vector<std::string_view> names;
  constexpr std::size_t kSynsetLength = 9;
  if (label.starts_with('n') && label.find(' ') == kSynsetLength && parse_integer(label.substr(1, kSynsetLength - 1))) {
    names = {label.substr(0, kSynsetLength), label.substr(kSynsetLength)};
    label.remove_prefix(kSynsetLength);
  }
  for (const std::string_view synonym : split(label, ',')) names.push_back(synonym);
  return names;
}

/// Paths and labels may both hold separators, so a path ends where its extension does.
std::optional<std::size_t> end_of_path(std::string_view line) {
  for (std::size_t end = 0; (end = line.find_first_of(kSeparators, end + 1)) != std::string_view::npos;) {
    const std::string_view path = unquoted(line.substr(0, end));
    if (!path.starts_with('"') && is_input_extension(extension_of(path))) return end;
  }
  return std::nullopt;
}

/// A line of CSV.
std::vector<std::string> cells_of(std::string_view line, char separator) {
  std::vector<std::string> cells(1);
  bool quoted = false;
  for (std::size_t i = 0; i < line.size(); ++i) {
    if (quoted && line.substr(i, 2) == "\"\"") {
      cells.back() += line[++i];
    } else if (line[i] == '"') {
      quoted = !quoted;
    } else if (line[i] == separator && !quoted) {
      cells.emplace_back();
    } else {
      cells.back() += line[i];
    }
  }
  return cells;
}

/// Where a header says that paths and classes are.
struct Columns {
  char separator = ',';
  std::size_t path = 0, label = 0;
};

std::optional<Columns> parse_header(std::string_view line) {
  for (const char separator : std::string_view(",;\t")) {
    std::vector<std::string> cells = cells_of(line, separator);
    for (std::string& cell : cells) cell = comparable(cell);
    const auto find = [&](std::string_view names) -> std::size_t {
      for (const std::string_view name : split(names, '|')) {
        if (const auto found = std::ranges::find(cells, name); found != cells.end()) return found - cells.begin();
      }
      return cells.size();
    };
    const Columns columns{separator, find("path|file|filename|file name|filepath|image|image id|input|id"),
                          find("label|class|target|category|truth")};
    if (std::max(columns.path, columns.label) < cells.size()) return columns;
  }
  return std::nullopt;
}

struct Entry {
  std::string path, label;
};

Entry parse_entry(std::string_view line, const std::optional<Columns>& columns) {
  if (columns) {
    std::vector<std::string> cells = cells_of(line, columns->separator);
    cells.resize(std::max(columns->path, columns->label) + 1);
    return {std::string(trim(cells[columns->path])), cells[columns->label]};
  }
  line = trim(line);
  const std::size_t end = end_of_path(line).value_or(std::min(line.find_first_of(kSeparators), line.size()));
  const std::string_view label = line.substr(std::min(line.find_first_not_of(kSeparators, end), line.size()));
  return {std::string(unquoted(line.substr(0, end))),
          std::string(unquoted(label.substr(0, label.find_last_not_of(kSeparators) + 1)))};
}

}  // namespace

Truth::Truth(const std::string& source, std::span<const std::string> labels, const Items& items)
    : items_(items), by_folder_(source == "folders"), label_count_(std::ssize(labels)) {
  std::map<std::string, Classes> by_short_name;
  for (std::int64_t index = 0; index < label_count_; ++index) {
    by_name_[comparable(labels[index])].push_back(index);
    for (const std::string_view name : short_names(labels[index])) by_short_name[comparable(name)].push_back(index);
  }
  by_name_.merge(by_short_name);  // A whole label outranks part of another.
  if (by_folder_) {
    check_folders();
  } else {
    naming_errors(source, [&] { read_table(read_file(source, kMaxListFileBytes)); });
  }
}

Truth::Classes Truth::classes_named(std::string_view name) const {
  if (const auto found = by_name_.find(comparable(name)); found != by_name_.end()) return found->second;
  const double number = parse_number(trim(name)).value_or(-1);
  const bool valid = number >= 0 && number == std::floor(number) && number < (label_count_ > 0 ? label_count_ : 1e9);
  return valid ? Classes{static_cast<std::int64_t>(number)} : Classes{};
}

void Truth::read_table(std::string_view text) {
  std::optional<Columns> columns;
  for (const std::string_view line : lines_of(text)) {
    if (line.starts_with('#') || line.find_first_not_of(",;\t \"") == std::string_view::npos) continue;
    const auto [path, label] = parse_entry(line, columns);
    const Classes classes = classes_named(label);
    if (classes.empty() && by_path_.empty() && !columns && !end_of_path(line)) {
      columns = parse_header(line);  // Or it is a title.
      continue;
    }
    require(!classes.empty() && !path.empty(), "the line '{}' is not a path, then a class number or one of the labels",
            line.substr(0, 200));
    highest_ = std::max(highest_, classes.back());
    const auto [entry, is_new] = by_path_.emplace(fs::path(path).lexically_normal(), classes);
    require(is_new || entry->second == classes, "it gives {} two different classes", path);
  }
  require(!by_path_.empty(), "no line has a path, then a class number or one of the labels");
}

void Truth::check_folders() {
  std::set<std::string> folders;
  for (const std::string& path : items_.known_paths()) folders.insert(items_.absolute(path).parent_path().filename());
  const auto is_unknown = [&](const std::string& folder) { return classes_named(folder).empty(); };
  if (std::ssize(folders) == label_count_ && label_count_ > 0 && std::ranges::all_of(folders, is_unknown)) {
    log_warning("no folder is named as a label, so they count as classes in sorted order, as in torchvision");
    std::int64_t index = 0;
    for (const std::string& folder : folders) by_name_[comparable(folder)] = {index++};
  }
  if (const auto unknown = std::ranges::find_if(folders, is_unknown); unknown != folders.end()) {
    fail(Fault::BadInput, "--truth folders: '{}' is neither a class number nor one of the labels", *unknown);
  }
}

void Truth::require_classes(Index count) const {
  if (highest_ < count) return;
  throw LastingError(format("the truth has class {}, and the model's classes are 0 to {}{}", highest_, count - 1,
                            highest_ == count ? "; if it counts from 1, subtract 1 from each" : ""));
}

std::optional<Index> Truth::place_among(const std::string& path, std::span<const Prediction> best) const {
  const Classes classes = of(path);
  if (classes.empty()) return std::nullopt;
  const auto found = std::ranges::find_first_of(best, classes, {}, &Prediction::index);
  return found == best.end() ? kMaxElements : found - best.begin();
}

Truth::Classes Truth::of(const std::string& path) const {
  const fs::path whole = items_.absolute(path);
  if (by_folder_) return classes_named(whole.parent_path().filename().native());
  // The file may spell a path from any folder above it, and may leave out the extension. The longest match counts.
  for (const fs::path& candidate : {whole, fs::path(path).lexically_normal(), fs::path(whole).replace_extension()}) {
    const std::string& text = candidate.native();
    for (std::size_t start = 0; start != std::string::npos;) {
      if (const auto found = by_path_.find(text.substr(start)); found != by_path_.end()) return found->second;
      start = text.find('/', start);
      if (start != std::string::npos) ++start;
    }
  }
  return {};
}

}  // namespace runner
