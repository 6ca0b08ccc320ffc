#include "tasks/files/npy.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <utility>

#include "core/base/arithmetic.h"
#include "core/base/error.h"
#include "core/base/half.h"
#include "core/base/text.h"

namespace runner {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kMagic = "\x93NUMPY";

struct Half {
  std::uint16_t bits;
};

template <typename Stored>
void convert(std::span<const std::byte> bytes, bool big_endian, const Tensor& result) {
  const auto floats = result.floats();
  const auto ints = result.ints();
  for (std::size_t i = 0; i < floats.size(); ++i) {
    std::array<std::byte, sizeof(Stored)> raw;
    std::memcpy(raw.data(), &bytes[i * raw.size()], raw.size());
    if (big_endian) std::ranges::reverse(raw);
    const auto value = std::bit_cast<Stored>(raw);
    if constexpr (std::is_same_v<Stored, Half>) {
      floats[i] = half_to_float(value.bits);
    } else if constexpr (std::is_floating_point_v<Stored>) {
      floats[i] = static_cast<float>(value);
      require(std::isfinite(floats[i]) || !std::isfinite(value), "the value {} doesn't fit float32", value);
    } else {
      require(std::in_range<std::int32_t>(value), "the value {} doesn't fit int32", value);
      ints[i] = static_cast<std::int32_t>(value);  // NOLINT(bugprone-signed-char-misuse): it is a number.
    }
  }
}

template <typename Stored>
std::string bytes_as(const Tensor& tensor) {
  if (sizeof(Stored) == 4) return std::string(as_text(tensor.bytes()));
  std::string bytes(tensor.size() * sizeof(Stored), '\0');
  for (Index i = 0; i < tensor.size(); ++i) {
    Stored value{};
    if constexpr (std::is_same_v<Stored, Half>) {
      value.bits = float_to_half(tensor.floats()[i]);
    } else if constexpr (std::is_floating_point_v<Stored>) {
      value = tensor.floats()[i];
    } else {
      value = static_cast<Stored>(tensor.ints()[i]);
    }
    std::memcpy(&bytes[i * sizeof value], &value, sizeof value);
  }
  return bytes;
}

struct StoredType {
  std::string_view code;  ///< NumPy's kind, then the size in bytes.
  ElementType type;
  void (*convert)(std::span<const std::byte>, bool, const Tensor&);
  std::string (*to_bytes)(const Tensor&);
  Index size() const { return code[1] - '0'; }
};

template <typename Stored>
constexpr StoredType stored_as(std::string_view code, ElementType type) {
  return {code, type, convert<Stored>, bytes_as<Stored>};
}

constexpr std::array kStoredTypes{
    stored_as<float>("f4", ElementType::Float32),        stored_as<std::int32_t>("i4", ElementType::Int32),
    stored_as<std::int8_t>("i1", ElementType::Int8),     stored_as<std::uint8_t>("u1", ElementType::UInt8),
    stored_as<Half>("f2", ElementType::Float16),         stored_as<double>("f8", ElementType::Float64),
    stored_as<std::uint8_t>("b1", ElementType::Bool),    stored_as<std::int16_t>("i2", ElementType::Int16),
    stored_as<std::uint16_t>("u2", ElementType::UInt16), stored_as<std::uint32_t>("u4", ElementType::UInt32),
    stored_as<std::int64_t>("i8", ElementType::Int64),   stored_as<std::uint64_t>("u8", ElementType::UInt64),
};

/// A type that NumPy lacks is stored as it is held.
const StoredType& stored_type(ElementType type) {
  const auto found = std::ranges::find(kStoredTypes, type, &StoredType::type);
  return found != kStoredTypes.end() ? *found : stored_type(element_type_of(held_as(type)));
}

Tensor decode(std::span<const std::byte> bytes, const StoredType& stored, bool big_endian, const Shape& shape) {
  const Index needed = element_count(shape) * stored.size();
  require(std::ssize(bytes) == needed, "it has {} bytes of values, and shape {} takes {}", bytes.size(),
          to_string(shape), needed);
  Tensor result({held_as(stored.type), shape});
  stored.convert(bytes, big_endian, result);
  return result;
}

/// The header is a Python dict. This gives what follows one of its keys.
std::string_view after_key(std::string_view header, std::string_view key) {
  const std::size_t colon = header.find(':', header.find(key));
  require(colon != std::string_view::npos, "the .npy header has no '{}'", key);
  return trim(header.substr(colon + 1));
}

Shape parse_shape(std::string_view text) {
  const std::size_t end = text.find(')');
  require(text.starts_with('(') && end != std::string_view::npos, "the .npy header's shape is not a tuple");
  Shape shape;
  for (const std::string_view part : split(text.substr(1, end - 1), ',')) {
    if (trim(part).empty()) continue;
    const auto extent = parse_integer(trim(part));
    require(extent.has_value(), "the .npy header's shape holds '{}'", part.substr(0, 32));
    shape.push_back(*extent);
  }
  require(shape.size() <= kMaxRank, "rank {} is past the limit of {}", shape.size(), kMaxRank);
  return shape;
}

Tensor to_row_major(const Tensor& column_major) {
  const Shape& shape = column_major.shape();
  const Strides strides = row_major_strides(shape);
  Tensor result(column_major.type());
  for (Index source = 0; source < result.size(); ++source) {
    Index rest = source, target = 0;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      target += rest % shape[axis] * strides[axis];
      rest /= shape[axis];
    }
    result.words()[target] = column_major.words()[source];
  }
  return result;
}

}  // namespace

