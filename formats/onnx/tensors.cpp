#include "formats/onnx/tensors.h"

#include <algorithm>

#include "core/base/arithmetic.h"
#include "core/base/error.h"
#include "core/base/half.h"

namespace runner::from_onnx {
namespace {

struct TypeFacts {
  Index code;
  ElementType type;
  int bits;
  bool is_unsigned = false;
};

/// In the order of `ElementType`.
constexpr TypeFacts kTypes[] = {
    {1, ElementType::Float32, 32},       {6, ElementType::Int32, 32},         {3, ElementType::Int8, 8},
    {2, ElementType::UInt8, 8, true},    {10, ElementType::Float16, 16},      {16, ElementType::BFloat16, 16},
    {11, ElementType::Float64, 64},      {9, ElementType::Bool, 8, true},     {5, ElementType::Int16, 16},
    {4, ElementType::UInt16, 16, true},  {12, ElementType::UInt32, 32, true}, {7, ElementType::Int64, 64},
    {13, ElementType::UInt64, 64, true}, {22, ElementType::Int4, 4},          {21, ElementType::UInt4, 4, true},
    {26, ElementType::Int2, 2},          {25, ElementType::UInt2, 2, true}};
static_assert(std::ranges::is_sorted(kTypes, {}, &TypeFacts::type) &&
              std::size(kTypes) == static_cast<int>(ElementType::UInt2) + 1);

constexpr std::pair<Index, std::string_view> kOtherTypes[] = {
    {kSparseCode, "sparse"}, {kCollectionCode, "sequence or map"},
    {8, "string"},           {14, "complex64"},
    {15, "complex128"},      {17, "float8"},
    {18, "float8"},          {19, "float8"},
    {20, "float8"},          {24, "float8"},
    {23, "float4"},          {27, "float6"},
    {28, "float6"}};

template <typename T>
T load(std::span<const std::byte> bytes, Index index) {
  T value;
  std::memcpy(&value, &bytes[index * sizeof value], sizeof value);
  return value;
}

ConstantPtr decode_floats(const StoredTensor& stored, ElementType type) {
  const TensorType held{DType::Float32, stored.shape};
  const std::span<const std::byte> bytes = stored.bytes.view;
  if (type == ElementType::Float64) {
    const Tensor values(held);
    for (Index i = 0; i < values.size(); ++i) values.floats()[i] = static_cast<float>(load<double>(bytes, i));
    return std::make_shared<Constant>(values);
  }
  auto borrowed =
      std::make_shared<const Constant>(held, BorrowedFloats{stored.bytes.owner, bytes, type != ElementType::Float32});
  if (type != ElementType::BFloat16) return borrowed;
  const auto read = [bytes](Index first, std::span<float> values) {
    for (float& value : values) value = bfloat_to_float(load<std::uint16_t>(bytes, first++));
  };
  return std::make_shared<Constant>(held, DerivedFloats{{borrowed}, Hasher().add(type).finish(), false, read});
}

}  // namespace

std::optional<ElementType> find_type(Index code) {
  const auto* found = std::ranges::find(kTypes, code, &TypeFacts::code);
  return found != std::end(kTypes) ? std::optional(found->type) : std::nullopt;
}

ElementType type_of(Index code) {
  const std::optional<ElementType> type = find_type(code);
  require(code != 0, "its element type is missing");
  if (!type) fail(Fault::Unsupported, "{} tensors are not supported", name_of_type(code));
  return *type;
}

std::string name_of_type(Index code) {
  if (const std::optional<ElementType> type = find_type(code)) return std::string(to_string(*type));
  for (const auto& [other, name] : kOtherTypes) {
    if (other == code) return std::string(name);
  }
  return format("type {}", code);
}

int bits_of(ElementType type) {
  return kTypes[static_cast<int>(type)].bits;
}

bool is_unsigned(ElementType type) {
  return kTypes[static_cast<int>(type)].is_unsigned;
}

bool is_wide(ElementType type) {
  return type == ElementType::Int64 || type == ElementType::UInt64 || type == ElementType::UInt32;
}

std::pair<Index, Index> range_of(ElementType type) {
  const Index count = type == ElementType::Bool ? 2 : Index{1} << std::min(bits_of(type), 32);
  const Index lowest = is_unsigned(type) ? 0 : -count / 2;
  return {lowest, lowest + count - 1};
}

Index raw_size(const StoredTensor& stored) {
  const std::optional<ElementType> type = find_type(stored.type_code);
  return type ? divide_up(element_count(stored.shape) * bits_of(*type), 8) : 0;
}

Index unpacked(std::span<const std::byte> bytes, Index index, int bits, bool is_signed) {
  const Index position = index * bits;
  std::uint64_t word = 0;
  if (bits <= 8) {
    word = std::to_integer<std::uint64_t>(bytes[position / 8]) >> position % 8;
  } else {
    std::memcpy(&word, &bytes[position / 8], bits / 8);
  }
  word <<= 64 - bits;
  return is_signed ? static_cast<Index>(word) >> (64 - bits)
                   : static_cast<Index>(std::min<std::uint64_t>(word >> (64 - bits), INT64_MAX));
}

Index integer_at(const StoredTensor& stored, ElementType type, Index index) {
  const Index value = unpacked(stored.bytes.view, index, bits_of(type), !is_unsigned(type));
  return type == ElementType::Bool ? std::min<Index>(value, 1) : value;
}

ConstantPtr decode(const StoredTensor& stored) {
  const ElementType type = type_of(stored.type_code);
  const TensorType held{held_as(type), stored.shape};
  if (!is_integer(held.dtype)) return decode_floats(stored, type);
  if (type == ElementType::Int8)
    return std::make_shared<Constant>(held, QuantisedValues{.codes = stored.bytes.copy_as<std::int8_t>()});
  const Tensor values(held);
  for (Index i = 0; i < values.size(); ++i) {
    values.ints()[i] = static_cast<std::int32_t>(std::clamp<Index>(integer_at(stored, type, i), INT32_MIN, INT32_MAX));
  }
  return std::make_shared<Constant>(values);
}

ConstantPtr transposed_matrix(const ConstantPtr& matrix, Index rows) {
  const Index columns = element_count(matrix->type().shape) / rows;
  const auto* earlier = std::get_if<DerivedFloats>(&matrix->encoding());
  if (earlier != nullptr && earlier->recipe == Hasher().add(columns, rows).finish()) return earlier->sources[0];
  const auto read = [source = matrix.get(), rows, columns](Index first, std::span<float> values) {
    const auto* borrowed = std::get_if<BorrowedFloats>(&source->encoding());
    const std::span<const std::byte> bytes = borrowed != nullptr ? borrowed->bytes : source->tensor().bytes();
    const bool half = borrowed != nullptr && borrowed->half;
    Index row = first % rows, column = first / rows;
    for (float& value : values) {
      const Index index = row * columns + column;
      value = half ? half_to_float(load<std::uint16_t>(bytes, index)) : load<float>(bytes, index);
      if (++row == rows) row = 0, ++column;
    }
  };
  return std::make_shared<Constant>(TensorType{DType::Float32, {columns, rows}},
                                    DerivedFloats{{matrix}, Hasher().add(rows, columns).finish(), true, read});
}

}  // namespace runner::from_onnx
