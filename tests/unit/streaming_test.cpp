#include "core/base/streaming.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>

namespace runner {
namespace {

TEST(Streaming, CopiesExactlyItsBytesAtEveryAlignment) {
  std::array<std::byte, 200> source{};
  for (std::size_t i = 0; i < source.size(); ++i) source[i] = static_cast<std::byte>(i + 1);
  for (std::size_t start = 0; start <= 64; ++start) {
    for (std::size_t size = 0; size <= source.size(); ++size) {
      alignas(64) std::array<std::byte, 320> got{}, expected{};
      std::ranges::copy(std::span(source).last(size), &expected[start]);
      stream_bytes(std::span(source).last(size), &got[start]);
      ASSERT_EQ(got, expected) << size << " bytes from " << start;
    }
  }
}

}  // namespace
}  // namespace runner
