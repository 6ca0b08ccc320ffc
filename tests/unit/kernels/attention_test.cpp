#include <algorithm>
#include <cmath>

#include "core/base/fault.h"
#include "ops/lowering/quads.h"
#include "tests/unit/kernels/harness.h"

namespace runner::kernel_test {
namespace {

class Attentions : public KernelTest {
 protected:
  void add(const Shape& q, const Shape& v, const Shape& mask = {}) {
    const ValueId queries = activation(q, -1, -2, 2);
    const ValueId keys = activation({v[0], v[1], v[2], q[3]}, -1, -2, 2);
    const ValueId values = activation(v, -1);
    std::optional<ValueId> masked;
    if (!mask.empty()) {
      const Tensor terms = random_floats(mask);
      for (float& term : terms.floats()) term = term > 0.5F ? -INFINITY : term;
      masked = input(terms);
    }
    roundings = 3;
    const float scale = 1 / std::sqrt(static_cast<float>(q[3]));
    expect_activation(to_string(q), b.attention(queries, keys, values, masked, scale), -1);
  }
};

INSTANTIATE_TEST_SUITE_P(Kernel, Attentions,
                         testing::Values(kFp32, kLeastDevice, kFp16, kFp16WithoutQuads, kEmulatedQuads, kFp16FromHost,
                                         kFp16WithoutMatrices, kBf16),
                         testing::PrintToStringParamName());

TEST_P(Attentions, HeadsAndMasks) {
  add({1, 2, 37, 64}, {1, 2, 37, 64});
  add({2, 4, 5, 32}, {2, 2, 70, 32}, {2, 1, 1, 70});
  add({1, 3, 7, 5}, {1, 1, 9, 3}, {1, 3, 7, 9});
  check();
}

TEST_P(Attentions, UnevenFeatures) {
  add({1, 1, 18, 8}, {1, 1, 3, 72});
  add({1, 1, 3, 104}, {1, 1, 32, 8});
  add({1, 2, 17, 36}, {1, 2, 19, 60});
  check();
}

TEST_P(Attentions, EveryVariant) {
  add({1, 2, 35, 24}, {1, 1, 131, 40}, {1, 1, 35, 131});
  check_variants();
}

TEST_P(Attentions, ManyQueriesShareTheirKeys) {
  if (!quads::take_floats(target) || target.device.half_quads == Quads::Portable) GTEST_SKIP() << "it takes quads";
  target.device.compute_units = 1;
  add({1, 1, 40, 8}, {1, 1, 150, 24});
  add({2, 2, 130, 24}, {2, 1, 64, 8}, {2, 1, 130, 64});
  const auto is_staged = [](const Dispatch& dispatch) { return dispatch.kernel.starts_with("attention_staged"); };
  EXPECT_EQ(std::ranges::count_if(compiled().dispatches, is_staged), 2);
  check();
}

constexpr Path kWithoutSubgroups{"WithoutSubgroups", Precision::Fp32, "no-narrow,no-subgroups", true};
KERNEL_SUITE(CachedAttentions, kFp32, kLeastDevice, kWithoutSubgroups, kFp16);

TEST_P(CachedAttentions, LengthsMasksAndWidths) {
  const auto add = [&](const Shape& q, const Shape& v, Index capacity, const Shape& mask,
                       const std::vector<Index>& lengths) {
    const Tensor terms = random_floats(mask);
    for (float& term : terms.floats().subspan(1)) term = term > 0.5F ? -INFINITY : term;
    const std::vector<ValueId> operands{activation(q, -1, -2, 2),
                                        activation({v[0], v[1], v[2], q[3]}, -1, -2, 2),
                                        activation(v, -1),
                                        input(terms),
                                        input(random_floats({v[0], v[1], capacity, q[3]})),
                                        input(random_floats({v[0], v[1], capacity, v[3]}))};
    for (const Index length : lengths) {
      std::vector<ValueId> inputs = operands;
      inputs.push_back(input(random_ints({1}, length, length)));
      const ValueId y = b.add(CachedAttention{0.3F}, inputs, {DType::Float32, {q[0], q[1], q[2], v[3]}});
      expect_activation(to_string(q) + " after " + std::to_string(length), y, -1);
    }
  };
  roundings = 3;
  add({1, 4, 1, 16}, {1, 2, 1, 16}, 600, {1, 1, 1, 1}, {-1, 0, 1, 32, 577, 601});
  add({2, 3, 35, 5}, {2, 1, 35, 131}, 9, {2, 1, 35, 39}, {4, 7});
  if (target.device.max_buffers < 10) {
    EXPECT_THROW(compiled(), Error);
    return;
  }
  check();
}

}  // namespace
}  // namespace runner::kernel_test
