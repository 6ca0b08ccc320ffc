#include <algorithm>
#include <cfloat>
#include <cmath>

#include "core/base/fault.h"
#include "core/builder/term.h"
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

TEST_P(Attentions, WeightsThatOutgrowTheirRange) {
  if (!quads::take_floats(target) || target.device.half_quads == Quads::Portable) GTEST_SKIP() << "it takes quads";
  target.device.compute_units = 1;
  roundings = 3;
  const auto attend = [&](const char* name, const Shape& q, Index keys, float scale, std::optional<ValueId> mask) {
    const Shape k{1, 1, keys, 8};
    expect_activation(
        name, b.attention(activation(q, -1, -2, 2), activation(k, -1, -2, 2), activation(k, -1), mask, scale), -1);
  };
  // The last keys are taken first, and then the others in order.
  constexpr Index kQueries = 40, kKeys = 129;
  const Tensor terms = random_floats({1, 1, kQueries, kKeys});
  for (Index i = 0; i < kQueries * kKeys; ++i) {
    const Index key = i % kKeys;
    const bool is_first = key == kKeys - 1;
    const float kinds[] = {is_first ? 0 : static_cast<float>(key) / 2, key == kKeys - 2 ? 90.0F : 0,
                           is_first ? -INFINITY : 0, key % 64 < 40 ? -FLT_MAX : 0, is_first ? 0 : 7.0F};
    terms.floats()[i] += kinds[i / kKeys % std::size(kinds)];
  }
  attend("masked", {1, 1, kQueries, 8}, kKeys, 0.25F, input(terms));
  attend("sharp, two blocks of queries", {1, 1, 260, 8}, 97, 4, {});
  attend("negative scale", {1, 1, kQueries, 8}, 33, -4, {});
  attend("one step", {1, 1, kQueries, 8}, 32, 4, {});
  const auto is_staged = [](const Dispatch& dispatch) { return dispatch.kernel.starts_with("attention_staged"); };
  EXPECT_EQ(std::ranges::count_if(compiled().dispatches, is_staged), 4);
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

TEST_P(CachedAttentions, TurnAFewQueriesAndKeysAsTheyReadThem) {
  if (target.device.max_buffers < 14) GTEST_SKIP() << "it takes 14 buffers";
  const auto add = [&](const char* name, Index tokens, Index half, float first_sign, bool joined = false) {
    const Term cosines{b, input(random_floats({tokens, 1, 2, half}))}, sines{b, weights({tokens, 1, 2, half})};
    const Term signs{b, b.constant(Tensor::of_floats({2, 1}, std::array{first_sign, -first_sign}))};
    const auto rotated = [&](Index heads) {
      const Term halves{b, b.reshape(activation({tokens, heads * 2 * half}, -1), {tokens, heads, 2, half})};
      const auto whole = [&](const Term& x) {
        return Term{b, b.reshape(x.value, {1, tokens, b.shape(x.value)[1], 2 * half})};
      };
      if (!joined) {
        const Term partners = Term{b, b.slice(halves.value, 2, 1, 2, -1)} * signs;
        return b.permute(whole(halves * cosines + partners * sines).value, {0, 2, 1, 3});
      }
      const Term x = whole(halves);
      const ValueId negated = b.apply(ScalarOp::Negate, {b.slice(x.value, 3, first_sign < 0 ? half : 0, half)});
      const Term partners{b, b.concat({negated, b.slice(x.value, 3, 0, half)}, 3)};
      return b.permute((x * whole(cosines) + partners * whole(sines)).value, {0, 2, 1, 3});
    };
    const std::vector<ValueId> inputs{rotated(6),
                                      rotated(2),
                                      activation({1, 2, tokens, 7}, -1),
                                      input(random_floats({1, 1, tokens, tokens})),
                                      input(random_floats({1, 2, 9, 2 * half})),
                                      input(random_floats({1, 2, 9, 7})),
                                      input(random_ints({1}, 5, 5))};
    expect_activation(name, b.add(CachedAttention{0.7F}, inputs, {DType::Float32, {1, 6, tokens, 7}}), -1);
    expect(format("{}, for the cache", name), inputs[1]);
  };
  roundings = 3;
  add("one token", 1, 32, -1);
  add("three tokens", 3, 12, -1);
  add("the other way round", 1, 32, 1);
  add("joined halves", 2, 8, -1, true);
  add("one half twice", 2, 8, 1, true);
  add("short halves", 1, 3, -1);
  const auto turns = [](const Dispatch& d) { return std::ranges::count(d.bindings, "q_cos", &Binding::name) > 0; };
  EXPECT_EQ(std::ranges::count_if(compiled().dispatches, turns), 3);
  check();
}

}  // namespace
}  // namespace runner::kernel_test
