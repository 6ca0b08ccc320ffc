#include "core/graph/tensor.h"

#include <algorithm>
#include <cstdlib>

#include "core/base/error.h"
#include "core/base/text.h"

namespace runner {

std::string_view to_string(DType dtype) {
  switch (dtype) {
    case DType::Float32: return "float32";
    case DType::Int32: return "int32";
    case DType::Int8: return "int8";
    case DType::UInt8: return "uint8";
  }
  return "unknown";
}

std::string to_string(const Shape& shape) {
  std::string text;
  for (const Index extent : shape) text += format("{}{}", text.empty() ? "" : "x", extent);
  return text.empty() ? "scalar" : text;
}

std::string describe_shape(const Shape& shape) {
  std::vector<std::string> extents;
  for (const Index extent : shape) extents.push_back(extent < 0 ? "?" : std::to_string(extent));
  return extents.empty() ? "scalar" : join(extents, "x");
}

Index element_count(const Shape& shape) {
  Index count = 1;  // Of the non-zero extents, so that the strides of an empty tensor are in range too.
  bool empty = false;
  for (const Index extent : shape) {
    if (extent < 0) fail(Fault::BadInput, "shape {} has a negative extent", to_string(shape));
    if (extent > kMaxElements / count) {
      fail(Fault::BadInput, "shape {} is past the limit of {} elements", to_string(shape), kMaxElements);
    }
    empty |= extent == 0;
    count *= std::max<Index>(extent, 1);
  }
  return empty ? 0 : count;
}

Strides row_major_strides(const Shape& shape) {
  Strides strides(shape.size());
  Index stride = 1;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = stride;
    stride *= shape[axis];
  }
  return strides;
}

Tensor::Tensor(TensorType type) : type_(std::move(type)), size_(element_count(type_.shape)) {
  // calloc leaves large blocks untouched until they are used.
  data_.reset(static_cast<std::byte*>(std::calloc(size_ + 1, 4)), std::free);
  if (!data_) throw std::bad_alloc();
}

Tensor Tensor::of_floats(Shape shape, std::span<const float> values) {
  require(element_count(shape) == std::ssize(values), "{} values don't fill shape {}", values.size(), to_string(shape));
  Tensor tensor({DType::Float32, std::move(shape)});
  std::ranges::copy(values, tensor.floats().begin());
  return tensor;
}

Tensor Tensor::of_ints(Shape shape, std::span<const std::int32_t> values, DType dtype) {
  require(element_count(shape) == std::ssize(values), "{} values don't fill shape {}", values.size(), to_string(shape));
  Tensor tensor({dtype, std::move(shape)});
  std::ranges::copy(values, tensor.ints().begin());
  return tensor;
}

double Tensor::number(Index index) const {
  return is_integer(dtype()) ? static_cast<double>(ints()[index]) : static_cast<double>(floats()[index]);
}

Tensor Tensor::reshaped(Shape shape) const {
  if (element_count(shape) != size()) {
    fail(Fault::BadInput, "can't reshape {} to {}", to_string(type_.shape), to_string(shape));
  }
  Tensor result = *this;
  result.type_.shape = std::move(shape);
  return result;
}

}  // namespace runner
