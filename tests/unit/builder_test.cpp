#include "core/builder/builder.h"

#include <gtest/gtest.h>

#include <cmath>
#include <functional>
#include <numeric>

#include "core/base/error.h"
#include "core/graph/describe.h"

namespace runner {
namespace {

using Numbers = std::vector<double>;

class Builder : public testing::Test {
 protected:
  ValueId input(Shape shape, DType dtype = DType::Float32) { return b.input({dtype, std::move(shape)}); }
  ValueId floats(Shape shape, const std::vector<float>& values) {
    return b.constant(Tensor::of_floats(std::move(shape), values));
  }
  ValueId ints(Shape shape, const std::vector<int>& values, DType dtype = DType::Int32) {
    return b.constant(Tensor::of_ints(std::move(shape), values, dtype));
  }
  /// 1, 2, 3 and so on.
  ValueId counting(Shape shape) {
    const Tensor tensor({DType::Float32, std::move(shape)});
    std::iota(tensor.floats().begin(), tensor.floats().end(), 1.0F);
    return b.constant(tensor);
  }
  Numbers values(ValueId x) const {
    const Tensor tensor = b.constant_value(x);
    Numbers numbers(tensor.size());
    for (Index i = 0; i < tensor.size(); ++i) numbers[i] = tensor.number(i);
    return numbers;
  }
  Graph finish(ValueId x) const { return b.finish({&x, 1}); }

