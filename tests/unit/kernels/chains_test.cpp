// The kernels that give a small 1x1 convolution the layers around it.
#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>

#include "core/base/error.h"
#include "runtime/engine/engine.h"
#include "tests/unit/kernels/blocks.h"

namespace runner::kernel_test {
namespace {

class InvertedResidual : public QuadBlocks {};
ON_EVERY_KIND_OF_QUADS(InvertedResidual);

TEST_P(InvertedResidual, TakesOneDispatch) {
  target.device.compute_units = 32;
  compares_generic = true;
  roundings = 3;
  const auto block = [&](ValueId x, Index channels, const Window& window, Index outputs) {
    const ValueId wide = finished(pointwise(x, channels), ScalarOp::Sigmoid);
    return pointwise(finished(depthwise(wide, window), ScalarOp::HardSwish), outputs);
  };
  const ValueId x = activation({2, 40, 5, 7});
  expect_activation("residual", finished(b.apply(ScalarOp::Add, {block(x, 72, {.size = {3, 3}, .pad = {1, 1}}, 40), x}),
                                         ScalarOp::Relu));
  expect("strided", block(activation({1, 8, 9, 10}), 8, {.size = {5, 2}, .stride = {2, 2}, .pad = {2, -1}}, 52));
  EXPECT_EQ(kernels(), "inverted inverted ");
  check_variants();
}

TEST_P(InvertedResidual, IsLeftApartIfItIsLargeOrHasOperandsForEachPixel) {
  const Window window{.size = {3, 3}, .pad = {1, 1}};
  expect("large", pointwise(depthwise(pointwise(activation({64, 16, 56, 56}), 96), window), 16));
  const ValueId wide = b.apply(ScalarOp::Add, {pointwise(activation({1, 8, 3, 3}), 16), weights({16, 3, 3})});
  expect("positions", pointwise(depthwise(wide, window), 8));
  EXPECT_EQ(kernels(), "product product expand product ");
}

class Bottleneck : public QuadBlocks {};
ON_EVERY_KIND_OF_QUADS(Bottleneck);

TEST_P(Bottleneck, IsWorkedOutByEachReader) {
  target.device.compute_units = 32;
  compares_generic = true;
  roundings = 2;
  const ValueId narrow = finished(pointwise(activation({2, 72, 5, 9}), 24), ScalarOp::Sigmoid);
  const ValueId wide = finished(convolved(narrow, 68, {.size = {3, 3}, .pad = {1, 1}}), ScalarOp::Silu);
  const ValueId residual = b.apply(ScalarOp::Add, {pointwise(narrow, 12), activation({2, 12, 5, 9})});
  expect_activation("two readers", b.concat({residual, wide}, 1));
  const Window strided{.size = {5, 2}, .stride = {1, 2}, .pad = {2, -1}};
  expect("strided", convolved(pointwise(activation({1, 8, 7, 13}), 8), 4, strided));
  EXPECT_EQ(kernels(), "bottleneck bottleneck bottleneck ");
  check();
}

TEST_P(Bottleneck, IsLeftApartIfItIsLargeOrWideOrOthersReadIt) {
  const Window window{.size = {3, 3}, .pad = {1, 1}};
  expect("large", convolved(pointwise(activation({64, 64, 56, 56}), 16), 64, window));
  expect("wide", convolved(pointwise(activation({1, 8, 3, 3}), 48), 8, window));
  const ValueId narrow = pointwise(activation({1, 8, 3, 3}), 16);
  expect("read again", b.apply(ScalarOp::Add, {convolved(narrow, 16, window), narrow}));
  EXPECT_EQ(kernels().find("bottleneck"), std::string::npos);
}

class ShortProducts : public QuadBlocks {
 protected:
  void SetUp() override {
    QuadBlocks::SetUp();
    target.device.compute_units = 32;
    compares_generic = true;
    roundings = 2;
  }

