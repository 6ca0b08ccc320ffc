#include "app/dataset/truth.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "app/log.h"
#include "core/base/text.h"
#include "tasks/files/file.h"
#include "tasks/limits.h"

namespace runner {
namespace {

namespace fs = std::filesystem;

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

std::optional<Index> class_number(std::string_view text) {
  const double number = parse_number(trim(text)).value_or(-1);
  return number >= 0 && number < 1e9 && number == std::floor(number) ? std::optional<Index>(number) : std::nullopt;
}

/// How much of each path only says where the dataset was: on another machine, or as seen from another folder.
std::size_t foreign_prefix(std::span<const TruthTable::Row> rows) {
  std::string_view shared = rows.front().path;
  for (const TruthTable::Row& row : rows)
    shared = shared.substr(0, std::ranges::mismatch(shared, row.path).in1 - shared.begin());
  shared = shared.substr(0, shared.rfind('/') + 1);
  std::error_code ignored;
  const bool is_absolute = shared.starts_with('/') || shared.find(":/") != std::string_view::npos;
  if ((!is_absolute || fs::exists(shared, ignored)) && !shared.starts_with("../")) return 0;
  // The last folder stays, since it may be all that tells one split's files from another's.
  const std::size_t parent = shared.size() < 2 ? 0 : shared.rfind('/', shared.size() - 2) + 1;
  return shared.substr(parent) == "../" || shared.size() < 2 ? shared.size() : parent;
}

}  // namespace

Truth::Truth(const std::string& source, std::span<const std::string> labels, const Items& items)
    : items_(items), by_folder_(source == "folders"), label_count_(std::ssize(labels)) {
  std::map<std::string, Classes> by_short_name;
  for (Index index = 0; index < label_count_; ++index) {
    by_name_[comparable(labels[index])].push_back(index);
    for (const std::string_view name : short_names(labels[index])) by_short_name[comparable(name)].push_back(index);
  }
  by_name_.merge(by_short_name);  // A whole label outranks part of another.
  if (by_folder_) {
    check_folders();
  } else {
    naming_errors(source, [&] { read_table(read_file(source, kMaxListFileBytes)); });
    match_items(source);
  }
  if (label_count_ > 0) require_classes(label_count_);
}

Truth::Classes Truth::classes_named(std::string_view name) const {
  const std::optional<Index> number = class_number(name);
  if (!number || numbers_are_labels_) {
    auto found = by_name_.find(comparable(name));
    if (found == by_name_.end() && number) found = by_name_.find(std::to_string(*number));
    if (found != by_name_.end()) return found->second;
  }
  return number ? Classes{*number} : Classes{};
}

/// With the labels 1 to 6, "1" may be the first class or the second. One reading holds for the whole file.
void Truth::settle_numbers(const TruthTable& table) {
  bool may_be_labels = true, may_be_positions = true;
  std::optional<Index> example;
  for (const TruthTable::Row& row : table.rows) {
    const std::optional<Index> number = class_number(row.label);
    if (!number) continue;
    may_be_labels &= by_name_.contains(comparable(row.label)) || by_name_.contains(std::to_string(*number));
    may_be_positions &= *number < label_count_;
    if (!example && std::ranges::count(classes_named(row.label), *number) == 0) example = number;
  }
  const auto says = [&](std::string_view word) { return table.label_heading.find(word) != std::string::npos; };
  numbers_are_labels_ = may_be_labels && !says("index") && !says("idx");
  const auto is_number = [](const auto& entry) { return class_number(entry.first).has_value(); };
  require(may_be_labels || !example || !says("name") || std::ranges::none_of(by_name_, is_number),
          "its header says that it gives names, and one of its numbers is none of the labels");
  if (!example || !numbers_are_labels_ || !may_be_positions || says("name")) return;
  fail(
      Fault::BadInput,
      "{0} is ambiguous: it may be the label '{0}', or class number {0}, counted from 0. Say which with a header line: "
      "'file,class_name' or 'file,class_index'",
      *example);
}

void Truth::read_table(std::string_view text) {
  const TruthTable table = parse_truth_table(text, [&](std::string_view name) { return !classes_named(name).empty(); });
  settle_numbers(table);
  const std::size_t prefix = foreign_prefix(table.rows);
  for (const auto& [path, label] : table.rows) {
    const Classes classes = classes_named(label);
    highest_ = std::max(highest_, classes.back());
    const auto [entry, is_new] = by_path_.emplace(fs::path(path.substr(prefix)).lexically_normal(), classes);
    require(is_new || entry->second == classes, "it gives {} two different classes", path);
  }
}

void Truth::match_items(const std::string& source) const {
  if (!items_.count()) return;  // They are still to come.
  std::unordered_map<const Classes*, const std::string*> matched;
  bool warned = false;
  for (const std::string& path : items_.known_paths()) {
    const Classes* classes = find(path);
    if (classes == nullptr) continue;
    const auto [entry, is_new] = matched.emplace(classes, &path);
    if (!is_new && items_.absolute(*entry->second) != items_.absolute(path) && !std::exchange(warned, true))
      log_warning("{}: one line stands for both {} and {}", source, printable(*entry->second), printable(path));
  }
  require(!matched.empty(),
          "{}: it matches none of the inputs: it names files such as '{}', and the first input is '{}'", source,
          by_path_.begin()->first, items_.known_paths().front());
  if (matched.size() == by_path_.size()) return;
  const auto stray =
      std::ranges::find_if(by_path_, [&](const auto& entry) { return !matched.contains(&entry.second); });
  log_warning("{} lists {} that the inputs lack, such as {}", source,
              counted(std::ssize(by_path_) - std::ssize(matched), "file"), printable(stray->first));
}

void Truth::check_folders() {
  std::set<std::string> folders;
  for (const std::string& path : items_.known_paths()) folders.insert(items_.absolute(path).parent_path().filename());
  const auto is_unknown = [&](const std::string& folder) { return classes_named(folder).empty(); };
  const auto is_no_class = [&](const std::string& folder) {
    return is_unknown(folder) || classes_named(folder).back() >= label_count_;
  };
  if (std::ssize(folders) == label_count_ && label_count_ > 0 && std::ranges::all_of(folders, is_no_class)) {
    log_warning("no folder is named as a label, so they count as classes in sorted order, as in torchvision");
    Index index = 0;
    for (const std::string& folder : folders) by_name_[comparable(folder)] = {index++};
  }
  for (const std::string& folder : folders) {
    require(!is_unknown(folder), "--truth folders: '{}' is neither a class number nor one of the labels", folder);
    highest_ = std::max(highest_, classes_named(folder).back());
  }
}

void Truth::require_classes(Index count) const {
  if (highest_ < count) return;
  throw LastingError(format("the truth has class {}, and the model's classes are 0 to {}{}", highest_, count - 1,
                            highest_ == count ? "; if it counts from 1, subtract 1 from each" : ""));
}

std::optional<Index> Truth::place_among(const std::string& path, std::span<const Prediction> best) const {
  Classes classes;
  if (by_folder_) {
    classes = classes_named(items_.absolute(path).parent_path().filename().native());
  } else if (const Classes* listed = find(path)) {
    classes = *listed;
  }
  if (classes.empty()) return std::nullopt;
  const auto found = std::ranges::find_first_of(best, classes, {}, &Prediction::index);
  return found == best.end() ? kMaxElements : found - best.begin();
}

const Truth::Classes* Truth::find(const std::string& path) const {
  const fs::path whole = items_.absolute(path);
  // The file may spell a path from any folder above it, and may leave out the extension. The longest match counts.
  for (const fs::path& candidate : {whole, fs::path(path).lexically_normal(), fs::path(whole).replace_extension()}) {
    std::string text = candidate.native();
    std::ranges::replace(text, '\\', '/');
    for (std::size_t start = 0; start != std::string::npos;) {
      if (const auto found = by_path_.find(text.substr(start)); found != by_path_.end()) return &found->second;
      start = text.find('/', start);
      if (start != std::string::npos) ++start;
    }
  }
  return nullptr;
}

}  // namespace runner
