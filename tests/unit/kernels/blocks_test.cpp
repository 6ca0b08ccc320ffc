#include <algorithm>
#include <cmath>

#include "tests/unit/kernels/blocks.h"

namespace runner::kernel_test {
namespace {

class SqueezeExcite : public Blocks {};
INSTANTIATE_TEST_SUITE_P(Kernel, SqueezeExcite, testing::Values(kFp32, kLeastDevice, kFp16, kBf16),
                         testing::PrintToStringParamName());

TEST_P(SqueezeExcite, TakesTwoDispatches) {
  expect("odd sizes", gates(activation({2, 20, 5, 7}, 1, 0, 1), 5));
  expect("several chunks", gates(activation({1, 8, 37, 31}, 1, 0, 1), 2));
  expect("many units", gates(activation({1, 260, 2, 3}, 1, 0, 1), 67));
  EXPECT_EQ(kernels(), "squeeze excite squeeze excite squeeze excite ");
  check_variants();
}

TEST_P(SqueezeExcite, SeesThroughReshapes) {
  const ValueId mean = b.reduce(activation({2, 12, 3, 3}), Reduce::Kind::Mean, {2, 3});
  const ValueId hidden = pointwise(b.reshape(b.reshape(mean, {2, 12}), {2, 12, 1, 1}), 3);
  expect("no epilogues", pointwise(hidden, 8));
  EXPECT_EQ(kernels(), "squeeze excite ");
  check();
}

TEST_P(SqueezeExcite, IsLeftAloneIfOthersReadItsMiddle) {
  const ValueId hidden = pointwise(b.reduce(activation({1, 16, 3, 3}), Reduce::Kind::Mean, {2, 3}), 8);
  expect("hidden", hidden);
  expect("gates", pointwise(hidden, 16));
  EXPECT_EQ(kernels().find("excite"), std::string::npos);
  check();
}

class ExpandDepthwise : public QuadBlocks {};
ON_EVERY_KIND_OF_QUADS(ExpandDepthwise);

TEST_P(ExpandDepthwise, PadsTheExpandedTensorWithZeros) {
  const auto block = [&](const Shape& x, Index channels, const Window& window) {
    const ValueId wide = finished(pointwise(activation(x), channels), ScalarOp::Sigmoid);
    expect_activation(to_string(x), finished(depthwise(wide, window), ScalarOp::HardSwish));
  };
  block({2, 24, 9, 11}, 36, {.size = {3, 3}, .pad = {1, 1}});
  block({1, 64, 10, 7}, 16, {.size = {5, 5}, .stride = {2, 2}, .pad = {2, 2}});
  block({1, 8, 3, 20}, 4, {.size = {1, 4}, .stride = {1, 2}, .pad = {0, -1}});
  EXPECT_EQ(kernels(), "expand expand expand ");
  check_variants();
}

TEST_P(ExpandDepthwise, TakesOperandsOnBothSides) {
  const ValueId wide =
      b.apply(ScalarOp::Add, {pointwise(activation({2, 16, 6, 5}), 24), input(random_floats({2, 24, 6, 5}))});
  const ValueId narrow = depthwise(wide, {.size = {3, 3}, .stride = {2, 2}, .pad = {1, 1}});
  expect_activation("residuals", b.apply(ScalarOp::Multiply, {narrow, input(random_floats({2, 24, 3, 3}))}));
  EXPECT_EQ(kernels(), "expand ");
  check();
}

TEST_P(ExpandDepthwise, KeepsAnExpansionThatOthersRead) {
  const ValueId wide = finished(pointwise(activation({2, 16, 9, 7}), 20), ScalarOp::Relu);
  expect_activation("ghosts", b.concat({wide, depthwise(wide, {.size = {3, 5}, .pad = {1, 2}})}, 1));
  EXPECT_EQ(kernels(), "expand ");
  const ValueId strided = pointwise(activation({1, 8, 6, 6}), 8);
  expect_activation("smaller", depthwise(strided, {.size = {3, 3}, .stride = {2, 2}, .pad = {1, 1}}));
  expect("its input", strided);
  check_variants();
}

TEST_P(ExpandDepthwise, AddsAShortcutToBothHalves) {
  const ValueId half = finished(pointwise(activation({2, 16, 5, 9}), 12), ScalarOp::Relu);
  const ValueId ghosts = finished(depthwise(half, {.size = {3, 3}, .pad = {1, 1}}), ScalarOp::Silu);
  const ValueId shortcut = input(random_floats({2, 24, 5, 9}));
  expect_activation("sum", b.apply(ScalarOp::Subtract, {shortcut, b.concat({half, ghosts}, 1)}));
  EXPECT_EQ(kernels(), "expand ");
  check_variants();
}

TEST_P(ExpandDepthwise, LeavesLargeBatchesApart) {
  expect("large", depthwise(pointwise(activation({64, 16, 56, 56}), 96), {.size = {3, 3}, .pad = {1, 1}}));
  EXPECT_EQ(kernels(), "product ");
}

TEST_P(ExpandDepthwise, SqueezesAsItGoes) {
  const ValueId wide = finished(pointwise(activation({2, 16, 9, 10}), 40), ScalarOp::Silu);
  const ValueId filtered = finished(depthwise(wide, {.size = {3, 3}, .pad = {1, 1}}), ScalarOp::Silu);
  const ValueId gate = gates(filtered, 6);
  roundings = 2;
  expect_activation("block", pointwise(b.apply(ScalarOp::Multiply, {filtered, gate}), 16));
  EXPECT_EQ(kernels(), "expand excite ");
  check_variants();
}

TEST_P(ExpandDepthwise, ReadsAPicture) {
  compares_generic = true;
  const auto first_layer = [&](const Shape& x, Index channels, const Window& window) {
    return finished(convolved(input(random_floats(x)), channels, window), ScalarOp::Silu);
  };
  const Window halving{.size = {3, 3}, .stride = {2, 2}, .pad = {1, 1}}, same{.size = {3, 3}, .pad = {1, 1}};
  expect_activation(
      "pooled", max_pool(first_layer({2, 3, 23, 30}, 20, {.size = {7, 7}, .stride = {2, 2}, .pad = {3, 3}}), halving));
  const ValueId kept = first_layer({1, 1, 9, 12}, 8, {.size = {2, 5}, .stride = {1, 3}, .pad = {0, 2}});
  expect_activation("kept", b.concat({kept, depthwise(kept, same)}, 1));
  expect("squeezed", gates(depthwise(first_layer({1, 4, 13, 11}, 16, halving), same), 3));
  expect("channels last", depthwise(convolved(activation({2, 3, 6, 7}), 8, same), halving));
  EXPECT_EQ(kernels(), "expand expand expand excite expand ");
  check_variants();
}

TEST_P(ExpandDepthwise, PoolsNegativeNumbersBesideThePadding) {
  const ValueId negative = b.apply_scalar(ScalarOp::Add, pointwise(activation({2, 16, 7, 10}), 12), -9);
  expect_activation("pooled", max_pool(negative, {.size = {3, 3}, .stride = {2, 2}, .pad = {1, 1}}, 1));
  EXPECT_EQ(kernels(), "expand ");
  check();
}

class ProductPair : public QuadBlocks {
 protected:
  ValueId convolved(const Shape& x, Index outputs, const Window& window = {.size = {3, 3}, .pad = {1, 1}}) {
    return Blocks::convolved(activation(x), outputs, window);
  }

