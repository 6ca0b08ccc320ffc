#include <algorithm>
#include <cmath>

#include "ops/lowering/quads.h"
#include "tests/unit/kernels/harness.h"

namespace runner::kernel_test {
namespace {

struct Layer {
  Shape x;
  Index outputs;
  Window window{};
  Index groups = 1;
  bool transposed = false;

  Shape filters() const {
    const Pair channels = transposed ? Pair{x[1], outputs / groups} : Pair{outputs, x[1] / groups};
    return {channels[0], channels[1], window.size[0], window.size[1]};
  }
  Pair output_size() const {
    Pair size{};
    for (const int i : {0, 1}) {
      const Index reach = (window.size[i] - 1) * window.dilation[i] + 1 - 2 * window.pad[i];
      size[i] = transposed ? (x[2 + i] - 1) * window.stride[i] + reach : (x[2 + i] - reach) / window.stride[i] + 1;
    }
    return size;
  }
  ValueId apply(GraphBuilder& b, ValueId image, ValueId weights, int pad_value = 0) const {
    return b.convolution(image, weights, {window, groups, transposed, pad_value}, output_size());
  }
  std::string name() const {
    return format("{} by {}, stride {}, dilation {}, groups {}{}", to_string(x), to_string(filters()), window.stride[0],
                  window.dilation[0], groups, transposed ? ", transposed" : "");
  }
};

Window square(Index size, Index stride = 1, Index dilation = 1) {
  const Index pad = (size - 1) * dilation / 2;
  return {{size, size}, {stride, stride}, {dilation, dilation}, {pad, pad}};
}

const Layer kDense[] = {
    {{1, 1, 1, 1}, 1},
    {{2, 5, 7, 3}, 3},
    {{1, 64, 9, 9}, 40},
    {{2, 24, 7, 9}, 17, square(1, 2)},
    {{2, 1, 9, 11}, 5, square(3)},
    {{1, 3, 23, 21}, 16, square(7, 2)},
    {{3, 20, 6, 7}, 36, square(3)},
    {{1, 160, 3, 3}, 8, square(3)},
    {{1, 8, 11, 10}, 1, square(3, 1, 3)},
    {{1, 5, 9, 14}, 6, {{1, 4}, {2, 3}, {1, 2}, {0, 5}}},
    {{1, 8, 9, 9}, 8, {{2, 2}, {1, 1}, {1, 1}, {-1, -2}}},
    {{2, 3, 16, 16}, 12, {{8, 8}, {8, 8}}},
};

const Layer kGrouped[] = {
    {{2, 6, 5, 7}, 10, square(3), 2}, {{1, 12, 5, 5}, 18, square(1), 3}, {{1, 128, 6, 5}, 128, square(3, 2), 32},
    {{2, 5, 6, 6}, 10, square(3), 5}, {{1, 48, 5, 4}, 32, square(3), 2},
};

const Layer kDepthwise[] = {
    {{2, 3, 7, 9}, 3, square(3), 3},       {{1, 5, 11, 8}, 5, square(5, 2), 5},
    {{2, 32, 9, 7}, 32, square(3, 2), 32}, {{1, 12, 8, 8}, 12, square(7), 12},
    {{1, 8, 9, 9}, 8, square(3, 1, 2), 8}, {{1, 6, 1, 37}, 6, {{1, 15}, {1, 1}, {1, 1}, {0, 7}}, 6},
};

const Layer kTransposed[] = {
    {{2, 5, 4, 3}, 3, square(3, 2), 1, true},
    {{1, 16, 5, 5}, 24, {{2, 2}, {2, 2}}, 1, true},
    {{1, 8, 3, 4}, 1, {{4, 3}, {2, 3}, {1, 2}, {1, 0}}, 1, true},
    {{2, 12, 4, 4}, 6, square(3, 2), 3, true},
    {{1, 5, 4, 5}, 5, square(4, 2), 5, true},
    {{1, 4, 3, 3}, 8, square(1, 3), 4, true},
};

struct Matrices {
  Shape a, b;
};

const Matrices kMatrices[] = {
    {{1, 1}, {1, 1}},        {{1, 4096}, {4096, 5}}, {{37, 3}, {3, 1}},        {{33, 70}, {70, 19}},
    {{2, 17, 64}, {64, 48}}, {{3, 5, 9}, {3, 9, 7}}, {{6, 16}, {2, 3, 16, 8}}, {{2, 1, 5, 8}, {1, 3, 8, 4}},
};

class Products : public KernelTest {
 protected:
  void check_layers(std::span<const Layer> layers) {
    for (const Layer& layer : layers) {
      expect_activation(layer.name(), layer.apply(b, activation(layer.x), weights(layer.filters())));
    }
    check();
  }
};

INSTANTIATE_TEST_SUITE_P(Kernel, Products,
                         testing::Values(kFp32, kLeastDevice, kFp16, kFp16FromHost, kFp16OnAnyMatrices,
                                         kFp16WithoutMatrices, kBf16),
                         testing::PrintToStringParamName());

TEST_P(Products, Convolution) {
  check_layers(kDense);
}

TEST_P(Products, GroupedConvolution) {
  check_layers(kGrouped);
}

TEST_P(Products, DepthwiseConvolution) {
  check_layers(kDepthwise);
}

TEST_P(Products, Deconvolution) {
  check_layers(kTransposed);
}

TEST_P(Products, WeightsAndBiasThatAreInputs) {
  for (const Layer& layer : {kDense[1], kDense[6], kGrouped[0], kDepthwise[1], kTransposed[3], kTransposed[4]}) {
    const ValueId sums = layer.apply(b, activation(layer.x), input(random_floats(layer.filters())));
    expect(layer.name(), b.apply(ScalarOp::Add, {sums, input(random_floats({layer.outputs, 1, 1}))}));
  }
  check();
}

TEST_P(Products, FusedBiasResidualAndActivation) {
  for (const Layer& layer : {kDense[1], kDense[6], kGrouped[3], kDepthwise[2]}) {
    ValueId y = layer.apply(b, activation(layer.x), weights(layer.filters()));
    y = b.apply(ScalarOp::Add, {y, weights({layer.outputs, 1, 1})});
    y = b.apply(ScalarOp::Add, {activation(b.shape(y)), y});
    expect_activation(layer.name(), b.apply(ScalarOp::Relu, {y}));
  }
  check();
}

TEST_P(Products, SqueezeAndExcite) {
  for (const Shape& shape : {Shape{1, 24, 5, 7}, Shape{3, 20, 6, 3}}) {
    const auto pointwise = [&](ValueId x, Index outputs) {
      const Layer layer{b.shape(x), outputs};
      return layer.apply(b, x, weights(layer.filters()));
    };
    const ValueId x = activation(shape);
    const ValueId squeezed = b.apply(ScalarOp::Silu, {pointwise(b.reduce(x, Reduce::Kind::Mean, {2, 3}), 6)});
    const ValueId gate = b.apply(ScalarOp::Sigmoid, {pointwise(squeezed, shape[1])});
    expect_activation(to_string(shape), pointwise(b.apply(ScalarOp::Multiply, {x, gate}), 12));
  }
  check();
}

TEST_P(Products, Int8SumsAreExact) {
  const auto bytes = [&](const Shape& shape) { return b.cast(input(random_ints(shape, -128, 127)), DType::Int8); };
  const auto filters = [&](const Shape& shape) { return b.constant(random_ints(shape, -128, 127, DType::Int8)); };
  for (const Layer& layer : {kDense[2], kDense[5], kDense[7], kGrouped[0], kDepthwise[1]}) {
    expect(layer.name(), layer.apply(b, bytes(layer.x), filters(layer.filters()), -7));
  }
  expect("matrix product", b.matmul(bytes({19, 70}), filters({70, 21})));
  check();
}

TEST_P(Products, MatMul) {
  for (const auto& [left, right] : kMatrices) {
    const std::string name = format("{} by {}", to_string(left), to_string(right));
    expect_activation(name, b.matmul(activation(left, -1), weights(right)), -1);
    if (left.size() == right.size())
      expect(name + ", both inputs", b.matmul(activation(left, -1), activation(right, -1)));
  }
  check();
}

TEST_P(Products, GemmWithTransposesAndAddends) {
  const auto transposed = [&](ValueId x) { return b.permute(x, {1, 0}); };
  const auto finish = [&](ValueId product, const Shape& addend) {
    return b.apply(ScalarOp::Add, {b.apply_scalar(ScalarOp::Multiply, product, 0.5), input(random_floats(addend))});
  };
  expect("A transposed", finish(b.matmul(transposed(activation({24, 9})), weights({24, 12})), {9, 1}));
  expect("B transposed", finish(b.matmul(activation({9, 24}), transposed(activation({12, 24}))), {12}));
  expect("A constant", finish(b.matmul(weights({9, 24}), activation({24, 12})), {9, 12}));
  expect("result transposed", transposed(finish(b.matmul(activation({9, 24}), weights({24, 12})), {1})));
  check();
}

TEST_P(Products, Gated) {
  // The first has few enough rows for the matrix-vector kernel, and the last has channels to mask.
  for (const Shape& shape : {Shape{1, 16, 2, 2}, {3, 24, 3, 5}, {2, 13, 4, 3}}) {
    const ValueId x = activation(shape);
    const ValueId gate = b.apply(ScalarOp::Sigmoid, {b.reduce(x, Reduce::Kind::Sum, {2, 3})});
    const ValueId gated = b.apply(ScalarOp::Multiply, {x, gate});
    const Layer layer{shape, 10};
    expect_activation(layer.name(), layer.apply(b, gated, weights(layer.filters())));
  }
  const auto takes_gate = [](const Dispatch& dispatch) {
    return std::ranges::count(dispatch.bindings, "gate", &Binding::name) == 1;
  };
  EXPECT_EQ(std::ranges::count_if(compiled().dispatches, takes_gate), 3);
  check();
}

TEST_P(Products, EveryVariant) {
  for (const Layer& layer : {Layer{{2, 40, 13, 11}, 72, square(3)}, kDepthwise[2]}) {
    expect_activation(layer.name(), layer.apply(b, activation(layer.x), weights(layer.filters())));
  }
  check_variants();
}

TEST_P(Products, FoldedStrides) {
  const auto bytes = [&](const Shape& shape) { return b.cast(input(random_ints(shape, -128, 127)), DType::Int8); };
  const Layer uneven{{1, 2, 12, 18}, 8, {{5, 7}, {2, 3}, {1, 1}, {1, 4}}};
  for (const Layer& layer : {Layer{{2, 3, 22, 20}, 16, square(7, 2)}, uneven}) {
    expect_activation(layer.name(), layer.apply(b, activation(layer.x), weights(layer.filters())));
    const ValueId filters = b.constant(random_ints(layer.filters(), -128, 127, DType::Int8));
    expect(layer.name() + ", int8", layer.apply(b, bytes(layer.x), filters, -7));
  }
  const auto channels_read = [&] {
    std::vector<Index> counts;
    for (const Dispatch& dispatch : compiled().dispatches) {
      if (dispatch.kernel.starts_with("product"))
        counts.push_back(std::ranges::find(dispatch.parameters, "CHANNELS", &Parameter::name)->bits);
    }
    return counts;
  };
  EXPECT_EQ(channels_read(), (std::vector<Index>{3, 3, 2, 2}));
  target.fold_all_strides = true;
  EXPECT_EQ(channels_read(), (std::vector<Index>{12, 12, 12, 12}));
  check();
}

TEST_P(Products, DoubledPixelsAreNeverStored) {
  const Layer layer{{2, 8, 10, 14}, 12, square(3)};
  const ValueId doubled = b.resize(activation({2, 8, 5, 7}), {.step = {0.5F, 0.5F}}, {10, 14});
  expect_activation(layer.name(),
                    b.apply(ScalarOp::Add, {layer.apply(b, doubled, weights(layer.filters())), weights({12, 1, 1})}));
  const auto is_product = [](const Dispatch& dispatch) { return dispatch.kernel.starts_with("product"); };
  EXPECT_EQ(std::ranges::count_if(compiled().dispatches, is_product), 4);
  check();
}

TEST_P(Products, EnlargedPicturesAreProjectedFirst) {
  const auto enlarged = [&](Index channels, Pair from, Resize::Filter filter) {
    const Resize resize{filter, {static_cast<float>(from[0]) / 30, static_cast<float>(from[1]) / 34}};
    return b.resize(activation({2, channels, from[0], from[1]}), resize, {30, 34});
  };
  const auto project = [&](const char* name, const std::vector<ValueId>& parts) {
    const ValueId x = b.concat(parts, 1);
    const Layer layer{b.shape(x), 35};
    expect_activation(
        name, b.apply(ScalarOp::Tanh, {layer.apply(b, x, b.constant(random_floats(layer.filters(), -0.1, 0.1)))}));
  };
  using enum Resize::Filter;
  project("alone", {enlarged(45, {7, 9}, Linear)});
  project("among others", {activation({2, 5, 30, 34}), enlarged(43, {15, 17}, Floor), activation({2, 8, 30, 34}),
                           enlarged(37, {1, 1}, Linear)});
  const auto count_flops = [&](int compute_units) {
    target.device.compute_units = compute_units;
    double flops = 0;
    for (const Dispatch& dispatch : compiled().dispatches) flops += dispatch.flops;
    return flops;
  };
  const double as_written = count_flops(100);
  constexpr double kPixels = 30 * 34;
  EXPECT_EQ(as_written - count_flops(1),
            2 * 2 * 35 * (45 * (kPixels - 63) + 43 * (kPixels - 255) + 37 * (kPixels - 1)));
  check();
}

KERNEL_SUITE(Patches, kFp16, kFp16WithoutQuads, kEmulatedQuads, kBf16);

TEST_P(Patches, HalosStridesAndDilations) {
  if (!quads::take_floats(target)) GTEST_SKIP() << "the device has no quads";
  target.device.patches = Use::Always;
  const Layer layers[] = {{{1, 20, 5, 19}, 32, square(3)},
                          {{2, 16, 9, 9}, 20, square(3, 2)},
                          {{1, 8, 7, 9}, 3, square(3, 1, 2)},
                          {{1, 72, 4, 17}, 40, {{2, 2}, {1, 1}, {1, 1}, {1, 0}}}};
  for (const Layer& layer : layers) {
    const ValueId y = layer.apply(b, activation(layer.x), weights(layer.filters()));
    expect_activation(layer.name(), b.apply(ScalarOp::Add, {y, activation(b.shape(y))}));
  }
  const auto is_patches = [](const Dispatch& dispatch) { return dispatch.kernel.starts_with("patches"); };
  EXPECT_EQ(std::ranges::count_if(compiled().dispatches, is_patches), std::ssize(layers));
  check_variants();
}

TEST_P(Patches, Depthwise) {
  if (!quads::take_floats(target) || target.precision != Precision::Fp16) GTEST_SKIP() << "it takes quads of fp16";
  target.device.patches = Use::Always;
  target.device.compute_units = 1;  // So that a workgroup takes several tiles.
  const Layer layers[] = {{{2, 40, 18, 15}, 40, square(7), 40},
                          {{1, 13, 5, 19}, 13, square(3), 13},
                          {{1, 8, 7, 7}, 8, {{2, 8}, {1, 1}, {1, 1}, {0, 5}}, 8}};
  for (const Layer& layer : layers) {
    const ValueId y = layer.apply(b, activation(layer.x), weights(layer.filters()));
    expect_activation(layer.name(), b.apply(ScalarOp::Add, {y, activation(b.shape(y))}));
  }
  const Layer& last = layers[2];
  const ValueId flipped = b.slice(b.slice(activation(last.x), 2, 6, 7, -1), 3, 6, 7, -1);
  expect_activation("flipped", last.apply(b, flipped, weights(last.filters())));
  const auto is_patches = [](const Dispatch& dispatch) { return dispatch.kernel.starts_with("depthwise_patches"); };
  EXPECT_EQ(std::ranges::count_if(compiled().dispatches, is_patches), std::ssize(layers) + 1);
  check_variants();
}

class Tilings : public KernelTest {
 protected:
  void expect_overhanging_layer() {
    const Layer layer{{2, 36, 7, 5}, 76, square(3)};
    const ValueId sums = layer.apply(b, activation(layer.x), weights(layer.filters()));
    expect_activation(layer.name(), b.apply(ScalarOp::Add, {sums, activation(b.shape(sums))}));
  }

