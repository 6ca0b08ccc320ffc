#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace runner {

/// A short name that allocates nothing, as a program has tens of thousands. One that is too long is cut, and so is
/// then found in no kernel.
class ParameterName {
 public:
  ParameterName(const char* text) { append(text); }
  ParameterName(std::string_view first, std::string_view second) { append(first).append(second); }

  /// With a number below 100 after it.
  ParameterName numbered(std::size_t number) const {
    const char digits[] = {static_cast<char>('0' + number / 10), static_cast<char>('0' + number % 10)};
    return {text(), std::string_view(digits, 2).substr(number < 10 ? 1 : 0)};
  }
  std::string_view text() const { return {letters_.data(), size_}; }
  bool operator==(const ParameterName&) const = default;

 private:
  ParameterName& append(std::string_view more) {
    size_ += more.copy(letters_.data() + size_, letters_.size() - size_);
    return *this;
  }

  std::array<char, 23> letters_{};
  std::uint8_t size_ = 0;
};

/// A specialization constant, by its name in the shader. Of several with one name, the last counts.
struct Parameter {
  ParameterName name;
  std::uint32_t bits = 0;
  /// It is a SIZE that stays a constant even in a generic build, since other inputs will hardly change it.
  bool held = false;
};

}  // namespace runner