Tensor parse_npy(std::span<const std::byte> file) {
  const std::string_view text = as_text(file);
  require(text.starts_with(kMagic) && text.size() >= 12, "not a .npy file");
  const int version = std::to_integer<int>(file[6]);
  require(version >= 1 && version <= 3, "unknown .npy version {}", version);
  const std::size_t header_start = version == 1 ? 10 : 12;
  std::uint32_t header_size = 0;
  std::memcpy(&header_size, &file[8], header_start - 8);
  require(header_size <= file.size() - header_start, "not a complete .npy file: it ends inside its header");
  require(header_size <= 0xffff, "the .npy header is too long for a plain array");
  const std::string_view header = text.substr(header_start, header_size);

  const std::string_view description = after_key(header, "descr");  // As '<f4'.
  const bool plain = description.size() >= 5 && description[0] == description[4];
  const auto stored = std::ranges::find(kStoredTypes, plain ? description.substr(2, 2) : "", &StoredType::code);
  require(stored != kStoredTypes.end(), "the array's type {} is not a real, integer or Boolean one",
          description.substr(0, std::min<std::size_t>(description.find(','), 32)));
  const Tensor values = decode(file.subspan(header_start + header_size), *stored, description[1] == '>',
                               parse_shape(after_key(header, "shape")));
  return after_key(header, "fortran_order").starts_with("True") ? to_row_major(values) : values;
}

std::string npy_header(ElementType type, const Shape& shape) {
  const StoredType& stored = stored_type(type);
  std::string extents;
  for (const Index extent : shape) extents += format("{:{}},", extent, extents.empty() ? 12 : 1);
  std::string text = format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}), }}",
                            stored.size() == 1 ? '|' : '<', stored.code, extents);
  constexpr Index kPrefix = 10, kAlignment = 64;
  text.resize(round_up(kPrefix + std::ssize(text) + 1, kAlignment) - kPrefix, ' ');
  text.back() = '\n';
  const std::string version_and_size{1, 0, static_cast<char>(text.size()), static_cast<char>(text.size() >> 8)};
  return std::string(kMagic) + version_and_size + text;
}

std::string raw_values(const Tensor& tensor) {
  return stored_type(tensor.element_type()).to_bytes(tensor);
}

Tensor parse_raw_values(std::span<const std::byte> bytes, const TensorType& type) {
  return decode(bytes, stored_type(element_type_of(type.dtype)), false, type.shape);
}

Tensor parse_raw_values(std::span<const std::byte> bytes, ElementType type) {
  const StoredType& stored = stored_type(type);
  return decode(bytes, stored, false, {std::ssize(bytes) / stored.size()});
}

std::string to_npy(const Tensor& tensor) {
  return npy_header(tensor.element_type(), tensor.shape()) + raw_values(tensor);
}

}  // namespace runner
