#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

// Text files that name other files: lists of paths, and tables of each path's right class.
namespace runner {

/// Whether a lower-case extension is that of a picture, a sound, an .npy or an .npz.
bool is_input_extension(std::string_view extension);

/// The path on a line of a list, without the spaces, quotes or backslashes that editors, file managers and Windows give
/// it, unless a file really has that name. Empty for a line that names none.
std::string listed_path(std::string_view line);

struct TruthTable {
  struct Row {
    std::string path;   ///< With forward slashes.
    std::string label;  ///< A class's name or number.
  };
  std::vector<Row> rows;
  std::string label_heading;  ///< In lower case. Empty if the table has no header.
};

/// Reads a path and a class from each line, or from the columns that a header names. `is_class` tells rows from titles,
/// and the right column from others of like name.
TruthTable parse_truth_table(std::string_view text, const std::function<bool(std::string_view)>& is_class);

/// A name in lower case and with spaces for underscores, as which labels, folders and headings are compared.
std::string comparable(std::string_view name);

}  // namespace runner