  Index pairs() const {
    return std::ranges::count_if(compiled().dispatches,
                                 [](const Dispatch& dispatch) { return dispatch.kernel.starts_with("product_pair"); });
  }
};
ON_EVERY_KIND_OF_QUADS(ProductPair);

TEST_P(ProductPair, RunsABottleneck) {
  const ValueId wide = pointwise(finished(convolved({2, 24, 5, 7}, 64), ScalarOp::Relu), 352);
  roundings = 2;
  expect_activation("residual", finished(b.apply(ScalarOp::Add, {wide, activation(b.shape(wide))}), ScalarOp::Relu));
  EXPECT_EQ(pairs(), 1);
  check_variants();
}

TEST_P(ProductPair, TakesOperandsOnBothSides) {
  const ValueId sums = convolved({1, 16, 9, 6}, 32, {.size = {2, 5}, .stride = {2, 1}, .pad = {0, 2}});
  const ValueId middle = b.apply(ScalarOp::Multiply, {sums, input(random_floats(b.shape(sums)))});
  roundings = 2;
  expect("to the host", b.apply(ScalarOp::Add, {pointwise(middle, 32), input(random_floats({1, 32, 4, 6}))}));
  EXPECT_EQ(pairs(), 1);
  check();
}

TEST_P(ProductPair, IsLeftApartIfItsMiddleIsNeededOrLarge) {
  const ValueId middle = convolved({1, 16, 4, 4}, 32);
  expect("read twice", b.apply(ScalarOp::Add, {pointwise(middle, 32), middle}));
  expect("large batch", pointwise(convolved({64, 64, 56, 56}, 64), 256));
  expect("wide", pointwise(convolved({1, 512, 7, 7}, 512), 2048));
  EXPECT_EQ(pairs(), 0);
}

class FoldedReads : public Blocks {
 protected:
  ValueId layer_norm(ValueId x, float epsilon = 1e-5F) {
    const Index channels = b.shape(x).back();
    const ValueId normal = b.normalize(x, {b.rank(x) - 1, b.rank(x), epsilon});
    return b.apply(ScalarOp::Add, {b.apply(ScalarOp::Multiply, {normal, weights({channels})}), weights({channels})});
  }

