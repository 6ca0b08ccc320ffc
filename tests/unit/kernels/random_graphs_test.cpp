// Seeded random graphs agree with the host reference, with fusion on and off. RUNNER_TEST_SEEDS=FIRST-LAST runs others.
#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <numeric>

#include "core/graph/describe.h"
#include "ops/passes/patterns/patterns.h"
#include "tests/unit/kernels/harness.h"

namespace runner::kernel_test {
namespace {

/// Every op is continuous and keeps values near unit size, so that rounding errors stay small.
class RandomGraphs : public KernelTest {
 protected:
  void grow() {
    values_ = {activation({pick(1, 2), any_of<Index>({1, 3, 4, 5, 8, 16, 20}), pick(1, 7), pick(1, 7)})};
    for (int step = 0; step < 12; ++step) {
      const ValueId x = pick(0, 2) > 0 ? values_.back() : any_value();
      const ValueId y = pick(0, 2) == 0 ? moved(x) : pick(0, 1) == 0 ? mapped(x) : mixed(x);
      if (element_count(b.shape(y)) < 20000) values_.push_back(y);
    }
    const Tolerance tolerance = target.precision == Precision::Fp32 ? Tolerance{1e-4, 1e-4} : Tolerance{2e-2, 2e-2};
    const ValueId inner = any_value();
    expect("last", values_.back(), tolerance);
    expect("inner", inner, tolerance);
    graph = b.finish(std::array{values_.back(), inner});
  }

  Graph graph;

 private:
  template <typename T>
  T any_of(std::initializer_list<T> choices) {
    return choices.begin()[pick(0, std::ssize(choices) - 1)];
  }
  ValueId any_value() { return values_[pick(0, std::ssize(values_) - 1)]; }
  int any_axis() { return static_cast<int>(pick(0, 3)); }

  ValueId small_weights(Shape shape, Index depth) {
    const double size = 1 / std::sqrt(static_cast<double>(depth));
    const Tensor values = random_floats(std::move(shape), -size, size);
    return pick(0, 4) == 0 ? input(values) : b.constant(values);
  }

  /// An earlier value with this shape, but for one axis if it is given.
  ValueId partner(ValueId x, int free_axis = -1) {
    for (int attempt = 0; attempt < 6; ++attempt) {
      const ValueId other = any_value();
      Shape shape = b.shape(other);
      if (free_axis >= 0) shape[free_axis] = b.shape(x)[free_axis];
      if (shape == b.shape(x)) return other;
    }
    return x;
  }

  ValueId moved(ValueId x) {
    Shape shape = b.shape(x);
    const int axis = any_axis();
    switch (pick(0, 4)) {
      case 0: {
        std::vector order{0, 1, 2, 3};
        for (Index turns = pick(1, 23); turns > 0; --turns) std::ranges::next_permutation(order);
        return b.permute(x, order);
      }
      case 1: {
        const Index factor = std::gcd(shape[axis], any_of<Index>({2, 3, 4, 420}));
        shape[axis] /= factor;
        shape[any_axis()] *= factor;
        return b.reshape(x, shape);
      }
      case 2: {
        const Index start = pick(0, shape[axis] - 1);
        const Index step = any_of<Index>({1, 1, 2, -1});
        return b.slice(x, axis, start, pick(1, step > 0 ? (shape[axis] - 1 - start) / step + 1 : start + 1), step);
      }
      case 3: return b.concat({x, partner(x, axis)}, axis);
      default: {
        const std::vector<Index> before{0, pick(0, 3) / 3, pick(0, 2), pick(0, 1)};
        return b.pad(x, before, {0, 0, pick(0, 1), 1}, 0.5 * static_cast<double>(pick(0, 2) == 0));
      }
    }
  }

  ValueId mapped(ValueId x) {
    using enum ScalarOp;
    const ScalarOp binary = any_of({Add, Add, Subtract, Multiply, Maximum});
    Shape shape = b.shape(x);
    switch (pick(0, 3)) {
      case 0: return b.apply(any_of({Relu, Sigmoid, Tanh, HardSwish, Negate}), {x});
      case 1: return b.apply(Multiply, {x, b.apply(Sigmoid, {partner(x)})});
      case 2: return b.apply(binary, {partner(x), x});
      default:
        for (Index& extent : shape) extent = pick(0, 1) == 0 ? 1 : extent;
        return b.apply(binary, {x, small_weights(shape, 1)});
    }
  }

