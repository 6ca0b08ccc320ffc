// Seeded ops whose attributes, indices and coordinates are as wild as the builder lets them be. No kernel may leave its
// buffers, and each agrees with the host reference. RUNNER_TEST_SEEDS=FIRST-LAST runs others.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "core/base/error.h"
#include "core/graph/describe.h"
#include "ops/compile.h"
#include "runtime/vulkan/executable.h"
#include "tests/unit/kernels/harness.h"
#include "tests/unit/kernels/seeds.h"

namespace runner::kernel_test {
namespace {

constexpr Index kLargestAttribute = Index{1} << 30;

class ExtremeGraphs : public KernelTest {
 protected:
  using Maker = ValueId (ExtremeGraphs::*)();
  static const std::vector<Maker>& makers() {
    using Self = ExtremeGraphs;
    static const std::vector<Maker> all{&Self::convolution, &Self::pool,     &Self::resize,      &Self::grid_sample,
                                        &Self::regions,     &Self::gather,   &Self::convolution, &Self::scatter,
                                        &Self::positions,   &Self::pictures, &Self::strided,     &Self::convolution,
                                        &Self::mobile_block};
    return all;
  }

  /// Tries until the builder accepts one.
  void grow(int number) {
    for (int attempt = 0;; ++attempt) {
      start_again(Hasher().add(number, attempt, std::string_view(GetParam().name)).finish().low);
      tolerance_.reset();
      roundings = 1;
      try {
        const ValueId result = (this->*makers()[number % makers().size()])();
        expect("result", result, tolerance_);
        graph = b.finish({&result, 1});
        return;
      } catch (const Error& error) {
        ASSERT_EQ(error.fault(), Fault::BadInput) << error.what();
        ASSERT_LT(attempt, 1000) << error.what();
      }
    }
  }

  Graph graph;

 private:
  template <typename T>
  T any_of(std::initializer_list<T> choices) {
    return choices.begin()[pick(0, std::ssize(choices) - 1)];
  }
  bool coin() { return pick(0, 1) == 0; }

  /// Small, or near a power of two, whose products wrap round to small numbers in 32 bits.
  Index wild_size() {
    return coin() ? pick(1, 3) : std::min((Index{1} << pick(14, 30)) + pick(-1, 1), kLargestAttribute);
  }

  Tensor wild_ints(const Shape& shape, Index extent) {
    const Tensor values = random_ints(shape, -1, extent);
    for (std::int32_t& value : values.ints()) {
      if (coin()) value = static_cast<std::int32_t>((any_of<Index>({-1, 1}) << pick(28, 31)) + pick(-1, 2));
    }
    return values;
  }

  float wild_float() {
    return any_of<float>({-1, 1}) * any_of<float>({0, 0x1p-140F, 0x1p24F, 0x1p31F, 0x1p32F, 3e38F, INFINITY, NAN});
  }

  Tensor wild_floats(const Shape& shape, double low, double high) {
    const Tensor values = random_floats(shape, low, high);
    for (float& value : values.floats()) {
      if (pick(0, 2) == 0) value = wild_float();
    }
    return values;
  }

  /// A view that ends at either end of its buffer, so that a small overrun leaves it.
  ValueId viewed(ValueId x) {
    const int axis = static_cast<int>(pick(0, b.rank(x) - 1));
    const Index extent = b.shape(x)[axis];
    if (pick(0, 3) == 0) return b.slice(x, axis, extent - 1, extent, -1);
    return pick(0, 3) == 0 ? b.broadcast(b.slice(x, axis, extent - 1, 1), b.shape(x)) : x;
  }

  Shape image_shape() { return {pick(1, 2), any_of<Index>({1, 3, 4, 6, 8, 16, 20}), pick(1, 5), pick(1, 5)}; }
  ValueId image() { return viewed(activation(image_shape())); }

  /// Its padding often brings some window, and some tap of it, back to the input.
  Window wild_window(Pair size, Pair positions) {
    Window window{.size = size};
    for (const int axis : {0, 1}) {
      window.stride[axis] = wild_size();
      window.dilation[axis] = wild_size();
      const Index aimed =
          pick(0, positions[axis] - 1) * window.stride[axis] + pick(0, size[axis] - 1) * window.dilation[axis];
      window.pad[axis] = pick(0, 5) > 0 ? aimed - pick(0, 1) : any_of<Index>({-1, 1}) * wild_size();
    }
    return window;
  }