  ValueId linear(ValueId x, Index outputs) {
    return b.apply(ScalarOp::Add, {b.matmul(x, weights({b.shape(x).back(), outputs})), weights({outputs})});
  }

  std::ptrdiff_t norms() const {
    return std::ranges::count(compiled().dispatches, std::string("normalize"), &Dispatch::kernel);
  }

  void SetUp() override {
    Blocks::SetUp();
    if (!quads::take_floats(target)) GTEST_SKIP() << "it takes quads";
    roundings = 2;
  }
};
ON_EVERY_KIND_OF_QUADS(FoldedReads);

TEST_P(FoldedReads, RunsInsideItsProducts) {
  expect_activation("rows", b.apply(ScalarOp::Gelu, {linear(layer_norm(activation({2, 19, 328}, -1, 1, 3)), 72)}), -1);
  const ValueId pixels = b.reshape(layer_norm(activation({35, 40}, -1)), {35, 40, 1, 1});
  expect_activation("convolution", pointwise(pixels, 21));
  expect("second reader", pointwise(pixels, 8));
  expect("root mean square", linear(b.normalize(activation({9, 64}, -1, 1, 2), {1, 2, 1e-6F, false}), 16));
  EXPECT_EQ(norms(), 0);
  check_variants();
}

TEST_P(FoldedReads, CancelsAMeanThatDwarfsTheDeviation) {
  expect("equal", linear(layer_norm(activation({6, 776}, -1, 2.7, 2.7), 1e-8F), 16));
  expect("nearly equal", linear(layer_norm(activation({6, 72}, -1, -60.5, -60)), 16));
  EXPECT_EQ(norms(), 0);
  check();
}

TEST_P(FoldedReads, ProductsReadShuffledRowsInPlace) {
  const auto windows = [&](ValueId x) {
    return b.reshape(b.permute(b.reshape(x, {2, 3, 2, 2, 24}), {0, 2, 1, 3, 4}), {24, 24});
  };
  const auto rolled = [&](ValueId x) { return b.concat({b.slice(x, 0, 1, 5), b.slice(x, 0, 0, 1)}, 0); };
  expect_activation("windows", linear(windows(activation({6, 4, 24}, -1)), 16), -1);
  expect_activation("normalised", linear(windows(rolled(layer_norm(activation({6, 4, 24}, -1)))), 16), -1);
  const ValueId rows = pointwise(activation({24, 16, 1, 1}), 24);
  expect_activation("after the product", windows(rolled(b.reshape(rows, {6, 4, 24}))), -1);
  EXPECT_EQ(kernels(), "product product product ");
  EXPECT_EQ(std::ranges::count(compiled().dispatches, "copy", &Dispatch::variant), 0);
  check();
}

TEST_P(FoldedReads, AConvolutionReadsTokensAsAPicture) {
  const ValueId tokens = b.reshape(layer_norm(activation({4, 6, 24}, -1)), {2, 2, 2, 3, 24});
  expect_activation("folded", pointwise(b.reshape(b.permute(tokens, {4, 2, 0, 3, 1}), {1, 24, 4, 6}), 16));
  EXPECT_EQ(kernels(), "product ");
  check();
}

TEST_P(FoldedReads, StillRunsForItsOtherReaders) {
  const ValueId normal = layer_norm(activation({17, 48}, -1));
  expect_activation("residual", b.apply(ScalarOp::Add, {linear(linear(normal, 16), 48), normal}), -1);
  const ValueId square = layer_norm(activation({16, 16}, -1));
  expect("across its lines", linear(b.permute(square, {1, 0}), 8));
  expect("small factors",
         linear(b.apply_scalar(ScalarOp::Multiply, b.normalize(activation({8, 32}, -1), {1, 2, 1e-5F}), 0.01), 8));
  expect("half lines", linear(b.reshape(layer_norm(activation({6, 32}, -1)), {12, 16}), 8));
  const ValueId faint = b.constant(random_floats({32, 8}, -1e-6, 1e-6));
  expect("faint weights", b.matmul(layer_norm(activation({8, 32}, -1)), faint));
  EXPECT_EQ(norms(), 5);
  check();
}

}  // namespace
}  // namespace runner::kernel_test