  ValueId convolved(ValueId x) {
    const Shape shape = b.shape(x);
    const Index size = any_of<Index>({1, 1, 3});
    const Index stride = any_of<Index>({1, 1, 2});
    const Index groups = any_of<Index>({1, 1, std::gcd(shape[1], Index{2}), shape[1]});
    const Index outputs = groups == shape[1] ? 1 : any_of<Index>({3, 4, 8, 16});
    const Index inputs = shape[1] / groups;
    const bool transposed = pick(0, 6) == 0;
    const Shape filters =
        transposed ? Shape{shape[1], outputs, size, size} : Shape{outputs * groups, inputs, size, size};
    const auto side = [&](Index extent) { return transposed ? extent * stride : (extent - 1) / stride + 1; };
    const Window window{{size, size}, {stride, stride}, {1, 1}, {size / 2, size / 2}};
    return b.convolution(x, small_weights(filters, inputs * size * size), {window, groups, transposed},
                         {side(shape[2]), side(shape[3])});
  }

  ValueId mixed(ValueId x) {
    const Shape shape = b.shape(x);
    const int axis = any_axis();
    switch (pick(0, 11)) {
      case 0: return b.matmul(x, small_weights({shape[3], pick(1, 9)}, shape[3]));
      case 1: {
        const Pool pool{any_of({Pool::Kind::Max, Pool::Kind::Average}),
                        {{2, 3}, {1, 2}, {1, 1}, {0, 1}},
                        {0, 0},
                        {shape[2], shape[3]}};
        return b.pool(x, pool, {shape[2], (shape[3] + 1) / 2});
      }
      case 2:
        return b.resize(x, {any_of({Resize::Filter::Floor, Resize::Filter::Linear}), {0.5F, 1}},
                        {2 * shape[2], shape[3]});
      case 3: return b.reduce(x, any_of({Reduce::Kind::Mean, Reduce::Kind::Max}), {axis, any_axis()});
      case 4: return b.softmax(x, axis);
      case 5: return b.normalize(x, {axis, static_cast<int>(pick(axis + 1, 4)), 0.5F});
      case 6: return b.take(x, input(random_ints({pick(1, 5)}, 0, shape[axis] - 1)), axis);
      case 7: {
        const ValueId scores = b.matmul(x, b.permute(partner(x), {0, 1, 3, 2}));
        return b.matmul(b.softmax(b.apply_scalar(ScalarOp::Divide, scores, static_cast<double>(shape[3])), 3), x);
      }
      default: return convolved(x);
    }
  }

  std::vector<ValueId> values_;
};

INSTANTIATE_TEST_SUITE_P(Kernel, RandomGraphs, testing::Values(kFp32, kLeastDevice, kFp16),
                         testing::PrintToStringParamName());

TEST_P(RandomGraphs, SurviveRewritingAndCompile) {
  for (int number = 1; number <= 300; ++number) {
    start_again(Hasher().add(number, std::string_view(GetParam().name)).finish().high);
    grow();
    Graph rewritten = graph;
    recognise_patterns(rewritten);
    if (fingerprint(rewritten) != fingerprint(graph)) expect_same_on_host(graph, rewritten);
    EXPECT_NO_THROW(compiled()) << to_string(graph);
  }
}

TEST_P(RandomGraphs, AgreeWithTheReference) {
  int first = 1;
  int last = target.device.software ? 3 : 12;
  if (const char* seeds = std::getenv("RUNNER_TEST_SEEDS")) {
    std::size_t dash = 0;
    first = std::stoi(seeds, &dash);
    last = std::stoi(std::string(seeds).substr(dash + 1));
  }
  for (int number = first; number <= last; ++number) {
    start_again(Hasher().add(number, std::string_view(GetParam().name)).finish().low);
    grow();
    for (const bool fuse : {true, false}) {
      SCOPED_TRACE(format("seed {}, fusion {}\n{}", number, fuse ? "on" : "off", to_string(graph)));
      target.fuse = fuse;
      check();
    }
  }
}

}  // namespace
}  // namespace runner::kernel_test
