#include "tasks/files/row_stack.h"

#include <algorithm>
#include <cmath>

namespace runner {

std::string RowStack::header() const {
  TensorType type = *type_;
  if (type.shape.empty() || type.shape.front() != 1) type.shape.insert(type.shape.begin(), 1);
  type.shape.front() = rows_;
  return npy_header(type);
}

void RowStack::add(const std::optional<Tensor>& row) {
  ++rows_;
  if (!type_ && !row) return;
  if (!type_) {
    type_ = row->type();
    file_.append(header());
  }
  for (; rows_written_ < rows_; ++rows_written_) {
    const bool given = row && rows_written_ + 1 == rows_;
    const Tensor values = given ? *row : Tensor(*type_);
    if (!given && !is_integer(values.dtype())) std::ranges::fill(values.floats(), NAN);
    file_.append(raw_values(values));
  }
}

void RowStack::commit() {
  if (!type_) return;
  file_.overwrite_start(header());
  file_.commit();
}

}  // namespace runner
