#include <algorithm>

#include "tests/unit/kernels/blocks.h"

namespace runner::kernel_test {
namespace {

class SummedProducts : public Blocks {};
INSTANTIATE_TEST_SUITE_P(Kernel, SummedProducts, testing::Values(kFp32, kFp16), testing::PrintToStringParamName());

TEST_P(SummedProducts, AreOneProductIfTheyAreLarge) {
  target.device.compute_units = 1;
  const auto bottleneck = [&](Index side) {
    const ValueId x = max_pool(activation({2, 8, side, side}), {.size = {2, 2}});
    const ValueId middle = b.apply(ScalarOp::Relu, {depthwise(pointwise(x, 24), {.size = {9, 9}, .pad = {4, 4}})});
    const ValueId shortcut = b.apply(ScalarOp::Add, {weights({45, 1, 1}), pointwise(x, 45)});
    return b.apply(ScalarOp::Add, {pointwise(middle, 45), shortcut});
  };
  roundings = 2;
  expect_activation("large", bottleneck(16));
  EXPECT_EQ(kernels(), "pool product product ");
  expect_activation("small", bottleneck(4));
  EXPECT_EQ(kernels(), "pool product product pool product product product ");
  check();
}

TEST_P(SummedProducts, TakeAStridedShortcut) {
  target.device.compute_units = 1;
  const ValueId x = max_pool(activation({2, 16, 28, 32}), {.size = {2, 2}});
  const ValueId middle = max_pool(x, {.size = {3, 3}, .stride = {2, 2}, .pad = {1, 1}});
  const ValueId shortcut = convolved(x, 41, {.stride = {2, 2}});
  const ValueId biased = b.apply(ScalarOp::Add, {pointwise(middle, 41), weights({41, 1, 1})});
  roundings = 2;
  expect_activation("sum", b.apply(ScalarOp::Relu, {b.apply(ScalarOp::Add, {shortcut, biased})}));
  EXPECT_EQ(kernels(), "pool pool product ");
  check();
}

TEST_P(SummedProducts, StayApartIfOneHasTinyWeightsOrAnotherReader) {
  target.device.compute_units = 1;
  const auto term = [&](double size) {
    const Tensor filters = random_floats({64, 128, 1, 1});
    for (Index i = 0; i < filters.size(); ++i)
      filters.floats()[i] *= i < filters.size() / 2 ? 0 : static_cast<float>(size);
    const ValueId x = max_pool(activation({1, 128, 17, 19}), {.size = {2, 2}});
    return b.convolution(x, b.constant(filters), {}, {16, 18});
  };
  const auto products = [&](double first_size, double second_size, bool is_read_again) {
    start_again(1);
    const ValueId first = term(first_size), second = term(second_size);
    expect("sum", b.apply(ScalarOp::Add, {first, second}));
    if (is_read_again) expect("term", first);
    return std::ranges::count_if(compiled().dispatches,
                                 [](const Dispatch& d) { return d.kernel.find("product") != std::string::npos; });
  };
  EXPECT_EQ(products(1e-2, 1e-2, false), 1);
  EXPECT_EQ(products(3e-8, 1e-2, false), 2);
  EXPECT_EQ(products(1e-4, 1e-2, false), 2) << "only one needs fp32";
  EXPECT_EQ(products(1e-2, 1e-2, true), 2);
}

}  // namespace
}  // namespace runner::kernel_test
