#include <algorithm>
#include <cmath>

#include "core/graph/scalar_kinds.h"
#include "tests/unit/kernels/harness.h"

namespace runner::kernel_test {
namespace {

std::vector<ScalarOp> ops_with(int operands, OperandKind excluded) {
  std::vector<ScalarOp> ops;
  for (int code = 0; code <= static_cast<int>(ScalarOp::Select); ++code) {
    const auto op = static_cast<ScalarOp>(code);
    if (operand_count(op) == operands && operand_kind(op) != excluded) ops.push_back(op);
  }
  return ops;
}

/// Each size with both signs, then the values that aren't numbers.
std::vector<float> signed_values(std::initializer_list<float> sizes) {
  std::vector<float> values;
  for (const float size : sizes) values.insert(values.end(), {size, -size});
  values.push_back(NAN);
  return values;
}

constexpr Tolerance kFewRoundings{1e-5, 1e-6};

KERNEL_SUITE(Scalars, kFp32);

TEST_P(Scalars, OneFloatOperand) {
  std::vector<float> values =
      signed_values({0, 1e-6F, 0.49999997F, 0.5F, 0.9999F, 1, 1.0001F, 1.5F, 2.5F, 14, 60, 90, 1e4F, INFINITY});
  for (const double range : {1, 12}) {
    const Tensor more = random_floats({500}, -range, range);
    values.insert(values.end(), more.floats().begin(), more.floats().end());
  }
  const ValueId x = input(Tensor::of_floats({std::ssize(values)}, values));
  for (const ScalarOp op : ops_with(1, OperandKind::Integer)) {
    expect(std::string(to_string(op)), b.apply(op, {x}), op == ScalarOp::ToInt ? kExact : kFewRoundings);
  }
  check();
}

TEST_P(Scalars, SmallResultsKeepTheirDigits) {
  using enum ScalarOp;
  const ValueId x = input(random_floats({64}, -1e-4, 1e-4));
  for (const ScalarOp op : {Expm1, Log1p, Sin, Tan, Asin, Atan, Sinh, Tanh, Asinh, Atanh, Erf, Erfinv, Silu, Gelu}) {
    expect(std::string(to_string(op)), b.apply(op, {x}), Tolerance{2e-6, 0});
  }
  check();
}

TEST_P(Scalars, TwoFloatOperands) {
  const std::vector<float> values = signed_values({0, 0.3F, 0.5F, 1, 2, 3, 7, 21, 33, 49, 1e4F, INFINITY});
  const ValueId rows = input(Tensor::of_floats({std::ssize(values), 1}, values));
  const ValueId columns = input(Tensor::of_floats({std::ssize(values)}, values));
  for (const ScalarOp op : ops_with(2, OperandKind::Integer)) {
    // A power's error grows with its exponent.
    expect(std::string(to_string(op)), b.apply(op, {rows, columns}),
           op == ScalarOp::Power ? Tolerance{3e-5, 1e-30} : kFewRoundings);
  }
  expect("Select", b.apply(ScalarOp::Select, {b.apply(ScalarOp::Less, {rows, columns}), rows, columns}), kExact);
  check();
}

TEST_P(Scalars, QuantisingIsExact) {
  const std::vector<float> values =
      signed_values({0, 0.49999997F, 0.5F, 1.5F, 2.5F, 99.50001F, 127.5F, 3e9F, INFINITY});
  const ValueId x = input(Tensor::of_floats({std::ssize(values)}, values));
  const auto quantised = [&] { return b.apply(ScalarOp::Quantise, {x, b.scalar(-100), b.scalar(127)}); };
  expect("integers", quantised());
  expect("floats again", b.apply(ScalarOp::ToFloat, {quantised()}), kExact);
  check();
}

TEST_P(Scalars, IntegersAreExact) {
  const std::array values{0, 1, -1, 2, -2, 3, 7, -7, 31, 32, 46341, 16777217, INT32_MAX, INT32_MIN};
  const ValueId rows = input(Tensor::of_ints({values.size(), 1}, values));
  const ValueId columns = input(Tensor::of_ints({values.size()}, values));
  for (const ScalarOp op : ops_with(1, OperandKind::Float))
    expect(std::string(to_string(op)), b.apply(op, {rows}), kExact);
  for (const ScalarOp op : ops_with(2, OperandKind::Float))
    expect(std::string(to_string(op)), b.apply(op, {rows, columns}));
  expect("to int8", b.cast(columns, DType::Int8));
  expect("to uint8", b.cast(columns, DType::UInt8));
  check();
}

KERNEL_SUITE(Movement, kFp32, kLeastDevice, kFp16);

TEST_P(Movement, Broadcasting) {
  target.fuse = false;
  for (const auto& [images, channels] : {Pair{1, 1}, Pair{2, 3}, Pair{1, 4}, Pair{2, 5}}) {
    const Shape full{images, channels, 3, 5};
    const ValueId x = activation(full);
    for (const Shape& shape : {Shape{}, Shape{1, channels, 1, 1}, Shape{1, 1, 3, 5}, full}) {
      const ValueId other = input(random_floats(shape));
      const std::vector operands =
          (images + std::ssize(shape)) % 2 == 0 ? std::vector{x, other} : std::vector{other, x};
      expect_activation(format("{} and {}", to_string(full), to_string(shape)), b.apply(ScalarOp::Subtract, operands));
    }
  }
  check();
}

TEST_P(Movement, SeveralUnitsAThread) {
  target.device.compute_units = 1;
  target.fuse = false;
  expect("one axis", b.apply(ScalarOp::Negate, {input(random_floats({20003}))}), kExact);
  expect("single elements", b.permute(input(random_floats({3, 1013, 3})), {2, 1, 0}), kExact);
  expect_activation("operands", b.apply(ScalarOp::Add, {activation({2, 14, 37, 31}), input(random_floats({37, 1}))}));
  check();
}

TEST_P(Movement, LargePixelShuffles) {
  for (const Index side : {3, 4}) {
    const ValueId x = activation({1, 2 * side * side, 125, 118});
    const ValueId blocks = b.permute(b.reshape(x, {1, 2, side, side, 125, 118}), {0, 1, 4, 2, 5, 3});
    expect(format("by {}", side), b.reshape(blocks, {1, 2, 125 * side, 118 * side}));
  }
  check();
}

TEST_P(Movement, EveryPermutation) {
  const ValueId x = activation({2, 3, 5, 7});
  std::vector order{0, 1, 2, 3};
  do {
    expect_activation(format("order {}{}{}{}", order[0], order[1], order[2], order[3]), b.permute(x, order));
  } while (std::ranges::next_permutation(order).found);
  check();
}

TEST_P(Movement, Views) {
  const ValueId x = activation({2, 12, 5, 7});
  expect_activation("aligned channels", b.slice(x, 1, 4, 8));
  expect_activation("unaligned channels", b.slice(x, 1, 3, 5));
  expect_activation("reversed", b.slice(b.slice(x, 3, 6, 3, -2), 1, 11, 12, -1));
  expect_activation("flattened", b.reshape(x, {2, 420}));
  expect_activation("shuffled", b.reshape(b.permute(b.reshape(x, {2, 3, 4, 5, 7}), {0, 2, 1, 3, 4}), {2, 12, 5, 7}));
  expect_activation("broadcast", b.broadcast(b.slice(x, 2, 1, 1), {2, 12, 4, 7}));
  expect_activation("strided", b.strided(x, {100, {-9, 0, 31}}, {5, 3, 6}));
  expect("rank 8", b.permute(input(random_floats({2, 3, 2, 2, 3, 2, 2, 2})), {7, 5, 3, 1, 6, 4, 2, 0}), kExact);
  check();
}

TEST_P(Movement, Assembly) {
  const ValueId x = activation({2, 5, 3, 4});
  const ValueId y = activation({2, 8, 3, 4});
  expect_activation("channels", b.concat({x, y, x, weights({2, 1, 3, 4})}, 1));
  expect_activation("rows", b.concat({y, b.apply(ScalarOp::Relu, {y})}, 2));
  expect("nested", b.concat({b.concat({activation({2, 3}), activation({2, 4})}, 1), activation({1, 7})}, 0));
  expect_activation("padded", b.pad(x, {0, 1, 2, 0}, {1, 2, 0, 3}, -3));
  expect("padded integers", b.pad(input(random_ints({3, 2}, -9, 9)), {1, 1}, {0, 2}, 7));
  expect_activation("overlaid", b.overlay(y, activation({3, 5}), {40, {17, -2}}));
  check();
}

}  // namespace
}  // namespace runner::kernel_test
