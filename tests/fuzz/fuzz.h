#pragma once

#include <cstdint>
#include <span>

#include "core/base/error.h"

namespace runner {

/// Any input may be refused. An internal error or a foreign exception escapes, and libFuzzer reports it.
template <typename Action>
void allowing_refusal(Action&& action) {
  try {
    action();
  } catch (const Error& error) {
    if (error.fault() == Fault::Internal) throw;
  }
}

/// Something that must hold for whatever was accepted.
inline void expect(bool condition, std::string_view what) {
  if (!condition) fail(Fault::Internal, "expected that {}", what);
}

inline std::span<const std::byte> fuzz_bytes(const std::uint8_t* data, std::size_t size) {
  return std::as_bytes(std::span(data, size));
}

}  // namespace runner
