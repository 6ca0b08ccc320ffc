#pragma once

#include <compare>
#include <cstdint>
#include <ranges>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace runner {

/// A 128-bit content hash, long enough to stand for the content.
struct Digest {
  std::uint64_t low = 0;
  std::uint64_t high = 0;
  auto operator<=>(const Digest&) const = default;
};

Digest digest_of(std::span<const std::byte> bytes);
std::string to_string(const Digest& digest);

/// Digests a sequence of small values.
class Hasher {
 public:
  template <typename... Values>
  Hasher& add(const Values&... values) {
    (append(values), ...);
    return *this;
  }
  Digest finish() const { return digest_of(std::as_bytes(std::span(bytes_))); }

 private:
  template <typename T>
  void append(const T& value) {
    // A view's own bytes are an address.
    if constexpr (std::is_floating_point_v<T> ||
                  (std::has_unique_object_representations_v<T> && !std::ranges::view<T>)) {
      static_assert(!std::is_pointer_v<T>);
      bytes_.append(reinterpret_cast<const char*>(&value), sizeof value);
    } else {
      append(value.size());
      for (const auto& element : value) append(element);
    }
  }
  void append(std::string_view text) {
    append(text.size());
    bytes_ += text;
  }

  std::string bytes_;
};

}  // namespace runner
