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
std::string npy_header(const TensorType& type);
/// Row-major and little-endian, with one byte for an Int8 or a UInt8.
std::string raw_values(const Tensor& tensor);
Tensor parse_raw_values(std::span<const std::byte> bytes, const TensorType& type);

/// Arrays keep the archive's order.
std::vector<NamedTensor> parse_npz(std::span<const std::byte> file);
std::string to_npz(std::span<const NamedTensor> arrays);

}  // namespace runner