  ValueId convolution() {
    const Shape shape = image_shape();
    const bool transposed = pick(0, 2) == 0, integers = pick(0, 3) == 0;
    const Index groups = any_of<Index>({1, 1, std::gcd(shape[1], Index{2}), shape[1]});
    const Index outputs = groups == shape[1] ? 1 : any_of<Index>({1, 3, 8, 17});
    const Pair size{pick(1, 3), pick(1, 3)}, result{pick(1, 4), pick(1, 4)};
    const Shape filters = transposed ? Shape{shape[1], outputs, size[0], size[1]}
                                     : Shape{outputs * groups, shape[1] / groups, size[0], size[1]};
    const auto codes = [&](const Shape& extents) { return random_ints(extents, -128, 127, DType::Int8); };
    const ValueId x = viewed(integers ? input(codes(shape)) : activation(shape));
    const Tensor values = integers ? codes(filters) : random_floats(filters);
    const ValueId w = coin() ? b.constant(values) : viewed(input(values));
    const Window window = wild_window(size, transposed ? Pair{shape[2], shape[3]} : result);
    return b.convolution(x, w, {window, groups, transposed, integers && !transposed ? -7 : 0}, result);
  }

  /// Kernels fuse its layers. Their windows are tame more often, or they never would.
  ValueId mobile_block() {
    const auto pointwise = [&](ValueId x, Index outputs) {
      const Shape shape = b.shape(x);
      return b.convolution(x, weights({outputs, shape[1], 1, 1}), {}, {shape[2], shape[3]});
    };
    const Index channels = any_of<Index>({4, 12, 40});
    const ValueId wide = pointwise(activation({pick(1, 2), 8 * pick(1, 3), pick(1, 9), pick(1, 9)}), channels);
    const Pair size{pick(1, 5), pick(1, 5)}, result{pick(1, 9), pick(1, 9)};
    Window window{.size = size, .stride = {pick(1, 2), pick(1, 2)}, .pad = {pick(-2, 4), pick(-2, 4)}};
    if (pick(0, 2) == 0) window.pad.at(pick(0, 1)) = any_of<Index>({-1, 1}) * wild_size();
    if (pick(0, 5) == 0) window = wild_window(size, result);
    const ValueId filtered = b.convolution(wide, weights({channels, 1, size[0], size[1]}), {window, channels}, result);
    roundings = 4;
    if (coin()) return filtered;
    const ValueId gates = pointwise(pointwise(b.reduce(filtered, Reduce::Kind::Mean, {2, 3}), pick(1, 5)), channels);
    return b.apply(ScalarOp::Multiply, {filtered, b.apply(ScalarOp::Sigmoid, {gates})});
  }

  ValueId pool() {
    const Pair size{any_of<Index>({1, 2, 3, 90, 1 << 16}), any_of<Index>({1, 3, 90, 1 << 16})};
    const Pair result{pick(1, 4), pick(1, 4)};
    const auto bounds = [&](Index sign) {
      return Pair{sign * wild_size(), sign * any_of<Index>({0, 4, kMaxElements})};
    };
    const Pool op{any_of({Pool::Kind::Max, Pool::Kind::Average}), wild_window(size, result), bounds(-1), bounds(1)};
    return b.pool(image(), op, result);
  }

  ValueId resize() {
    using enum Resize::Filter;
    const auto number = [&] { return coin() ? wild_float() : static_cast<float>(pick(-8, 8)) / 4; };
    return b.resize(image(), {any_of({Floor, Linear, Cubic}), {number(), number()}, {number(), number()}},
                    {pick(1, 6), pick(1, 6)});
  }

  ValueId grid_sample() {
    using enum GridSample::Padding;
    Shape shape = image_shape(), points{shape[0], pick(1, 6), pick(1, 6), 2};
    if (coin()) {
      shape.push_back(pick(1, 3));
      points.push_back(3);
    }
    const ValueId x = viewed(activation(shape));
    const ValueId grid = viewed(input(wild_floats(points, -2, 2)));
    return b.grid_sample(x, grid, {coin(), any_of({Zeros, Border, Reflection}), coin()});
  }

  ValueId regions() {
    const ValueId x = image(), boxes = viewed(input(wild_floats({9, 4}, -3, 8)));
    const ValueId images = input(coin() ? wild_ints({9}, 2) : random_ints({9}, 0, 0));
    const float scale = pick(0, 2) == 0 ? wild_float() : 0.5F;
    const Pair bins{pick(1, 3), pick(1, 3)};
    if (coin()) return b.roi_pool(x, boxes, images, {scale}, bins);
    const RoiAlign align{any_of({Pool::Kind::Max, Pool::Kind::Average}), scale, any_of({0, 0, 2, 1 << 30}), coin()};
    return b.roi_align(x, boxes, images, align, bins);
  }

  ValueId gather() {
    const ValueId x = coin() ? image() : weights(image_shape());
    const int axis = static_cast<int>(pick(0, 3));
    const Shape shape = b.shape(x);
    if (coin()) return b.take(x, viewed(input(wild_ints({pick(1, 12)}, shape[axis]))), axis);
    return b.take_along(x, viewed(input(wild_ints(shape, shape[axis]))), axis);
  }

