#include <cmath>
#include <cstring>

#include "tests/unit/kernels/harness.h"

namespace runner::kernel_test {
namespace {

KERNEL_SUITE(Sampling, kFp32, kLeastDevice, kFp16);

TEST_P(Sampling, Pool) {
  struct Row {
    Shape shape;
    Pool pool;
    Pair size;
  };
  constexpr auto kMax = Pool::Kind::Max;
  constexpr auto kAverage = Pool::Kind::Average;
  const Window padded{{3, 3}, {2, 2}, {1, 1}, {1, 1}};
  const Row rows[] = {
      {{2, 5, 9, 8}, {kMax, padded}, {5, 5}},
      {{1, 16, 6, 6}, {kMax, {{2, 2}, {2, 2}}}, {4, 3}},  // The last row of windows misses the input.
      {{1, 3, 9, 9}, {kMax, {{3, 2}, {1, 2}, {2, 3}}}, {5, 3}},
      {{2, 1, 9, 8}, {kAverage, padded, {0, 0}, {9, 8}}, {5, 5}},
      {{1, 8, 9, 8}, {kAverage, padded, {-1, -1}, {10, 9}}, {5, 5}},
      {{1, 3, 256, 256}, {kAverage, {{256, 256}}, {0, 0}, {256, 256}}, {1, 1}},
  };
  for (const Row& row : rows) {
    expect_activation(to_string(row.shape), b.pool(activation(row.shape, 1, -2, -1), row.pool, row.size));
  }
  check();
}

TEST_P(Sampling, PoolsOfSeveralRowsAThread) {
  target.device.compute_units = 1;
  const Tensor values = random_floats({2, 22, 23, 31});
  const ValueId x = activation(values);
  const Window five{{5, 5}, {1, 1}, {1, 1}, {2, 2}}, strided{{3, 3}, {2, 2}, {1, 1}, {1, 1}};
  expect_activation("max", b.pool(x, {Pool::Kind::Max, five}, {23, 31}));
  expect_activation("average", b.pool(x, {Pool::Kind::Average, strided, {0, 0}, {23, 31}}, {12, 16}));
  expect("integers",
         b.pool(b.cast(input(random_ints(b.shape(x), -128, 127)), DType::Int8), {.window = five}, {23, 31}));
  expect_activation("wide rows",
                    b.pool(x, {Pool::Kind::Average, {{3, 17}, {1, 1}, {1, 1}, {1, 8}}, {-1, -8}, {24, 39}}, {23, 31}));
  const Tensor odd = random_floats(values.shape());
  std::ranges::copy(std::array{NAN, -NAN, INFINITY, -INFINITY}, odd.floats().begin() + 99);
  expect("not finite", b.pool(input(odd), {Pool::Kind::Max, strided}, {12, 16}), kExact);
  check();
}

TEST_P(Sampling, WholeEnlargementsAreBroadcasts) {
  const ValueId large = b.resize(activation({2, 5, 4, 7}), {.step = {1.0F / 3, 0.5F}, .offset = {0.25F, 0}}, {12, 14});
  expect_activation("with an epilogue", b.apply(ScalarOp::Add, {large, weights({5, 1, 1})}));
  EXPECT_EQ(std::ranges::count(compiled().dispatches, "resize", &Dispatch::kernel), 0);
  check();
}

TEST_P(Sampling, Resize) {
  using enum Resize::Filter;
  for (const Resize::Filter filter : {Floor, Linear, Cubic}) {
    const int code = static_cast<int>(filter);
    expect_activation(format("up, filter {}", code),
                      b.resize(activation({2, 5, 4, 7}), {filter, {1.0F / 3, 0.7F}, {-1.0F / 3, 0}}, {12, 10}));
    expect_activation(format("down, filter {}", code),
                      b.resize(activation({1, 1 + 7 * (code % 2), 13, 9}), {filter, {2.6F, 3}, {0.8F, 1}}, {5, 3}));
  }
  expect("integers", b.resize(input(random_ints({1, 3, 3, 3}, INT32_MIN, INT32_MAX)), {Floor, {0.5F, 0.5F}}, {6, 6}));
  check();
}

TEST_P(Sampling, GridSample) {
  using enum GridSample::Padding;
  const auto grid = [&](const Shape& shape) {
    const Tensor points = random_floats(shape, -2.5, 2.5);
    std::ranges::copy(std::array{NAN, INFINITY, -1e30F}, points.floats().begin());
    return input(points);
  };
  int row = 0;
  for (const GridSample& sample : {GridSample{false, Zeros, false}, GridSample{false, Border, true},
                                   GridSample{true, Zeros, true}, GridSample{false, Reflection, false}}) {
    ++row;
    expect_activation(format("row {}", row),
                      b.grid_sample(activation({2, 2 * row - 1, 6, 8}), grid({2, 7, 9, 2}), sample));
  }
  expect_activation("volume", b.grid_sample(activation({1, 4, 3, 4, 5}), grid({1, 6, 5, 7, 3}), {}));
  check();
}

TEST_P(Sampling, BoxesOfAnySize) {
  const ValueId x = activation({2, 5, 12, 15});
  const ValueId boxes = input(Tensor::of_floats(
      {7, 4}, std::array<float, 28>{2.3F,  1.2F,   25.1F, 19.4F,    0,    0,    29,    23,    -7.7F, 15.1F,
                                    40.2F, 33.9F,  9.1F,  9.2F,     9.3F, 9.4F, 20.1F, 20.2F, 3.3F,  4.4F,
                                    NAN,   -1e30F, 1e30F, INFINITY, 1,    1,    9,     9}));
  const ValueId images = input(Tensor::of_ints({7}, std::array{0, 1, 1, 0, 1, 0, 2}));
  expect_activation("adaptive", b.roi_align(x, boxes, images, {Pool::Kind::Average, 0.5F, 0, true}, {3, 4}));
  expect_activation("maximum", b.roi_align(x, boxes, images, {Pool::Kind::Max, 0.5F, 2, false}, {2, 3}));
  expect_activation("whole pixels", b.roi_pool(x, boxes, images, {0.5F}, {3, 5}));
  check();
}

TEST_P(Sampling, Resample) {
  constexpr int kBytes = 40000;
  std::vector<PictureFrame> frames;
  for (int turn = 1; turn <= 8; ++turn)
    frames.push_back({turn, 61 + turn, 47, turn % 3 == 0 ? 1 : 3, turn, 23, 17, 3, 2});
  frames.push_back({5, 5, 4, 3, 1, 14, 9, -2, -1});
  frames.push_back({kBytes - 3, 1, 1, 3, 1, 16, 12});
  // None of these makes sense, so all give the border.
  frames.push_back({kBytes - 2, 1, 1, 3, 1, 16, 12});
  frames.push_back({-4, 8, 8, 3, 1, 16, 12});
  frames.push_back({0, 1 << 16, 1 << 16, 1, 1, 16, 12});
  frames.push_back({0, 8, 8, 3, 1, 0, 0});
  const Tensor fields({DType::Int32, {std::ssize(frames), 16}});
  std::memcpy(fields.bytes().data(), frames.data(), fields.bytes().size());
  const ValueId framing = input(fields);
  const ValueId bytes = input(random_ints({kBytes / 4}, INT32_MIN, INT32_MAX));

  using enum Resample::Filter;
  using enum Resample::Color;
  expect("nearest", b.resample(bytes, framing, {Nearest, Rgb, 114}, {12, 16}), kExact);
  // A sum that ends in a half may round either way.
  for (const Resample& resample : {Resample{Bilinear, Bgr}, Resample{Bicubic, Rgb}, Resample{Linear, Gray}}) {
    expect(format("filter {}", static_cast<int>(resample.filter)), b.resample(bytes, framing, resample, {12, 16}),
           Tolerance{0, 1});
  }
  check();
}

TEST_P(Sampling, ResampleOfALargePictureToAFewPixels) {
  const Tensor pixels({DType::Int32, {400 * 300 / 4}});
  for (Index i = 0; i < std::ssize(pixels.bytes()); ++i) pixels.bytes()[i] = static_cast<std::byte>(i / 500);
  const ValueId frame = input(Tensor::of_ints({1, 16}, std::array<std::int32_t, 16>{0, 400, 300, 1, 1, 1, 2}));
  expect("bicubic", b.resample(input(pixels), frame, {Resample::Filter::Bicubic}, {2, 1}), Tolerance{0, 1});
  check();
}

TEST_P(Sampling, GatherWithIndicesOutOfRange) {
  const auto indices = [&](const Shape& shape, Index extent) {
    const Tensor values = random_ints(shape, -1, extent);
    std::ranges::copy(std::array{INT32_MIN, INT32_MAX}, values.ints().begin());
    return input(values);
  };
  expect_activation("table rows", b.take(weights({50, 24}), indices({2, 9}, 50), 0), -1);
  expect_activation("unaligned rows", b.take(activation({7, 5}), indices({11}, 7), 0));
  expect_activation("channels", b.take(activation({2, 5, 3, 4}), indices({9}, 5), 1));
  expect_activation("columns", b.take(activation({2, 8, 3, 4}), indices({6}, 4), 3));
  expect("elements", b.take_along(input(random_ints({4, 6, 5}, -99, 99)), indices({3, 9, 4}, 6), 1));
  check();
}

TEST_P(Sampling, ScatterAppliesUpdatesInOrder) {
  using enum Scatter::Kind;
  for (const Scatter::Kind kind : {Replace, Add, Multiply, Max, Min}) {
    const Index width = 1 + 2 * static_cast<Index>(kind);
    const ValueId rows = input(random_ints({20}, -2, 10));
    expect_activation(format("kind {}", static_cast<int>(kind)),
                      b.scatter_rows(activation({9, width}), rows, input(random_floats({20, width})), kind));
  }
  const ValueId rows = input(random_ints({1500}, 0, 299));
  expect("many",
         b.scatter_rows(input(random_ints({300, 4}, -9, 9)), rows, input(random_ints({1500, 4}, -99, 99)), Replace));
  check();
}

}  // namespace
}  // namespace runner::kernel_test
