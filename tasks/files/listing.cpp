#include "tasks/files/listing.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "core/base/text.h"
#include "tasks/files/file.h"

namespace runner {
namespace {

constexpr std::string_view kCellSeparators = ",;\t ";

std::string_view unquoted(std::string_view text) {
  text = trim(text);
  return text.size() >= 2 && text.starts_with('"') && text.ends_with('"') ? text.substr(1, text.size() - 2) : text;
}

std::string with_forward_slashes(std::string_view path) {
  std::string result(path);
  std::ranges::replace(result, '\\', '/');
  return result;
}

bool names_an_input(std::string_view path) {
  return is_input_extension(extension_of(trim(path)));
}

/// Paths and labels may both hold separators, so a path ends where its extension does.
std::optional<std::size_t> end_of_path(std::string_view line) {
  for (std::size_t end = 0; (end = line.find_first_of(kCellSeparators, end + 1)) != std::string_view::npos;) {
    const std::string_view path = unquoted(line.substr(0, end));
    if (!path.starts_with('"') && names_an_input(path)) return end;
  }
  return std::nullopt;
}

TruthTable::Row plain_row(std::string_view line) {
  line = trim(line);
  // pandas numbers its rows.
  const std::size_t digits = line.find_first_not_of("0123456789");
  if (digits > 0 && digits == line.find_first_of(",;\t") && end_of_path(line)) line.remove_prefix(digits + 1);
  const std::size_t end = end_of_path(line).value_or(std::min(line.find_first_of(kCellSeparators), line.size()));
  const std::string_view label = line.substr(std::min(line.find_first_not_of(kCellSeparators, end), line.size()));
  return {with_forward_slashes(unquoted(line.substr(0, end))),
          std::string(unquoted(label.substr(0, label.find_last_not_of(kCellSeparators) + 1)))};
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

/// The columns of a table with a header.
class Columns {
 public:
  /// Nothing if the line isn't a header.
  static std::optional<Columns> of_header(std::string_view line) {
    for (const char separator : std::string_view(",;\t")) {
      Columns columns(line, separator);
      if (columns.path_ && !columns.labels_.empty()) return columns;
    }
    return std::nullopt;
  }

  TruthTable::Row row(std::string_view line, const std::function<bool(std::string_view)>& is_class) {
    std::vector<std::string> cells = cells_of(line, separator_);
    cells.resize(headings_.size());
    if (!std::exchange(settled_, true)) settle(cells, is_class);
    std::string_view label = trim(cells[labels_.front()]);
    // ImageNet's solutions follow the class with its boxes.
    if (label_heading() == "predictionstring") label = label.substr(0, label.find(' '));
    return {with_forward_slashes(trim(cells[path_.value_or(0)])), std::string(label)};
  }
  const std::string& label_heading() const { return headings_[labels_.front()]; }

 private:
  Columns(std::string_view line, char separator) : separator_(separator), headings_(cells_of(line, separator)) {
    for (std::string& heading : headings_) heading = comparable(heading);
    labels_ = find("label|class|target|category|truth|predictionstring", true);
    if (labels_.size() > 1) labels_.resize(1);
    if (labels_.empty()) labels_ = find("label|class|target|category|truth|synset|wnid|species|breed", false);
    std::vector<std::size_t> paths = find("path|file|filename|file name|filepath|image|image id|input|id", true);
    for (const std::size_t column : find("path|file|image|img|fname|name|id", false)) paths.push_back(column);
    std::erase_if(paths, [&](std::size_t column) { return std::ranges::count(labels_, column) > 0; });
    if (!paths.empty()) path_ = paths.front();
  }

  /// The columns whose headings are, or hold, one of the words, in the order of the words.
  std::vector<std::size_t> find(std::string_view words, bool whole) const {
    std::vector<std::size_t> columns;
    for (const std::string_view word : split(words, '|')) {
      for (std::size_t i = 0; i < headings_.size(); ++i) {
        const bool matches = whole ? headings_[i] == word : headings_[i].find(word) != std::string::npos;
        if (matches && std::ranges::count(columns, i) == 0) columns.push_back(i);
      }
    }
    return columns;
  }

  /// The first row tells what the headings leave open.
  void settle(const std::vector<std::string>& cells, const std::function<bool(std::string_view)>& is_class) {
    const auto file = std::ranges::find_if(cells, names_an_input);
    if (file != cells.end() && !names_an_input(cells[path_.value_or(0)])) path_ = file - cells.begin();
    std::vector<std::size_t> classes = labels_;
    std::erase_if(classes, [&](std::size_t column) { return !is_class(cells[column]); });
    // A number beside a name is one class in two spellings. Two of a kind may be a truth and a prediction.
    const auto is_number = [&](std::size_t column) { return parse_number(trim(cells[column])).has_value(); };
    if (classes.size() > 2 || (classes.size() == 2 && is_number(classes[0]) == is_number(classes[1]))) {
      fail(Fault::BadInput, "both '{}' and '{}' may be the column of right classes: name the right one 'label'",
           headings_[classes[0]], headings_[classes[1]]);
    }
    std::ranges::stable_sort(classes, {}, is_number);  // A name can't be off by one.
    if (!classes.empty()) labels_ = classes;
  }

  char separator_;
  std::vector<std::string> headings_;
  std::optional<std::size_t> path_;
  std::vector<std::size_t> labels_;  ///< The likeliest first.
  bool settled_ = false;
};

}  // namespace

bool is_input_extension(std::string_view extension) {
  // Files that we can't decode count too, so that each gets an error and none is passed over in silence.
  static const auto kExtensions = split(
      "jpg jpeg jpe jfif png webp bmp gif tga psd hdr ppm pgm pbm pnm pam tif tiff heic heif avif jxl jp2 wav npy npz",
      ' ');
  return std::ranges::count(kExtensions, extension) != 0;
}

std::string listed_path(std::string_view line) {
  std::string cleaned = with_forward_slashes(unquoted(line));
  if (cleaned == line) return cleaned;
  std::error_code ignored;
  for (const std::string_view literal : {line, unquoted(line)}) {
    if (std::filesystem::exists(literal, ignored)) return std::string(literal);
  }
  return cleaned;
}

std::string comparable(std::string_view name) {
  std::string text = lower_case(trim(name));
  std::ranges::replace(text, '_', ' ');
  return text;
}

TruthTable parse_truth_table(std::string_view text, const std::function<bool(std::string_view)>& is_class) {
  TruthTable table;
  std::optional<Columns> columns;
  for (const std::string_view line : lines_of(text)) {
    if (line.starts_with('#') || line.find_first_not_of(",;\t \"") == std::string_view::npos) continue;
    TruthTable::Row row = columns ? columns->row(line, is_class) : plain_row(line);
    const bool has_class = is_class(row.label);
    const bool has_blank_heading = line.starts_with(',') || line.starts_with(';');
    if ((!has_class || has_blank_heading) && table.rows.empty() && !columns && !end_of_path(line)) {
      columns = Columns::of_header(line);  // Or it is a title.
      continue;
    }
    require(has_class && !row.path.empty(), "the line '{}' is not a path, then a class number or one of the labels",
            line.substr(0, 200));
    table.rows.push_back(std::move(row));
  }
  require(!table.rows.empty(), "no line has a path, then a class number or one of the labels");
  if (columns) table.label_heading = columns->label_heading();
  return table;
}

}  // namespace runner
