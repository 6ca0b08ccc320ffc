#pragma once

#include "core/graph/tensor.h"

namespace runner {

struct NamedTensor {
  std::string name;
  Tensor tensor;
};

/// Reads any real, integer or Boolean array, in either byte order and either axis order. Floats become Float32, and
/// integers wider than a byte Int32; a value that doesn't fit is an error.
Tensor parse_npy(std::span<const std::byte> file);
std::string to_npy(const Tensor& tensor);

/// The two parts of `to_npy`. A header's length doesn't depend on the first extent, so rows can be added later.
std::string npy_header(ElementType type, const Shape& shape);
inline std::string npy_header(const TensorType& type) {
  return npy_header(element_type_of(type.dtype), type.shape);
}
/// Row-major and little-endian, in the tensor's element type. NumPy has no bfloat16, so that is written as float32.
std::string raw_values(const Tensor& tensor);
Tensor parse_raw_values(std::span<const std::byte> bytes, const TensorType& type);
/// As many values as the bytes hold, as a vector.
Tensor parse_raw_values(std::span<const std::byte> bytes, ElementType type);

/// Arrays keep the archive's order.
std::vector<NamedTensor> parse_npz(std::span<const std::byte> file);
std::string to_npz(std::span<const NamedTensor> arrays);

}  // namespace runner