  ValueId scatter() {
    using enum Scatter::Kind;
    const Index rows = pick(1, 6), width = pick(1, 9), updates = any_of<Index>({1, 7, 140});
    const ValueId base = viewed(activation({rows, width})), places = viewed(input(wild_ints({updates}, rows)));
    return b.scatter_rows(base, places, viewed(input(random_floats({updates, width}))),
                          any_of({Replace, Add, Max, Min}));
  }

  /// These become indices, so NaN must not take them out of range.
  ValueId positions() {
    const Shape shape{pick(1, 3), any_of<Index>({1, 5, 129, 1100}), pick(1, 2)};
    const ValueId x = viewed(input(coin() ? wild_floats(shape, -1, 1) : wild_ints(shape, 3)));
    return coin() ? b.arg_reduce(x, 1, coin()) : b.top_k_positions(x, 1, pick(1, shape[1]), coin());
  }

  ValueId pictures() {
    using enum Resample::Filter;
    constexpr Index kWords = 60, kFrames = 40;
    const Tensor frames({DType::Int32, {kFrames, 16}});
    for (Index frame = 0; frame < kFrames; ++frame) {
      const Index width = pick(1, 8), height = pick(1, 8), channels = any_of({1, 3});
      const Index first = coin() ? 0 : 4 * kWords - width * height * channels + pick(0, 1);
      std::array fields{first, width, height, channels, pick(0, 9), pick(1, 9), pick(1, 9), pick(-2, 2), pick(-2, 2)};
      if (coin()) fields.at(pick(0, 8)) = coin() ? wild_size() : wild_ints({1}, 0).ints()[0];
      std::ranges::copy(fields, &frames.ints()[16 * frame]);
    }
    tolerance_ = Tolerance{0, 1};  // A sum that ends in a half may round either way.
    const ValueId bytes = input(random_ints({kWords}, INT32_MIN, INT32_MAX));
    return b.resample(bytes, input(frames), {any_of({Nearest, Bilinear, Bicubic, Linear})}, {pick(1, 5), pick(1, 5)});
  }

  ValueId strided() {
    const ValueId x = image();
    const Index count = element_count(b.shape(x));
    Shape shape(pick(1, kMaxRank));
    Strided where{any_of({Index{0}, count - 1, pick(0, count)}), Strides(shape.size())};
    for (Index& extent : shape) extent = pick(1, 2);
    for (Index& stride : where.strides) stride = any_of<Index>({-1, 1}) * (pick(0, 5) > 0 ? pick(0, 8) : wild_size());
    const ValueId y = b.strided(x, where, shape);
    return coin() ? y : b.reduce(y, Reduce::Kind::Max, {static_cast<int>(pick(0, b.rank(y) - 1))});
  }

  std::optional<Tolerance> tolerance_;
};

INSTANTIATE_TEST_SUITE_P(Kernel, ExtremeGraphs, testing::Values(kFp32, kLeastDevice, kFp16, kEmulatedQuads),
                         testing::PrintToStringParamName());

TEST_P(ExtremeGraphs, StayInBoundsAndAgreeWithTheReference) {
  for (const int number : test_seeds(static_cast<int>(makers().size()))) {
    ASSERT_NO_FATAL_FAILURE(grow(number));
    SCOPED_TRACE(format("seed {}\n{}", number, to_string(graph)));
    check();
  }
}

TEST_P(ExtremeGraphs, InfinityTimesZeroIsAPosition) {
  const ValueId x = activation({1, 3, 1, 1}),
                points = input(Tensor::of_floats({1, 4}, std::array{INFINITY, NAN, 0.F, 1.F}));
  expect("grid", b.grid_sample(x, b.reshape(points, {1, 1, 2, 2}), {.align_corners = true}));
  expect("box", b.roi_pool(x, points, input(Tensor({DType::Int32, {1}})), {.scale = 0}, {1, 1}));
  check();
}

TEST(CheckedKernels, NoticeAReadPastABuffer) {
  if (std::getenv("RUNNER_TEST_BOUNDS") == nullptr) GTEST_SKIP() << "RUNNER_TEST_BOUNDS is not set";
  Device device({.overrides = "validate"});
  if (device.info().kind != DeviceInfo::Kind::Software) GTEST_SKIP() << "only a software device is safe to overrun";
  GraphBuilder builder;
  builder.set_layer("lookup");
  const ValueId table = builder.input({DType::Float32, {4}});
  const ValueId result = builder.take(table, builder.input({DType::Int32, {1}}), 0);
  Program program = compile(builder.finish({&result, 1}), {.device = device.info().capabilities});
  std::ranges::find(program.dispatches.at(0).parameters, "AXIS_EXTENT", &Parameter::name)->bits = 5;
  Executable executable(device, std::move(program));
  for (const std::int32_t index : {3, 4}) {
    std::memcpy(executable.input(1).data(), &index, sizeof index);
    executable.submit();
    EXPECT_EQ(executable.wait().overflowing_layer, index == 4 ? "lookup" : "");
  }
}

}  // namespace
}  // namespace runner::kernel_test
