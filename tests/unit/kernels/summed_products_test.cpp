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

}  // namespace
}  // namespace runner::kernel_test
