#include "runtime/batch/merged_copies.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <functional>

#include "core/graph/seeded.h"
#include "core/reference/reference.h"

namespace runner {
namespace {

using OneItem = std::function<ValueId(GraphBuilder&, ValueId)>;

ValueId seeded(GraphBuilder& builder, Shape shape) {
  return builder.constant(seeded_tensor({DType::Float32, std::move(shape)}, 9));
}

/// Gives the merged graph.
Graph expect_each_item_alone(const Shape& shape, const OneItem& network) {
  constexpr Index kItems = 3;
  GraphBuilder alone, together;
  const Graph single = alone.finish(std::array{network(alone, alone.input({DType::Float32, shape}))});
  const Tensor inputs = seeded_tensor(stacked({DType::Float32, shape}, kItems), 1);
  Graph merged =
      together.finish(add_merged_copies(together, single, std::array{together.input(inputs.type())}, kItems).value());
  const Tensor outputs = HostEvaluator().evaluate(merged, {&inputs, 1})[0];
  for (Index item = 0; item < kItems; ++item) {
    const Tensor expected =
        HostEvaluator().evaluate(single, std::array{inputs.part(item * element_count(shape), shape)})[0];
    EXPECT_EQ(outputs.type(), stacked(expected.type(), kItems));
    EXPECT_TRUE(std::ranges::equal(outputs.part(item * expected.size(), expected.shape()).words(), expected.words()));
  }
  return merged;
}

TEST(MergedCopies, NoOpSeesAnotherItemOnAnyAxis) {
  for (const Index rows : {1, 2}) {
    for (const int axis : {0, 1}) {
      const Shape shape{rows, 4};
      const OneItem networks[] = {
          [&](GraphBuilder& b, ValueId x) { return b.softmax(x, axis); },
          [&](GraphBuilder& b, ValueId x) { return b.cumsum(x, {.axis = axis}); },
          [&](GraphBuilder& b, ValueId x) { return b.normalize(x, {axis, 2, 0.1F}); },
          [&](GraphBuilder& b, ValueId x) { return b.reduce(x, Reduce::Kind::Mean, {axis}); },
          [&](GraphBuilder& b, ValueId x) { return b.take_along(x, b.arg_reduce(x, axis, true), axis); },
          [&](GraphBuilder& b, ValueId x) {
            return b.take_along(seeded(b, shape), b.top_k_positions(x, axis, 1, true), axis);
          },
          [&](GraphBuilder& b, ValueId x) { return b.concat({seeded(b, shape), x}, axis); },
          [&](GraphBuilder& b, ValueId x) { return b.slice(x, axis, shape[axis] - 1, shape[axis], -1); },
          [&](GraphBuilder& b, ValueId x) { return b.slice(x, axis, 0, 1); },
          [&](GraphBuilder& b, ValueId x) { return b.pad(x, {1 - axis, axis}, {0, 1}, 7); },
          [&](GraphBuilder& b, ValueId x) {
            return b.apply(ScalarOp::Add, {b.slice(x, axis, 0, 1), seeded(b, shape)});
          },
          [&](GraphBuilder& b, ValueId x) { return b.matmul(x, axis == 0 ? b.permute(x, {1, 0}) : seeded(b, {4, 3})); },
          [&](GraphBuilder& b, ValueId x) { return b.matmul(seeded(b, {1 + axis, rows}), x); },
          [&](GraphBuilder& b, ValueId x) { return b.broadcast(b.reshape(x, {1, 4 * rows}), {2, 4 * rows}); },
          [&](GraphBuilder& b, ValueId x) {
            return b.overlay(seeded(b, {9}), b.strided(x, {axis, {2}}, {2}), {1, {3}});
          },
          [&](GraphBuilder& b, ValueId x) { return b.reshape(b.reduce(x, Reduce::Kind::Sum, {0, 1}), {}); },
          [&](GraphBuilder& b, ValueId) { return seeded(b, shape); }};
      for (const OneItem& network : networks) {
        SCOPED_TRACE(testing::Message() << "network " << &network - networks << ", " << rows << " rows, axis " << axis);
        expect_each_item_alone(shape, network);
      }
    }
  }
}

TEST(MergedCopies, ANetworkWithABatchOfOneWrittenIntoItKeepsItsNodes) {
  const Graph merged = expect_each_item_alone({1, 2, 4, 4}, [](GraphBuilder& b, ValueId x) {
    const ValueId features = b.convolution(x, seeded(b, {6, 2, 1, 1}), {}, {4, 4});
    const ValueId heads = b.reshape(features, {1, 2, 3, 16});
    return b.attention(heads, heads, heads, seeded(b, {1, 1, 3, 3}), 1);
  });
  EXPECT_EQ(merged.nodes.size(), 3);
}

TEST(MergedCopies, AConvolutionByAnItemsOwnValuesCannotBeMerged) {
  GraphBuilder alone, together;
  const ValueId x = alone.input({DType::Float32, {1, 1, 1, 1}});
  const Graph single = alone.finish(std::array{alone.convolution(x, x, {}, {1, 1})});
  EXPECT_FALSE(add_merged_copies(together, single, std::array{together.input({DType::Float32, {2, 1, 1, 1}})}, 2));
}

}  // namespace
}  // namespace runner
