#pragma once

#include <map>
#include <span>
#include <unordered_map>

#include "app/dataset/items.h"
#include "tasks/files/listing.h"
#include "tasks/heads/answer.h"

namespace runner {

/// The right class of each item, from a file or from the names of the items' folders.
class Truth {
 public:
  /// `source` is a file, or "folders".
  Truth(const std::string& source, std::span<const std::string> labels, const Items& items);

  /// Fails, for the whole run, if the truth names a class that a model with this many lacks.
  void require_classes(Index count) const;
  /// The right class's place among the best, from 0, or a large number. Nothing if there is no truth for this path.
  std::optional<Index> place_among(const std::string& path, std::span<const Prediction> best) const;

 private:
  /// Several when labels repeat, as ImageNet's two cranes do.
  using Classes = std::vector<Index>;

  /// Empty if it is neither a label nor a class number.
  Classes classes_named(std::string_view name) const;
  /// Null if the file has no line for this item.
  const Classes* find(const std::string& path) const;
  void settle_numbers(const TruthTable& table);
  void read_table(std::string_view text);
  void match_items(const std::string& source) const;
  void check_folders();

  const Items& items_;
  bool by_folder_;
  bool numbers_are_labels_ = true;  ///< Where a label is itself a number.
  Index label_count_, highest_ = 0;
  std::map<std::string, Classes> by_name_;
  std::unordered_map<std::string, Classes> by_path_;
};

}  // namespace runner