  GraphBuilder b;
};

// Otherwise the rules for constant weights wouldn't see them.
TEST_F(Builder, FoldsAnUntrainedAdapterIntoItsWeights) {
  const ValueId adapter = b.matmul(floats({2, 2}, {0, 0, 0, 0}), counting({2, 2}));
  const ValueId weights = b.apply(ScalarOp::Add, {counting({2, 2}), adapter});
  EXPECT_TRUE(finish(weights).nodes.empty());
  EXPECT_EQ(values(weights), (Numbers{1, 2, 3, 4}));
}

TEST_F(Builder, RefusesWhateverWouldLeaveATensor) {
  constexpr Index kHuge = INT64_MAX;
  const ValueId x = input({1, 4, 5, 6});
  const ValueId w = input({2, 4, 3, 3});
  const std::function<void()> attempts[] = {
      [&] { b.reshape(x, {121}); },
      [&] { b.reshape(x, {Index{1} << 32, Index{1} << 32, 0}); },
      [&] { b.reshape(x, {1, 1, 1, 1, 1, 1, 4, 5, 6}); },
      [&] { b.broadcast(x, {4, 5, 6}); },
      [&] { b.permute(x, {0, 1, 1, 3}); },
      [&] { b.slice(x, 3, 4, 3); },
      [&] { b.slice(x, 3, 1, 3, -1); },
      [&] { b.slice(x, 3, 0, 3, kHuge); },
      [&] { b.slice(x, 4, 0, 1); },
      [&] { b.strided(x, {100, {10, 1}}, {2, 11}); },
      [&] { b.strided(x, {0, {kHuge, kHuge}}, {3, 3}); },
      [&] { b.overlay(x, input({3}), {1, {-1}}); },
      [&] { b.concat({x, w}, 0); },
      [&] { b.pad(x, {0, 0, 0, kHuge}, {0, 0, 0, kHuge}); },
      [&] { b.apply(ScalarOp::Add, {x, w}); },
      [&] { b.apply(ScalarOp::BitAnd, {x, x}); },
      [&] { b.add(Elementwise{{{ScalarOp::Input, false, 1}}}, {x}, b.graph().type(x)); },
      [&] { b.add(Elementwise{{{ScalarOp::Input}, {ScalarOp::Add, false, 0, 1}}}, {x}, b.graph().type(x)); },
      [&] { b.convolution(x, w, {.groups = 2}, {3, 4}); },
      [&] { b.convolution(x, w, {.groups = 0}, {3, 4}); },
      [&] { b.convolution(x, w, {{.stride = {0, 1}}}, {3, 4}); },
      [&] { b.convolution(x, w, {{.stride = {1 << 30, 1}}}, {4, 4}); },
      [&] { b.convolution(x, input({2, 4, 3, 3}, DType::Int8), {}, {3, 4}); },
      [&] { b.pool(x, {.window = {.size = {1 << 16, 1 << 16}}}, {1, 1}); },
      [&] { b.convolution(x, b.broadcast(input({1}), {1, 4, 1 << 14, 1 << 14}), {}, {1, 1}); },
      [&] { b.reduce(b.broadcast(input({1}), {kMaxElements}), Reduce::Kind::Sum, {0}); },
      [&] { b.matmul(x, x); },
      [&] { b.attention(x, input({1, 3, 5, 6}), input({1, 3, 5, 6}), {}, 1); },
      [&] { b.resize(x, {.step = {NAN, 1}}, {2, 2}); },
      [&] { b.top_k_positions(x, 3, 7, true); },
      [&] { b.take_along(x, input({1, 5, 5, 6}, DType::Int32), 3); },
      [&] { b.scatter_rows(input({3, 2}), input({4}, DType::Int32), input({3, 2}), {}); },
      [&] { b.grid_sample(x, input({1, 2, 2, 3}), {}); },
      [&] { b.roi_pool(x, input({2, 5}), input({2}, DType::Int32), {}, {1, 1}); },
      [&] { b.constant_value(x); },
  };
  for (const auto& attempt : attempts) {
    try {
      attempt();
      ADD_FAILURE() << "accepted attempt " << &attempt - attempts;
    } catch (const Error& error) {
      EXPECT_EQ(error.fault(), Fault::BadInput) << error.what();
    }
  }
}

TEST_F(Builder, FoldsShapeArithmetic) {
  const ValueId sizes = b.concat({b.take(ints({3}, {2, 7, 9}), ints({1}, {1}), 0), ints({2}, {-7, 4})}, 0);
  const ValueId halves = b.apply_scalar(ScalarOp::FloorDivide, sizes, 2);
  EXPECT_EQ(values(halves), (Numbers{3, -4, 2}));
  EXPECT_EQ(b.dtype(halves), DType::Int32);
  EXPECT_EQ(values(b.apply(ScalarOp::Multiply, {sizes, b.scalar(0.5)})), (Numbers{3.5, -3.5, 2}));
  EXPECT_EQ(values(b.cast(floats({4}, {-1.9F, 300, NAN, 7.9F}), DType::UInt8)), (Numbers{0, 255, 0, 7}));
  EXPECT_TRUE(finish(halves).nodes.empty());
}

TEST_F(Builder, LargeViewsStayNodesButHaveValues) {
  const ValueId transposed = b.permute(counting({300, 400}), {1, 0});
  EXPECT_EQ(finish(transposed).nodes.size(), 1);
  EXPECT_EQ(values(b.slice(b.slice(transposed, 0, 2, 1), 1, 1, 2)), (Numbers{403, 803}));
  EXPECT_TRUE(finish(b.apply(ScalarOp::Negate, {transposed})).nodes.empty());
  EXPECT_FALSE(b.is_constant(b.broadcast(b.scalar(1), {1 << 30})));
}

TEST_F(Builder, EmptyTensorsNeverReachANode) {
  const ValueId x = input({2, 3});
  const ValueId none = b.slice(x, 1, 3, 0);
  EXPECT_EQ(b.concat({none, x}, 1), x);
  EXPECT_EQ(values(b.reduce(none, Reduce::Kind::Product, {1})), (Numbers{1, 1}));
  EXPECT_EQ(values(b.pad(none, {0, 1}, {0, 0}, 5)), (Numbers{5, 5}));
  EXPECT_EQ(values(b.matmul(none, input({0, 1}))), (Numbers{0, 0}));
}

TEST_F(Builder, FingerprintsFollowWhatIsComputed) {
  const ValueId x = input({2, 3});
  const auto print = [&](int axis, float offset) {
    return fingerprint(finish(b.softmax(b.apply(ScalarOp::Add, {x, floats({3}, {offset, 0, 0})}), axis)));
  };
  const Digest original = print(0, 1);
  b.set_layer("renamed");
  EXPECT_EQ(print(0, 1), original);
  EXPECT_NE(print(1, 1), original);
  EXPECT_NE(print(0, 2), original);
}

// Kernels are compared with the reference, so the reference is compared with results that can be worked out on paper.
using Reference = Builder;

TEST_F(Reference, Products) {
  const ValueId image = counting({1, 1, 3, 3});
  const ValueId filter = counting({1, 1, 2, 2});
  EXPECT_EQ(values(b.convolution(image, filter, {}, {2, 2})), (Numbers{37, 47, 67, 77}));
  EXPECT_EQ(values(b.convolution(image, filter, {{.stride = {2, 2}, .pad = {1, 1}}}, {2, 2})),
            (Numbers{4, 18, 36, 77}));
  EXPECT_EQ(values(b.convolution(filter, filter, {.transposed = true}, {3, 3})),
            (Numbers{1, 4, 4, 6, 20, 16, 9, 24, 16}));
  const ValueId codes = ints({1, 1, 1, 2}, {100, -128}, DType::Int8);
  EXPECT_EQ(values(b.convolution(codes, codes, {.pad_value = 3}, {1, 2})), (Numbers{26384, -13184}));
  EXPECT_EQ(values(b.matmul(counting({2, 1, 2}), counting({2, 2}))), (Numbers{7, 10, 15, 22}));
}

TEST_F(Reference, Images) {
  const ValueId image = counting({1, 1, 2, 2});
  const Window window{{2, 2}, {1, 1}, {1, 1}, {1, 0}};
  EXPECT_EQ(values(b.pool(image, {Pool::Kind::Average, window, {0, 0}, {2, 2}}, {2, 1})), (Numbers{1.5, 2.5}));
  EXPECT_EQ(values(b.pool(image, {Pool::Kind::Average, window, {-1, 0}, {2, 2}}, {2, 1})), (Numbers{0.75, 2.5}));
  EXPECT_EQ(values(b.resize(image, {Resize::Filter::Linear, {1, 0.5F}, {0, -0.25F}}, {1, 4})),
            (Numbers{1, 1.25, 1.75, 2}));
  EXPECT_EQ(values(b.grid_sample(image, floats({1, 1, 2, 2}, {0, 0, 1, 1}), {})), (Numbers{2.5, 1}));
}

TEST_F(Reference, Lines) {
  const ValueId x = floats({2, 3}, {3, 7, 7, 1, -2, 4});
  EXPECT_EQ(values(b.reduce(x, Reduce::Kind::Mean, {0})), (Numbers{2, 2.5, 5.5}));
  EXPECT_EQ(values(b.top_k_positions(x, 1, 2, true)), (Numbers{1, 2, 2, 0}));
  EXPECT_EQ(values(b.cumsum(x, {1, true, true})), (Numbers{14, 7, 0, 2, 4, 0}));
  EXPECT_EQ(values(b.normalize(x, {0, 1})), (Numbers{1, 1, 1, -1, -1, -1}));
}

}  // namespace
}  // namespace runner
