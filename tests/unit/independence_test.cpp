#include "core/model/independence.h"

#include <gtest/gtest.h>

#include <functional>
#include <numeric>

#include "core/builder/builder.h"

namespace runner {
namespace {

/// Adds a network on `x`, which is `count` x 4 x 6.
using Network = std::function<ValueId(GraphBuilder& builder, ValueId x, Index count)>;

bool is_proved(const Network& network) {
  constexpr Index kCount = 2;
  const auto trace = [&](Index count) {
    GraphBuilder builder;
    const std::array outputs{network(builder, builder.input({DType::Float32, {count, 4, 6}}), count)};
    return builder.finish(outputs);
  };
  return computes_each_item_alone(trace(1), trace(kCount), kCount);
}

ValueId counting(GraphBuilder& builder, const Shape& shape) {
  const Tensor values({DType::Float32, shape});
  std::iota(values.floats().begin(), values.floats().end(), 1.0F);
  return builder.constant(values);
}

TEST(Independence, FollowsItemsThroughATransformer) {
  EXPECT_TRUE(is_proved([](GraphBuilder& b, ValueId x, Index count) {
    const ValueId token = b.broadcast(counting(b, {1, 1, 6}), {count, 1, 6});
    const ValueId sequence_first = b.permute(b.concat({token, x}, 1), {1, 0, 2});
    const ValueId projected = b.matmul(b.reshape(sequence_first, {5 * count, 6}), counting(b, {6, 6}));
    const ValueId heads = b.permute(b.reshape(projected, {5, count * 2, 3}), {1, 0, 2});
    const ValueId weights = b.softmax(b.matmul(heads, b.permute(heads, {0, 2, 1})), 2);
    return b.slice(b.matmul(weights, heads), 1, 0, 1);
  }));
}

TEST(Independence, RefusesOpsThatMixItems) {
  EXPECT_FALSE(is_proved([](GraphBuilder& b, ValueId x, Index) { return b.softmax(x, 0); }));
  EXPECT_FALSE(is_proved([](GraphBuilder& b, ValueId x, Index) { return b.cumsum(x, {.axis = 0}); }));
  EXPECT_FALSE(is_proved([](GraphBuilder& b, ValueId x, Index count) { return b.slice(x, 0, count - 1, count, -1); }));
  EXPECT_FALSE(is_proved([](GraphBuilder& b, ValueId x, Index count) {
    const ValueId rows = b.reshape(x, {count * 4, 6});
    return b.matmul(b.matmul(rows, b.permute(rows, {1, 0})), rows);
  }));
}

TEST(Independence, RefusesConstantsThatDependOnTheBatch) {
  EXPECT_FALSE(is_proved(
      [](GraphBuilder& b, ValueId x, Index count) { return b.apply_scalar(ScalarOp::Divide, x, 24.0 * count); }));
  EXPECT_FALSE(is_proved(
      [](GraphBuilder& b, ValueId x, Index count) { return b.apply(ScalarOp::Add, {x, counting(b, {count, 4, 1})}); }));
}

/// Too large to be folded, so the batch shows only in the attributes of a node.
TEST(Independence, RefusesAViewOfAConstantThatMovesWithTheBatch) {
  const auto weights_from = [](bool moves) {
    return is_proved([moves](GraphBuilder& b, ValueId x, Index count) {
      return b.matmul(x, b.slice(counting(b, {6, 20'002}), 1, moves ? count : 1, 20'000));
    });
  };
  EXPECT_TRUE(weights_from(false));
  EXPECT_FALSE(weights_from(true));
}

TEST(Independence, FollowsALongChainOfUnfoldedConstantsOnce) {
  EXPECT_TRUE(is_proved([](GraphBuilder& b, ValueId x, Index) {
    b.set_allowance({.folding = 0});
    ValueId offsets = counting(b, {1, 4, 6});
    for (int step = 0; step < 100; ++step)
      offsets = b.apply(ScalarOp::Add, {offsets, b.apply(ScalarOp::Sin, {offsets})});
    return b.apply(ScalarOp::Add, {x, offsets});
  }));
}

TEST(Independence, RefusesOutputsThatInterleaveItems) {
  EXPECT_FALSE(is_proved([](GraphBuilder& b, ValueId x, Index) { return b.permute(x, {1, 0, 2}); }));
}

}  // namespace
}  // namespace runner