  Index count(std::string_view kernel) const {
    return std::ranges::count_if(compiled().dispatches,
                                 [&](const Dispatch& dispatch) { return dispatch.kernel.starts_with(kernel); });
  }
};
ON_EVERY_KIND_OF_QUADS(ShortProducts);

TEST_P(ShortProducts, PoolAsTheyRead) {
  const ValueId negative = activation({2, 40, 10, 7}, 1, -2, -1);
  expect_activation("padded",
                    finished(pointwise(max_pool(negative, {.size = {3, 3}, .pad = {1, 1}}), 21), ScalarOp::Silu));
  const ValueId halved = max_pool(activation({1, 136, 21, 23}), {.size = {2, 3}, .stride = {2, 2}}, 1);
  expect("wide tiles", b.apply(ScalarOp::Add, {pointwise(halved, 200), input(random_floats({1, 200, 11, 11}))}));
  EXPECT_EQ(count("pool_product"), 2);
  check();
}

TEST_P(ShortProducts, KeepANaNThatTheyPool) {
  const Tensor x = random_floats({1, 8, 4, 6});
  x.floats()[0] = x.floats()[2 * 24 + 23] = std::nanf("");
  x.floats()[3] = -std::numeric_limits<float>::infinity();
  expect("pooled", pointwise(max_pool(activation(x), {.size = {2, 2}, .stride = {2, 2}}), 4));
  EXPECT_EQ(count("pool_product"), 1);
  check();
}

TEST_P(ShortProducts, TakeTheMeanBeforeOrAfter) {
  const ValueId sums = b.apply(ScalarOp::Add, {pointwise(activation({2, 168, 9, 15}), 37), activation({2, 37, 9, 15})});
  expect("after", finished(mean(b.apply(ScalarOp::Relu, {sums})), ScalarOp::Silu));
  const ValueId flat = b.reshape(mean(activation({2, 24, 3, 5}, 1, 0, 1)), {2, 24});
  expect("before", finished(pointwise(b.reshape(flat, {2, 24, 1, 1}), 50), ScalarOp::Silu));
  EXPECT_EQ(count("product_mean"), 2);
  check();
}

TEST_P(ShortProducts, WorkOutTheirOwnGates) {
  const auto gated = [&](const Shape& shape, Index units, Index outputs) {
    const ValueId x = activation(shape, 1, 0, 1);
    return pointwise(b.apply(ScalarOp::Multiply, {x, gates(x, units)}), outputs);
  };
  expect_activation(
      "residual",
      finished(b.apply(ScalarOp::Add, {gated({2, 72, 5, 9}, 6, 22), activation({2, 22, 5, 9})}), ScalarOp::Relu));
  expect("two turns", gated({1, 600, 6, 7}, 9, 200));
  EXPECT_EQ(count("excite_product"), 2);
  check();
}

TEST_P(ShortProducts, LeaveLargeLayersApart) {
  expect("pool", pointwise(max_pool(activation({8, 64, 112, 112}), {.size = {2, 2}, .stride = {2, 2}}), 64));
  expect("mean", mean(pointwise(activation({1, 64, 56, 56}), 64)));
  const ValueId x = activation({64, 96, 28, 28});
  expect("gates", pointwise(b.apply(ScalarOp::Multiply, {x, gates(x, 4)}), 24));
  EXPECT_EQ(count("pool_product") + count("product_mean") + count("excite_product"), 0);
}

TEST_P(ShortProducts, AndOtherChainsLeaveHugeStridesApart) {
  constexpr Index kHuge = (1 << 30) - 1;
  const Window leaping{.size = {3, 3}, .stride = {kHuge, kHuge}, .pad = {1, 1}};
  expect("bottleneck", convolved(pointwise(activation({1, 8, 3, 5}), 8), 4, leaping));
  expect("picture",
         depthwise(convolved(input(random_floats({1, 3, 3, 5})), 4, leaping), {.size = {3, 3}, .pad = {1, 1}}));
  expect("pool", pointwise(max_pool(activation({1, 8, 3, 5}), leaping), 4));
  EXPECT_EQ(count("bottleneck") + count("expand") + count("pool_product"), 0);
  check();
}

class HiddenLayers : public QuadBlocks {
 protected:
  /// Runs the layers on a picture whose elements are all `value`, which must fail, and names their kernels.
  std::string overflowing(Index channels, double value, const std::function<ValueId(ValueId)>& layers) {
    start_again(1);
    target.device.compute_units = 32;
    const Tensor x = random_floats({1, channels, 3, 5}, 0, 0);
    std::ranges::fill(x.floats(), static_cast<float>(value));
    const ValueId result = layers(input(x));
    expect("overflow", result);
    Device device({.overrides = GetParam().overrides});
    CompiledGraph graph(device, b.finish({&result, 1}), target, {.precision = target.precision});
    try {
      graph.run({&x, 1});
      ADD_FAILURE() << "the run passed";
    } catch (const Error& error) {
      EXPECT_NE(std::string_view(error.what()).find("a value overflows"), std::string_view::npos) << error.what();
    }
    return kernels();
  }

  ValueId enlarged(ValueId x) { return b.apply_scalar(ScalarOp::Multiply, x, 60000); }
};
INSTANTIATE_TEST_SUITE_P(Kernel, HiddenLayers, testing::Values(kFp16, kEmulatedQuads),
                         testing::PrintToStringParamName());

TEST_P(HiddenLayers, ReportAnOverflowThoughTheyAreNeverStored) {
  const Window window{.size = {3, 3}, .pad = {1, 1}};
  EXPECT_EQ(overflowing(8, 100, [&](ValueId x) { return pointwise(depthwise(enlarged(pointwise(x, 8)), window), 4); }),
            "inverted ");
  EXPECT_EQ(overflowing(8, 100, [&](ValueId x) { return pointwise(enlarged(depthwise(pointwise(x, 8), window)), 4); }),
            "inverted ");
  EXPECT_EQ(overflowing(8, 100,
                        [&](ValueId x) { return convolved(enlarged(pointwise(depthwise(x, window), 8)), 4, window); }),
            "bottleneck ");
  EXPECT_EQ(overflowing(3, 1e5, [&](ValueId x) { return max_pool(convolved(x, 4, window), window); }), "expand ");
}

TEST_P(HiddenLayers, APictureThatOverflowsWidensOnlyItsOwnLayer) {
  const Window window{.size = {3, 3}, .pad = {1, 1}};
  const Tensor picture = random_floats({1, 3, 3, 5});
  picture.floats()[7] = 1e5F;
  b.set_layer("first");
  const ValueId first = b.apply(ScalarOp::Sigmoid, {convolved(input(picture), 8, window)});
  b.set_layer("pool");
  const ValueId pooled = max_pool(first, window);
  b.set_layer("second");
  const ValueId second = convolved(pooled, 8, window);
  b.set_layer("last");
  const ValueId result = convolved(second, 4, window);
  expect("result", result);
  EXPECT_EQ(kernels(), "expand product product ");
  Device device({.overrides = GetParam().overrides});
  CompiledGraph graph(device, b.finish({&result, 1}), target, {});
  graph.run({&picture, 1});
  const std::vector<std::string>& widened = graph.executable().program().precision.fp32_layers;
  EXPECT_EQ(std::ranges::count(widened, "first"), 1);
  EXPECT_EQ(std::ranges::count(widened, "last"), 0);
}

}  // namespace
}  // namespace runner::kernel_test
