#include "core/base/half.h"

#include <gtest/gtest.h>

#include <cmath>
#include <vector>

namespace runner {
namespace {

TEST(Half, EveryValueSurvivesARoundTrip) {
  for (unsigned bits = 0; bits < 0x10000; ++bits) {
    const float value = half_to_float(bits);
    if (!std::isnan(value)) {
      ASSERT_EQ(float_to_half(value), bits);
    }
  }
}

TEST(Half, BulkAndSingleConversionsRoundAlike) {
  std::vector<float> values = {65519.0F, 65520.0F, 1.00048828125F, 1.00146484375F, 0x1.8p-24F, 0x1p-25F};
  for (int i = 0; i < 1000; ++i) values.push_back(std::ldexp(std::sin(static_cast<float>(i)), i % 44 - 26));
  std::vector<std::uint16_t> halves(values.size());
  floats_to_halves(values, halves.data());
  for (std::size_t i = 0; i < values.size(); ++i) EXPECT_EQ(halves[i], float_to_half(values[i])) << values[i];
  EXPECT_EQ(half_to_float(halves[0]), kLargestHalf);
  EXPECT_TRUE(std::isinf(half_to_float(halves[1])));
}

TEST(Half, OnlyFiniteValuesOverflowWhereverTheyLie) {
  constexpr std::size_t kCount = 32 + 8 + 3;  // Some for each width of conversion.
  std::array<std::uint16_t, kCount> halves{};
  for (std::size_t place = 0; place < kCount; ++place) {
    for (const float value : {kLargestHalf, INFINITY, -INFINITY, NAN, 65505.0F, -1e30F}) {
      std::array<float, kCount> values{};
      values[place] = value;
      EXPECT_EQ(floats_to_halves(values, halves.data()), value != 65505.0F && value != -1e30F) << value;
    }
  }
}

}  // namespace
}  // namespace runner