  void expect_overhanging_int8_layer() {
    const Layer layer{{2, 36, 7, 5}, 76, square(3)};
    const ValueId x = b.cast(input(random_ints(layer.x, -128, 127)), DType::Int8);
    expect(layer.name(), layer.apply(b, x, b.constant(random_ints(layer.filters(), -128, 127, DType::Int8)), -7));
  }

  void check_tilings(std::string_view kernel, std::initializer_list<const char*> variants) {
    const std::vector<Dispatch> dispatches = compiled().dispatches;
    const Dispatch& product =
        *std::ranges::find_if(dispatches, [](const Dispatch& d) { return d.kernel.starts_with("product"); });
    if (product.kernel.find(kernel) == std::string::npos) GTEST_SKIP() << "the device runs " << product.kernel;
    for (const char* variant : variants) {
      SCOPED_TRACE(target.tuned[product.problem] = variant);
      ASSERT_EQ(std::ranges::count(compiled().dispatches, variant, &Dispatch::variant), 1);
      check();
    }
  }
};

class QuadTilings : public Tilings {};
INSTANTIATE_TEST_SUITE_P(Kernel, QuadTilings, testing::Values(kFp16, kFp16WithoutQuads, kEmulatedQuads),
                         testing::PrintToStringParamName());

TEST_P(QuadTilings, OverhangEveryEdge) {
  expect_overhanging_layer();
  check_tilings("quads", {"32x32x96/1x1x3/4d", "32x64x32/2x2x1/4d", "32x64x32/2x2x1/1", "32x64x64/1x2x1/1w",
                          "32x64x96/1x2x1/6w", "48x96x64/1x6x1/2w", "32x64x128/1x2x2/4w"});
}

TEST_P(QuadTilings, WholeTiles) {
  expect_activation("product", b.matmul(activation({64, 256}, -1), weights({256, 128})), -1);
  check_tilings("quads", {"32x32x64/1x1x2/4d", "32x128x64/1x2x1/1w", "32x128x32/1x2x1/1w", "16x64x128/1x2x1/8w",
                          "64x128x64/1x4x1/2w", "32x64x128/1x2x2/4w"});
}

TEST_P(QuadTilings, StagedSubgroupsSplitALongDepth) {
  const Layer layer{{1, 232, 13, 3}, 64, {.size = {3, 3}, .stride = {1, 1}, .dilation = {8, 1}, .pad = {9, 1}}};
  expect_activation(layer.name(), layer.apply(b, activation(layer.x), weights(layer.filters())));
  check_tilings("quads", {"16x64x256/1x2x4/4w"});
}

TEST_P(QuadTilings, BiasAndResidual) {
  const ValueId normal = b.normalize(activation({41, 72}, -1, 0, 2), {1, 2, 1e-5F});
  const ValueId biased = b.apply(ScalarOp::Add, {b.matmul(normal, weights({72, 120})), weights({120})});
  expect_activation("product", b.apply(ScalarOp::Add, {biased, activation({41, 120}, -1)}), -1);
  roundings = 2;
  check_tilings("quads", {"48x128x64/1x2x1/1w"});
}

TEST_P(QuadTilings, FlippedPictures) {
  const Layer layer{{1, 16, 7, 5}, 64, square(3)};
  const ValueId flipped = b.slice(b.slice(activation(layer.x), 2, 6, 7, -1), 3, 4, 5, -1);
  expect_activation(layer.name(), layer.apply(b, flipped, weights(layer.filters())));
  check_tilings("quads", {"16x32x32/1x1x1/2d", "32x64x64/1x2x1/1w"});
}

TEST_P(QuadTilings, SkipRowsOfPadding) {
  const Layer layer{{2, 40, 13, 7}, 64, {.size = {3, 3}, .stride = {1, 1}, .dilation = {8, 2}, .pad = {9, 2}}};
  expect_activation(layer.name(), layer.apply(b, activation(layer.x), weights(layer.filters())));
  check_tilings("quads", {"32x64x32/2x2x1/1", "16x64x32/1x2x1/2w"});
}

TEST_P(QuadTilings, NormaliseTheirRows) {
  const ValueId normal = b.normalize(activation({41, 264}, -1, 0, 2), {1, 2, 1e-5F});
  expect_activation("product", b.matmul(normal, weights({264, 128})), -1);
  roundings = 2;
  check_tilings("quads", {"32x32x96/1x1x3/2d", "32x64x32/2x2x1/4d", "32x64x32/2x2x1/1", "48x128x64/1x2x1/1w",
                          "32x64x128/1x2x2/4w"});
}

TEST_P(QuadTilings, WeightsThatAreInputs) {
  expect_activation("product", b.matmul(activation({40, 104}, -1), b.permute(activation({50, 104}, -1), {1, 0})), -1);
  check_tilings("quads", {"16x32x32/1x1x1/4d", "32x32x32/2x1x1/1"});
}

TEST_P(QuadTilings, Int8) {
  expect_overhanging_int8_layer();
  check_tilings("quads", {"32x32x128/1x1x2/4d", "32x64x64/2x2x1/1", "32x64x128/1x2x1/4w"});
}

TEST_P(QuadTilings, Int8SplitsAStagedDepth) {
  const Layer layer{{1, 64, 5, 5}, 64, square(3)};
  const ValueId x = b.cast(input(random_ints(layer.x, -128, 127)), DType::Int8);
  expect(layer.name(), layer.apply(b, x, b.constant(random_ints(layer.filters(), -128, 127, DType::Int8)), -7));
  check_tilings("quads", {"32x64x256/1x2x2/4w"});
}

class PlainTilings : public Tilings {};
INSTANTIATE_TEST_SUITE_P(Kernel, PlainTilings, testing::Values(kLeastDevice, kFp16WithoutMatrices),
                         testing::PrintToStringParamName());

TEST_P(PlainTilings, OverhangEveryEdge) {
  expect_overhanging_layer();
  if (target.precision == Precision::Fp16) {
    check_tilings("product_half",
                  {"8x8x64/2x2x8/1d", "8x16x32/4x4x4/1d",
                   target.device.software ? "32x32x16/8x8x1/1" : "32x32x16/8x8x1/2", "16x16x32/4x4x4/1"});
  } else {
    check_tilings("product", {"8x8x32/2x2x8/1d", target.device.software ? "32x32x16/8x8x1/1" : "32x32x16/8x8x1/4",
                              "16x16x16/4x4x4/1"});
  }
}

TEST_P(PlainTilings, Int8) {
  expect_overhanging_int8_layer();
  check_tilings("dot", {"8x8x128/2x2x8/1d", target.device.software ? "32x32x32/8x8x1/1" : "32x32x32/8x8x1/2",
                        "16x16x64/4x4x4/1"});
}

}  // namespace
}  // namespace runner::kernel_test
