#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace runner {

using Index = std::int64_t;
using Shape = std::vector<Index>;
using Strides = std::vector<Index>;

/// Kernels address elements with 32-bit integers.
inline constexpr Index kMaxElements = (Index{1} << 31) - 1;
inline constexpr int kMaxRank = 8;

/// On the host every type takes four bytes: Int8 and UInt8 are int32 values that are known to be in range.
enum class DType : std::uint8_t { Float32, Int32, Int8, UInt8 };

constexpr bool is_integer(DType dtype) {
  return dtype != DType::Float32;
}

/// What a file may declare a tensor to hold. It is held as a `DType`, and takes this type when it is written out.
enum class ElementType : std::uint8_t {
  Float32,
  Int32,
  Int8,
  UInt8,  // As `DType`.
  Float16,
  BFloat16,
  Float64,
  Bool,
  Int16,
  UInt16,
  UInt32,
  Int64,
  UInt64,
  Int4,
  UInt4,
  Int2,
  UInt2
};

constexpr ElementType element_type_of(DType dtype) {
  return static_cast<ElementType>(dtype);
}
DType held_as(ElementType type);

/// NumPy's name for the type.
std::string_view to_string(DType dtype);
std::string_view to_string(ElementType type);
/// As "1x3x224x224", or "scalar".
std::string to_string(const Shape& shape);
/// As `to_string`, with "?" for an open extent.
std::string describe_shape(const Shape& shape);

/// Fails on a negative extent, or past `kMaxElements`.
Index element_count(const Shape& shape);
Strides row_major_strides(const Shape& shape);

struct TensorType {
  DType dtype = DType::Float32;
  Shape shape;
  bool operator==(const TensorType&) const = default;
};

/// Dense row-major values in host memory. Copies share them.
class Tensor {
 public:
  Tensor() : Tensor(TensorType{DType::Float32, {0}}) {}
  /// Zeros.
  explicit Tensor(TensorType type);
  /// Values that lie in memory of the caller's, which lasts as long as `data` does.
  Tensor(TensorType type, std::shared_ptr<std::byte[]> data);
  static Tensor of_floats(Shape shape, std::span<const float> values);
  static Tensor of_ints(Shape shape, std::span<const std::int32_t> values, DType dtype = DType::Int32);

  const TensorType& type() const { return type_; }
  DType dtype() const { return type_.dtype; }
  const Shape& shape() const { return type_.shape; }
  Index size() const { return static_cast<Index>(size_); }

  std::span<float> floats() const { return as<float>(); }
  std::span<std::int32_t> ints() const { return as<std::int32_t>(); }
  /// The values' bits, for code that only moves them.
  std::span<std::uint32_t> words() const { return as<std::uint32_t>(); }
  std::span<std::byte> bytes() const { return {data_.get(), size_ * 4}; }
  /// Element `index` of either kind.
  double number(Index index) const;

  Tensor reshaped(Shape shape) const;
  /// The values from element `first` on, shared and not copied.
  Tensor part(Index first, Shape shape) const;

  /// What users are given: the dtype, unless `declared_as` said otherwise.
  ElementType element_type() const { return element_type_; }
  /// The same values, rounded if the type is a 16-bit float. An integer that is wider than its 32 bits here saturates
  /// when it outgrows them, so this fails on either end of that range.
  Tensor declared_as(ElementType type) const;

 private:
  template <typename T>
  std::span<T> as() const {
    return {reinterpret_cast<T*>(data_.get()), size_};
  }

  TensorType type_;
  ElementType element_type_ = element_type_of(type_.dtype);
  std::size_t size_;
  std::shared_ptr<std::byte[]> data_;
};

/// With memory of its own, so that whoever holds the other can't change it.
Tensor copy_of(const Tensor& tensor);

}  // namespace runner
