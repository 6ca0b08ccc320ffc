#include <algorithm>

#include "tests/unit/kernels/harness.h"

namespace runner::kernel_test {
namespace {

constexpr Path kWithoutMatrices{"WithoutMatrices", Precision::Fp32, "no-matrix", true};
constexpr Window kThreeByThree{.size = {3, 3}, .pad = {1, 1}};

class WeightTest : public KernelTest {
 protected:
  /// `block` weights share a scale.
  ValueId quantised(const Shape& shape, int bits, Index block, bool asymmetric) {
    const Index count = element_count(shape), half = Index{1} << (bits - 1);
    QuantisedValues values{.bits = bits, .group_size = block};
    for (Index i = 0; i < count; ++i) values.codes.push_back(static_cast<std::int8_t>(pick(-half, half - 1)));
    for (Index group = 0; group < count / block; ++group) {
      values.scales.push_back(static_cast<float>(pick(30, 100)) / 100 / static_cast<float>(half));
      if (asymmetric) values.offsets.push_back(static_cast<float>(pick(-30, 30)) / 100);
    }
    return b.constant(std::make_shared<Constant>(TensorType{DType::Float32, shape}, std::move(values)));
  }

  ValueId convolve(ValueId x, ValueId weights, const Convolution& convolution = {}) {
    return b.convolution(x, weights, convolution, {b.shape(x)[2], b.shape(x)[3]});
  }

  Index dispatches_of(std::string_view kernel) const {
    return std::ranges::count_if(compiled().dispatches,
                                 [&](const Dispatch& d) { return d.kernel.starts_with(kernel); });
  }

  Index packed_dispatches() const {
    return std::ranges::count_if(compiled().dispatches, [](const Dispatch& d) {
      return std::ranges::find(d.bindings, "scales", &Binding::name) != d.bindings.end();
    });
  }

