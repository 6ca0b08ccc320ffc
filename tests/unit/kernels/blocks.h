#pragma once

#include "ops/lowering/quads.h"
#include "tests/unit/kernels/harness.h"

namespace runner::kernel_test {

/// Builds the layers that fused blocks are made of.
class Blocks : public KernelTest {
 protected:
  Pair sides(ValueId x, const Window& window, Index overhang = 0) {
    const auto side = [&](int i) {
      return (b.shape(x)[2 + i] + 2 * window.pad[i] + overhang - window.size[i]) / window.stride[i] + 1;
    };
    return {side(0), side(1)};
  }

  ValueId finished(ValueId sums, ScalarOp activation) {
    return b.apply(activation, {b.apply(ScalarOp::Add, {sums, weights({b.shape(sums)[1], 1, 1})})});
  }

  ValueId pointwise(ValueId x, Index outputs) {
    const Shape shape = b.shape(x);
    const double size = 2 / std::sqrt(static_cast<double>(shape[1]));
    return b.convolution(x, b.constant(random_floats({outputs, shape[1], 1, 1}, -size, size)), {},
                         {shape[2], shape[3]});
  }

  ValueId depthwise(ValueId x, const Window& window) {
    const Shape shape = b.shape(x);
    return b.convolution(x, weights({shape[1], 1, window.size[0], window.size[1]}), {window, shape[1]},
                         sides(x, window));
  }

  ValueId convolved(ValueId x, Index outputs, const Window& window) {
    const Shape shape = b.shape(x);
    return b.convolution(x, weights({outputs, shape[1], window.size[0], window.size[1]}), {window}, sides(x, window));
  }

  /// With `overhang`, the last windows reach that far past the padding.
  ValueId max_pool(ValueId x, const Window& window, Index overhang = 0) {
    return b.pool(x, {.window = window}, sides(x, window, overhang));
  }

  ValueId mean(ValueId x) { return b.reduce(x, Reduce::Kind::Mean, {2, 3}); }

  ValueId gates(ValueId x, Index units) {
    const ValueId hidden = finished(pointwise(mean(x), units), ScalarOp::Silu);
    return finished(pointwise(hidden, b.shape(x)[1]), ScalarOp::Sigmoid);
  }

  /// Leaves out the harness's own depthwise layers, and copies to outputs.
  std::string kernels() const {
    std::string names;
    for (const Dispatch& dispatch : compiled().dispatches) {
      if (dispatch.kernel != "depthwise" && dispatch.variant != "copy")
        names += dispatch.kernel.substr(0, dispatch.kernel.find('_')) + " ";
    }
    return names;
  }
};

class QuadBlocks : public Blocks {
 protected:
  void SetUp() override {
    Blocks::SetUp();
    if (!quads::take_floats(target)) GTEST_SKIP() << "the device's matrices have another layout";
  }
};

#define ON_EVERY_KIND_OF_QUADS(suite)                                                                       \
  INSTANTIATE_TEST_SUITE_P(Kernel, suite, testing::Values(kFp16, kFp16WithoutQuads, kBf16, kEmulatedQuads), \
                           testing::PrintToStringParamName())

}  // namespace runner::kernel_test
