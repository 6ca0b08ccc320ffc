#pragma once

#include <optional>

#include "tasks/files/file.h"
#include "tasks/files/npy.h"

namespace runner {

/// Writes an .npy of any length, a row at a time. A failed item's row is NaN, or 0 for integers.
class RowStack {
 public:
  explicit RowStack(const std::filesystem::path& path) : file_(path) {}

  bool accepts(const Tensor& row) const { return !first_ || row.type() == first_->type(); }
  void add(const std::optional<Tensor>& row);
  /// With no good row, it writes nothing.
  void commit();

 private:
  std::string header(const Tensor& first) const;

  AtomicFile file_;
  std::optional<Tensor> first_;  ///< Of the good rows.
  Index rows_ = 0, rows_written_ = 0;
};

}  // namespace runner