  Index weight_bytes() const {
    Index bytes = 0;
    for (const Buffer& buffer : compiled().buffers) bytes += buffer.role == Buffer::Role::Weights ? buffer.bytes : 0;
    return bytes;
  }
};

class PackedWeights : public WeightTest {};
INSTANTIATE_TEST_SUITE_P(Kernel, PackedWeights, testing::Values(kFp32, kLeastDevice, kFp16, kEmulatedQuads, kBf16),
                         testing::PrintToStringParamName());

TEST_P(PackedWeights, EveryWidthInEveryKernel) {
  target.low_memory = true;
  for (const int bits : {2, 3, 4, 8}) {
    const bool asymmetric = bits != 3;
    expect(format("{}-bit blocks", bits),
           convolve(activation({1, 96, 3, 3}), quantised({10, 96, 1, 1}, bits, 32, asymmetric)));
    expect(format("{}-bit window", bits),
           convolve(activation({2, 5, 4, 3}), quantised({7, 5, 3, 3}, bits, 45, !asymmetric), {kThreeByThree}));
    expect(format("{}-bit vector", bits),
           convolve(activation({1, 336, 1, 1}), quantised({9, 336, 1, 1}, bits, 48, asymmetric)));
  }
  EXPECT_EQ(packed_dispatches(), 12);
  check();
}

TEST_P(PackedWeights, UnusualBlocksAndLayers) {
  target.low_memory = true;
  expect("6 bits", convolve(activation({1, 13, 3, 3}), quantised({5, 13, 1, 1}, 6, 13, true)));
  expect("one scale", convolve(activation({3, 21, 1, 1}), quantised({6, 21, 1, 1}, 4, 126, true)));
  expect("blocks in windows",
         convolve(activation({1, 32, 3, 3}), quantised({4, 32, 3, 3}, 4, 144, true), {kThreeByThree}));
  expect("blocks across taps",
         convolve(activation({1, 8, 3, 3}), quantised({4, 8, 3, 3}, 3, 32, true), {kThreeByThree}));
  expect("groups", convolve(activation({1, 32, 3, 3}), quantised({6, 16, 3, 3}, 2, 144, true), {kThreeByThree, 2}));
  expect("transposed",
         convolve(activation({1, 6, 3, 3}), quantised({6, 5, 3, 3}, 4, 54, true), {kThreeByThree, 1, true}));
  expect("matrix", b.matmul(activation({5, 24}), quantised({24, 8}, 4, 8, false)));
  expect("vector in odd blocks", convolve(activation({1, 20, 1, 1}), quantised({5, 20, 1, 1}, 4, 10, true)));
  EXPECT_EQ(packed_dispatches(), 8);
  check();
}

TEST_P(PackedWeights, TakeLittleMoreThanTheirBits) {
  target.low_memory = true;
  const ValueId x = input(random_floats({1, 256, 4, 4}));
  Index before = 0;
  for (const int bits : {2, 3, 4, 8}) {
    expect("layer", convolve(x, quantised({256, 256, 1, 1}, bits, 64, true)));
    EXPECT_LE((weight_bytes() - before) * 8, 256 * 256 * (bits + 1) + 128) << bits;
    before = weight_bytes();
  }
}

TEST_P(PackedWeights, WideVectors) {
  target.device.compute_units = 1;  // So that a small layer counts as wide.
  for (const int bits : {2, 3, 4}) {
    expect(format("{} bits", bits), convolve(activation({1, 1104, 1, 1}), quantised({35, 1104, 1, 1}, bits, 48, true)));
  }
  check();
}

TEST_P(PackedWeights, WideVectorsInIntegers) {
  expect("4 bits", convolve(activation({1, 1088, 1, 1}), quantised({35, 1088, 1, 1}, 4, 64, true)));
  expect("8 bits, in two steps", convolve(activation({3, 4112, 1, 1}), quantised({42, 4112, 1, 1}, 8, 4112, false)));
  const Tensor uneven = random_floats({2, 2048, 1, 1}, 0, 0.01);
  std::ranges::fill(uneven.floats().first(100), 0.0F);
  uneven.floats()[2050] = 60000;
  const ValueId rows = convolve(activation(uneven), quantised({36, 2048, 1, 1}, 4, 32, true));
  expect("zeros and small values", b.slice(rows, 0, 0, 1));
  expect("one large value", b.slice(rows, 0, 1, 1));
  expect("past the input",
         b.convolution(activation({1, 1024, 1, 1}), quantised({36, 1024, 1, 1}, 4, 32, true), {}, {1, 2}));
  const bool uses_integers = target.precision != Precision::Fp32 && target.device.integer_dot;
  EXPECT_EQ(dispatches_of("product_few_rows_dot"), uses_integers ? 3 : 0);
  check_variants();
}

TEST_P(PackedWeights, RowsThatSharedMemoryCantHoldStayFloats) {
  target.device.max_shared_bytes = 7000;
  expect("4 bits", convolve(activation({4, 2048, 1, 1}), quantised({9, 2048, 1, 1}, 4, 64, true)));
  EXPECT_EQ(dispatches_of("product_few_rows_dot"), 0);
  check();
}

TEST_P(PackedWeights, FewRowsOfFloats) {
  for (const Shape& shape : {Shape{1, 8, 1, 1}, Shape{1, 2051, 1, 1}, Shape{2, 77, 1, 2}, Shape{3, 300, 1, 1}}) {
    const ValueId product = convolve(activation(shape), weights({11, shape[1], 1, 1}));
    expect(to_string(shape), b.apply(ScalarOp::Add, {product, weights({11, 1, 1})}));
  }
  expect("groups", convolve(activation({1, 48, 1, 1}), weights({9, 16, 1, 1}), {.groups = 3}));
  EXPECT_EQ(dispatches_of("product_few_rows"), target.device.subgroup_size > 0 ? 5 : 0);
  check_variants();
}

class FewRows : public WeightTest {
 protected:
  ValueId rms_norm(ValueId x) {
    return b.apply(ScalarOp::Multiply, {b.normalize(x, {1, 2, 1e-5F, false}), weights({b.shape(x)[1], 1, 1})});
  }

  /// 32 bits are floats.
  ValueId project(ValueId x, Index columns, int bits) {
    const Shape shape{columns, b.shape(x)[1], 1, 1};
    return convolve(x, bits == 32 ? weights(shape) : quantised(shape, bits, 32, true));
  }

  ValueId gated(ValueId x, Index columns, int bits) {
    return b.apply(ScalarOp::Multiply, {project(x, columns, bits), b.apply(ScalarOp::Silu, {project(x, columns, 32)})});
  }

  Index binding(std::string_view name) const {
    return std::ranges::count_if(
        compiled().dispatches, [&](const Dispatch& d) { return std::ranges::count(d.bindings, name, &Binding::name); });
  }

