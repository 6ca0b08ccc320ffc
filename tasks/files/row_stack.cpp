#include "tasks/files/row_stack.h"

#include <algorithm>
#include <cmath>

namespace runner {

std::string RowStack::header(const Tensor& first) const {
  Shape shape = first.shape();
  if (shape.empty() || shape.front() != 1) shape.insert(shape.begin(), 1);
  shape.front() = rows_;
  return npy_header(first.element_type(), shape);
}

void RowStack::add(const std::optional<Tensor>& row) {
  ++rows_;
  if (!first_) {
    if (!row) return;
    file_.append(header(first_.emplace(*row)));
  }
  for (; rows_written_ < rows_ - (row ? 1 : 0); ++rows_written_) {
    const Tensor gap(first_->type());
    if (!is_integer(gap.dtype())) std::ranges::fill(gap.floats(), NAN);
    file_.append(raw_values(gap.declared_as(first_->element_type())));
  }
  if (row) file_.append(raw_values(*row));
  rows_written_ = rows_;
}

void RowStack::commit() {
  if (!first_) return;
  file_.overwrite_start(header(*first_));
  file_.commit();
}

}  // namespace runner
