#include <algorithm>
#include <cmath>

#include "tests/unit/kernels/harness.h"

namespace runner::kernel_test {
namespace {

using Kind = Reduce::Kind;

KERNEL_SUITE(Lines, kFp32, kLeastDevice, kFp16);

TEST_P(Lines, Reduce) {
  struct Row {
    Shape shape;
    std::vector<int> axes;
    Kind kind;
    double low = -1, high = 1;
  };
  const Row rows[] = {
      {{2, 72, 7, 7}, {2, 3}, Kind::Mean},
      {{3, 5, 9, 11}, {2, 3}, Kind::Sum},
      {{1, 3, 256, 256}, {2, 3}, Kind::Mean, 1.5, 1.5},
      {{1, 8, 150, 151}, {2, 3}, Kind::Max, -9, -1},
      {{2, 13, 4, 5}, {1}, Kind::Min, 1, 9},
      {{2, 6, 3, 5}, {0, 2}, Kind::Product, 0.5, 1.5},
      {{2, 1, 301, 203}, {0, 1, 2, 3}, Kind::Mean, 0, 1},
      {{2, 3, 2, 3, 2, 3, 2, 3}, {1, 3, 5, 7}, Kind::Sum},
  };
  for (const Row& row : rows) {
    expect_activation(to_string(row.shape), b.reduce(activation(row.shape, 1, row.low, row.high), row.kind, row.axes));
  }
  check();
}

TEST_P(Lines, ReduceIntegers) {
  for (const Kind kind : {Kind::Sum, Kind::Mean, Kind::Product, Kind::Max, Kind::Min}) {
    const ValueId x = input(random_ints({5, 12}, INT32_MIN, INT32_MAX));
    expect(format("kind {}", static_cast<int>(kind)), b.reduce(x, kind, {static_cast<int>(kind) % 2}));
  }
  check();
}

TEST_P(Lines, SoftmaxOfFarOffRows) {
  for (const Index length : {1, 3, 12, 1001, 40000}) {
    const double centre = length % 2 == 0 ? 1000 : -1000;
    expect_activation(format("length {}", length), b.softmax(activation({3, length}, 1, centre - 4, centre + 4), 1));
  }
  for (const int axis : {0, 1, 2}) {
    expect_activation(format("axis {}", axis), b.softmax(activation({3, 5, 37, 4}, 1, -1004, -996), axis));
  }
  check();
}

TEST_P(Lines, Normalize) {
  const auto layer_norm = [&](const Shape& shape) {
    const ValueId normal = b.normalize(activation(shape, -1, 2, 6), {-1, 2, 1e-5F});
    const ValueId y =
        b.apply(ScalarOp::Add, {b.apply(ScalarOp::Multiply, {normal, weights({shape[1]})}), weights({shape[1]})});
    expect_activation(to_string(shape), y, -1);
  };
  for (const Shape& shape : {Shape{19, 768}, Shape{7, 5}, Shape{2, 40001}}) layer_norm(shape);
  expect_activation("root mean square", b.normalize(activation({2, 9, 30}, -1), {2, 3, 1e-6F, false}), -1);
  expect_activation("instance", b.normalize(activation({2, 5, 61, 67}), {2, 4, 1e-5F}));
  expect_activation("large instance", b.normalize(activation({1, 6, 200, 199}, 1, 7, 8), {2, 4, 1e-5F}));
  expect_activation("large instance of vectors", b.normalize(activation({1, 12, 200, 199}, 1, 7, 8), {2, 4, 1e-5F}));
  expect_activation("long root mean square", b.normalize(activation({1, 200001}), {1, 2, 1e-6F, false}));
  expect_activation("channels", b.normalize(activation({2, 12, 3, 5}), {1, 2, 1e-5F}));
  const ValueId groups = b.reshape(activation({2, 24, 5, 7}), {2, 3, 8, 5, 7});
  expect_activation("groups", b.reshape(b.normalize(groups, {2, 5, 1e-5F}), {2, 24, 5, 7}));
  check();
}

TEST_P(Lines, ALongNormIsNotMisledByItsFirstRows) {
  target.device.compute_units = 16;  // Enough for chunks, and so few that each is long.
  const Tensor values = random_floats({1, 7, 509, 515});
  for (Index i = 0; i < values.size(); ++i) values.floats()[i] = i / 515 % 509 == 0 ? 0 : 0.7F;
  expect_activation("flat below its first row", b.normalize(activation(values), {2, 4, 1e-5F}));
  EXPECT_EQ(std::ranges::count(compiled().dispatches, "moments", &Dispatch::kernel), 1);
  check();
}

TEST_P(Lines, LargeGroupsTakeTwoDispatches) {
  const auto group_norm = [&](const Shape& image, Index groups) {
    const Tensor values = random_floats(image, 30, 31);
    values.floats()[0] = -30;  // Sums about this one would lose digits.
    const ValueId split = b.reshape(activation(values), {image[0], groups, image[1] / groups, image[2], image[3]});
    const ValueId y = b.reshape(b.normalize(split, {2, 5, 1e-5F}), image);
    expect_activation(to_string(image), b.apply(ScalarOp::Multiply, {y, weights({image[1], 1, 1})}));
  };
  group_norm({1, 24, 91, 95}, 2);
  group_norm({2, 30, 89, 79}, 3);
  for (const char* kernel : {"moments", "normalize_chunks"}) {
    EXPECT_EQ(std::ranges::count(compiled().dispatches, kernel, &Dispatch::kernel), 2);
  }
  check();
}

TEST_P(Lines, PositionsOfExtremesWithTies) {
  const auto with_ties = [&](const Shape& shape) {
    const Tensor values = random_floats(shape, -20, 20);
    for (float& value : values.floats()) value = std::trunc(value);
    return activation(values);
  };
  expect("argmax of channels", b.arg_reduce(with_ties({2, 21, 5, 7}), 1, true));
  expect("argmin of rows", b.arg_reduce(with_ties({2, 5, 33, 8}), 2, false));
  expect("argmax of a long line", b.arg_reduce(input(random_floats({1, 50001})), 1, true));
  expect("argmin of integers", b.arg_reduce(input(random_ints({3, 70}, -9, 9)), 1, false));
  expect("top 5", b.top_k_positions(with_ties({3, 1000}), 1, 5, true));
  expect("bottom 3", b.top_k_positions(with_ties({2, 5, 9, 3}), 2, 3, false));
  expect("whole sort", b.top_k_positions(input(random_ints({2, 1153}, -500, 500)), 1, 1153, true));
  check();
}

TEST_P(Lines, NanIsNeverLost) {
  const Tensor values = random_floats({3, 40});
  values.floats()[57] = NAN;
  const ValueId x = input(values);
  expect("max", b.reduce(x, Kind::Max, {1}));
  expect("min", b.reduce(x, Kind::Min, {0}));
  expect("argmin", b.arg_reduce(x, 1, false));
  expect("top 2", b.top_k_positions(x, 1, 2, true));
  expect("softmax", b.softmax(x, 1));
  check();
}

TEST_P(Lines, CumSum) {
  expect_activation("rows", b.cumsum(activation({2, 5, 9, 3}), {2}));
  expect_activation("long, exclusive", b.cumsum(activation({3, 2500}), {1, true}));
  expect_activation("reversed", b.cumsum(activation({37, 5}), {0, false, true}));
  expect("integers", b.cumsum(input(random_ints({2, 129}, INT32_MIN, INT32_MAX)), {1, true, true}));
  check();
}

}  // namespace
}  // namespace runner::kernel_test