  Index if_it_can_fold(Index count) const { return target.device.subgroup_size > 0 ? count : 0; }
};
INSTANTIATE_TEST_SUITE_P(Kernel, FewRows, testing::Values(kFp32, kLeastDevice, kFp16, kBf16),
                         testing::PrintToStringParamName());

TEST_P(FewRows, RmsNormsRunInsideTheirProducts) {
  roundings = 2;
  const ValueId normal = rms_norm(activation({1, 1056, 1, 1}));
  expect("4 bits", project(normal, 37, 4));
  expect("a second reader", b.apply(ScalarOp::Add, {project(normal, 6, 32), weights({6, 1, 1})}));
  expect("8 bits, in steps", project(rms_norm(activation({3, 1568, 1, 1}, 1, 100, 9000)), 18, 8));
  const ValueId bare = b.normalize(activation({4, 24}, -1), {1, 2, 0.5F, false});
  expect("no factors",
         b.matmul(b.apply(ScalarOp::Add, {bare, b.constant(random_floats({24}, 0, 0))}), weights({24, 5})));
  EXPECT_EQ(binding("factors"), if_it_can_fold(4));
  EXPECT_EQ(dispatches_of("normalize"), 3 - if_it_can_fold(3));
  check();
}

TEST_P(FewRows, OtherNormsRunApart) {
  roundings = 2;
  expect("centred", project(b.normalize(activation({2, 32, 1, 1}, 1, 1, 3), {1, 2, 1e-5F}), 7, 32));
  expect("shifted", project(b.apply(ScalarOp::Add, {rms_norm(activation({1, 32, 1, 1})), weights({32, 1, 1})}), 7, 32));
  EXPECT_EQ(binding("factors"), 0);
  check();
}

TEST_P(FewRows, GatesMultiplyInTheNextProduct) {
  roundings = 3;
  expect("4 bits", project(gated(rms_norm(activation({1, 32, 1, 1})), 1056, 4), 13, 4));
  const ValueId hidden = b.reshape(gated(activation({3, 32, 1, 1}), 40, 8), {3, 40});
  expect("floats", b.matmul(hidden, weights({40, 9})));
  const ValueId shared = gated(activation({2, 32, 1, 1}), 32, 32);
  expect("read by a sum too", b.apply(ScalarOp::Add, {project(shared, 32, 32), shared}));
  const ValueId x = activation({1, 32, 1, 1}), gate = project(x, 32, 32);
  const ValueId twice = b.apply(ScalarOp::Multiply, {b.apply(ScalarOp::Add, {project(x, 32, 32), gate}), gate});
  expect("a gate that is added too", project(twice, 5, 32));
  EXPECT_EQ(binding("gate"), if_it_can_fold(2));
  check();
}

class Int8Products : public WeightTest {};
INSTANTIATE_TEST_SUITE_P(Kernel, Int8Products, testing::Values(kFp16, kWithoutMatrices, kLeastDevice),
                         testing::PrintToStringParamName());

TEST_P(Int8Products, UseTheBestUnitsAndAreExact) {
  const auto codes = [&](const Shape& shape) { return random_ints(shape, -128, 127, DType::Int8); };
  for (const Index channels : {3, 16, 24, 70}) {
    const ValueId x = b.cast(input(random_floats({2, channels, 5, 4}, -128, 127)), DType::Int8);
    expect(format("{} channels", channels),
           convolve(x, b.constant(codes({19, channels, 3, 3})), {.window = kThreeByThree, .pad_value = -7}));
  }
  const Capabilities& device = target.device;
  EXPECT_EQ(dispatches_of("product_int8"), device.int8_matrix || device.integer_dot ? 4 : 0);
  EXPECT_EQ(dispatches_of("product_int8_dot"), !device.int8_matrix && device.integer_dot ? 4 : 0);
  check();
}

TEST_P(Int8Products, ActivationsQuantisedOnTheFly) {
  target.int8_activations = target.low_memory = true;
  // Each operand is off by up to 1/254 of its largest value.
  roundings = target.precision == Precision::Fp32 ? 1500 : 7.5;
  for (const int bits : {3, 4, 8}) {
    expect(format("{}-bit blocks", bits),
           convolve(activation({2, 64, 3, 3}), quantised({12, 64, 1, 1}, bits, 32, true)));
    expect(format("{}-bit window", bits),
           convolve(activation({2, 20, 4, 3}), quantised({7, 20, 3, 3}, bits, 180, false), {kThreeByThree}));
  }
  expect("zeros", convolve(activation({1, 16, 2, 3}, 1, 0, 0), quantised({4, 16, 1, 1}, 8, 16, false)), kExact);
  EXPECT_EQ(dispatches_of("product_int8"), target.device.integer_dot ? 7 : 0);
  check();
}

class WinogradBlocks : public WeightTest {};
INSTANTIATE_TEST_SUITE_P(Kernel, WinogradBlocks, testing::Values(kFp32, kLeastDevice, kFp16WithoutMatrices),
                         testing::PrintToStringParamName());

TEST_P(WinogradBlocks, MatchDirectConvolution) {
  target.device.winograd = Use::Always;
  for (const Shape& shape : {Shape{1, 1, 1, 1}, Shape{2, 5, 7, 4}, Shape{3, 8, 29, 22}}) {
    const ValueId product = convolve(activation(shape), weights({6, shape[1], 3, 3}), {kThreeByThree});
    expect_activation(to_string(shape),
                      b.apply(ScalarOp::Relu, {b.apply(ScalarOp::Add, {product, weights({6, 1, 1})})}));
  }
  expect("unpadded", b.convolution(activation({1, 3, 49, 50}), weights({5, 3, 3, 3}), {{.size = {3, 3}}}, {47, 48}));
  EXPECT_EQ(dispatches_of("winograd_output"), 4);
  check();
}

}  // namespace
}  // namespace runner::kernel_test
