#include "core/graph/tensor.h"

#include <algorithm>
#include <cstdlib>

#include "core/base/error.h"
#include "core/base/half.h"
#include "core/base/text.h"

namespace runner {

DType held_as(ElementType type) {
  if (type <= ElementType::UInt8) return static_cast<DType>(type);
  return type <= ElementType::Float64 ? DType::Float32 : DType::Int32;
}

std::string_view to_string(DType dtype) {
  return to_string(element_type_of(dtype));
}

std::string_view to_string(ElementType type) {
  constexpr std::string_view kNames[] = {"float32", "int32", "int8",  "uint8",  "float16", "bfloat16",
                                         "float64", "bool",  "int16", "uint16", "uint32",  "int64",
                                         "uint64",  "int4",  "uint4", "int2",   "uint2"};
  return kNames[static_cast<int>(type)];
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

Tensor::Tensor(TensorType type, std::shared_ptr<std::byte[]> data)
    : type_(std::move(type)), size_(element_count(type_.shape)), data_(std::move(data)) {}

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

Tensor Tensor::part(Index first, Shape shape) const {
  return {{dtype(), std::move(shape)}, {data_, data_.get() + first * 4}};
}

Tensor copy_of(const Tensor& tensor) {
  Tensor copy(tensor.type());
  std::ranges::copy(tensor.words(), copy.words().begin());
  return copy;
}

Tensor Tensor::declared_as(ElementType type) const {
  require(is_integer(held_as(type)) == is_integer(dtype()), "it is declared as {}, but holds {}", to_string(type),
          to_string(dtype()));
  Tensor result = *this;
  if (type == ElementType::Float16 || type == ElementType::BFloat16) {
    result = Tensor(type_);
    std::ranges::transform(floats(), result.floats().begin(), [type](float x) {
      return type == ElementType::Float16 ? half_to_float(float_to_half(x)) : bfloat_to_float(float_to_bfloat(x));
    });
  } else if (type == ElementType::Int64 || type == ElementType::UInt64 || type == ElementType::UInt32) {
    const std::int32_t lowest = type == ElementType::Int64 ? INT32_MIN + 1 : 0;
    if (std::ranges::any_of(ints(), [lowest](std::int32_t x) { return x < lowest || x == INT32_MAX; }))
      fail(Fault::Unsupported, "{} values that need more than 32 bits with a sign are not supported", to_string(type));
  }
  result.element_type_ = type;
  return result;
}

}  // namespace runner
