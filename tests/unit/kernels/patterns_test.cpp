#include "ops/passes/patterns/patterns.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "core/graph/describe.h"
#include "tests/unit/kernels/harness.h"

namespace runner::kernel_test {
namespace {

/// Patterns are checked on the host: the rewritten graph must have the expected nodes, and compute the same.
class Patterns : public KernelTest {
 protected:
  /// The nodes that aren't views, with the last op of each element-wise one.
  std::string rewritten(ValueId result) {
    const Graph before = b.finish({&result, 1});
    Graph after = before;
    recognise_patterns(after);
    expect_same_on_host(before, after);
    std::string text;
    for (const Node& node : after.nodes) {
      if (is_one_of<Reshape, Permute, Slice>(node.op)) continue;
      const auto* elementwise = std::get_if<Elementwise>(&node.op);
      text += format("{}{}", text.empty() ? "" : " ",
                     elementwise ? to_string(elementwise->expression.back().op) : primitive_name(node.op));
    }
    return text;
  }

  ValueId times(ValueId x, double number) { return b.apply_scalar(ScalarOp::Multiply, x, number); }
  ValueId plus(ValueId x, double number) { return b.apply_scalar(ScalarOp::Add, x, number); }
  ValueId mean(ValueId x, const std::vector<int>& axes) { return b.reduce(x, Reduce::Kind::Mean, axes); }
  ValueId with_bias(ValueId x) { return b.apply(ScalarOp::Add, {x, weights({b.shape(x)[1], 1, 1})}); }

  /// A fully connected layer, as MNN's converter writes one.
  ValueId linear(ValueId x, Index outputs) {
    Shape shape = b.shape(x);
    const Index inputs = std::exchange(shape.back(), outputs);
    const ValueId rows = b.rank(x) == 4 ? x : b.reshape(x, {element_count(shape) / outputs, inputs, 1, 1});
    return b.reshape(with_bias(b.convolution(rows, weights({outputs, inputs, 1, 1}), {}, {1, 1})), shape);
  }

  ValueId attend(ValueId q, ValueId k, ValueId v) {
    return b.matmul(b.softmax(b.matmul(times(q, 0.6), times(b.permute(k, {0, 1, 3, 2}), 0.6)), -1), v);
  }

  /// One of torchvision's vision transformer layers, which works on [tokens, batch, width].
  ValueId encoder_layer(ValueId x) {
    const auto [batch, tokens, width] = std::array{b.shape(x)[0], b.shape(x)[1], b.shape(x)[2]};
    const auto norm = [this](ValueId y) {
      return b.apply(ScalarOp::Multiply, {b.normalize(y, {2, 3, 1e-6F}), weights({b.shape(y)[2]})});
    };
    const ValueId all = b.reshape(linear(b.permute(norm(x), {1, 0, 2}), 3 * width), {tokens, batch, 3, width});
    std::vector<ValueId> heads;
    for (const Index part : {0, 1, 2}) {
      const ValueId merged = b.reshape(b.slice(all, 2, part, 1), {tokens, batch * 2, width / 2});
      heads.push_back(b.reshape(b.permute(merged, {1, 0, 2}), {batch, 2, tokens, width / 2}));
    }
    const ValueId mixed =
        b.reshape(b.permute(attend(heads[0], heads[1], heads[2]), {2, 0, 1, 3}), {tokens, batch, width});
    x = b.apply(ScalarOp::Add, {b.permute(linear(mixed, width), {1, 0, 2}), x});
    return b.apply(ScalarOp::Add, {x, linear(b.apply(ScalarOp::Gelu, {linear(norm(x), 2 * width)}), width)});
  }
};

INSTANTIATE_TEST_SUITE_P(Kernel, Patterns, testing::Values(kFp32), testing::PrintToStringParamName());

TEST_P(Patterns, AShiftedWindowsBiasAndMaskJoinItsAttention) {
  const auto heads = [&] { return activation({6, 3, 5, 8}); };
  const ValueId scores = b.matmul(times(heads(), 0.3), b.permute(heads(), {0, 1, 3, 2}));
  const ValueId by_window = b.reshape(b.apply(ScalarOp::Add, {scores, weights({1, 3, 5, 5})}), {2, 3, 3, 5, 5});
  const ValueId masked = b.reshape(b.apply(ScalarOp::Add, {by_window, weights({1, 3, 1, 5, 5})}), {6, 3, 5, 5});
  EXPECT_EQ(rewritten(b.matmul(b.softmax(masked, -1), heads())), "Broadcast Add Attention");
}

TEST_P(Patterns, ARollAndAPartitionAreOneGather) {
  const auto roll = [&](ValueId x, int axis) {
    return b.concat({b.slice(x, axis, 1, 3), b.slice(x, axis, 0, 1)}, axis);
  };
  const ValueId rolled = roll(roll(activation({2, 4, 4, 16}), 1), 2);
  const ValueId windows = b.permute(b.reshape(rolled, {2, 2, 2, 2, 2, 16}), {0, 1, 3, 2, 4, 5});
  EXPECT_EQ(rewritten(b.reshape(windows, {8, 4, 16})), "Gather");
}

TEST_P(Patterns, AnEnlargedPictureJoinsAPixelShuffle) {
  const auto difference = [&](float offset) {
    const ValueId blocks = b.permute(b.reshape(activation({1, 16, 3, 5}), {1, 2, 4, 2, 3, 5}), {0, 1, 4, 2, 5, 3});
    const ValueId large = b.resize(activation({1, 2, 3, 5}), {.step = {0.25F, 0.5F}, .offset = {0, offset}}, {12, 10});
    return b.apply(ScalarOp::Subtract, {large, b.reshape(blocks, {1, 2, 12, 10})});
  };
  EXPECT_EQ(rewritten(difference(0.25F)), "Subtract");
  EXPECT_EQ(rewritten(difference(0.5F)), "Resize Subtract");
}

TEST_P(Patterns, PartsOfConcatenationsAreWrittenInPlace) {
  const auto layer = [&](ValueId x) { return b.convolution(x, weights({8, b.shape(x)[1], 1, 1}), {}, {3, 3}); };
  const auto copies_for = [&](ValueId y) {
    expect("result", b.reduce(layer(y), Reduce::Kind::Sum, {1}));
    return std::ranges::count(compiled().dispatches, "copy", &Dispatch::variant);
  };
  const ValueId whole = layer(activation({1, 8, 3, 3})), second = b.slice(whole, 1, 4, 4);
  EXPECT_EQ(copies_for(b.concat({b.slice(whole, 1, 0, 4), second, layer(second)}, 1)), 0);
  std::vector<ValueId> dense{layer(activation({1, 8, 3, 3}))};
  dense.push_back(layer(dense[0]));
  for (int i = 0; i < 3; ++i) dense.push_back(layer(b.concat(dense, 1)));
  EXPECT_EQ(copies_for(b.concat(dense, 1)), 0);
  check();
}

TEST_P(Patterns, ConcatenatedPartsAreFinishedApart) {
  const auto convolved = [&] { return b.convolution(activation({2, 4, 3, 5}), weights({6, 4, 1, 1}), {}, {3, 5}); };
  const ValueId tokens = b.concat({weights({2, 1, 3, 5}), convolved()}, 1);
  EXPECT_EQ(rewritten(with_bias(tokens)), "Convolution Add Concat");
  EXPECT_EQ(rewritten(b.apply(ScalarOp::Divide, {b.concat({convolved(), convolved()}, 2), activation({2, 6, 1, 5})})),
            "Convolution Convolution Divide Divide Concat");
  const ValueId late = b.convolution(convolved(), weights({7, 6, 1, 1}), {}, {3, 5});
  EXPECT_TRUE(rewritten(b.apply(ScalarOp::Add, {tokens, late})).ends_with("Add"));
  const ValueId biased = with_bias(b.concat({convolved(), convolved()}, 1));
  EXPECT_EQ(rewritten(b.apply(ScalarOp::Relu, {biased})), "Convolution Convolution Concat Add Relu");
  const auto pooled = [&] {
    return b.pool(activation({2, 4, 3, 5}), {.window = {.size = {3, 3}, .pad = {1, 1}}}, {3, 5});
  };
  EXPECT_TRUE(rewritten(with_bias(b.concat({pooled(), pooled(), convolved()}, 1))).ends_with("Concat Add"));
}

TEST_P(Patterns, PermutesAroundAMergedAxisAreOne) {
  const auto permutes = [&](ValueId result) {
    EXPECT_EQ(rewritten(result), "");
    Graph graph = b.finish({&result, 1});
    recognise_patterns(graph);
    return std::ranges::count_if(graph.nodes, [](const Node& node) { return is_one_of<Permute>(node.op); });
  };
  const ValueId patches = b.permute(b.reshape(activation({2, 5, 6, 4}), {30, 2, 2, 2}), {0, 2, 1, 3});
  EXPECT_EQ(permutes(b.reshape(b.permute(b.reshape(patches, {2, 5, 6, 4}), {0, 3, 2, 1}), {8, 6, 5})), 1);
  const ValueId turned = b.permute(b.reshape(activation({2, 3, 4}), {6, 4}), {1, 0});
  EXPECT_EQ(permutes(b.permute(b.reshape(turned, {3, 8}), {1, 0})), 2) << "3 and 4 have no common factors";
}

TEST_P(Patterns, PadsFoldIntoConvolutions) {
  const auto convolve = [&](ValueId x) {
    return b.convolution(x, weights({2, 3, 3, 3}), {{.stride = {2, 2}, .pad = {1, 0}}}, {4, 4});
  };
  const ValueId x = activation({1, 3, 6, 6});
  EXPECT_EQ(rewritten(convolve(b.pad(x, {0, 0, 0, 2}, {0, 0, 1, 1}))), "Convolution");
  EXPECT_EQ(rewritten(convolve(b.permute(b.pad(activation({1, 6, 6, 3}), {0, 1, 2, 0}, {0, 0, 1, 0}), {0, 3, 1, 2}))),
            "Convolution");
  EXPECT_EQ(rewritten(convolve(b.pad(x, {0, 0, 0, 2}, {0, 0, 1, 1}, 5))), "Pad Convolution");
  EXPECT_EQ(rewritten(convolve(b.pad(activation({1, 2, 7, 9}), {0, 1, 0, 0}, {0, 0, 0, 0}))), "Pad Convolution");
}

TEST_P(Patterns, ActivationsInAnyGrouping) {
  const ValueId x = plus(activation({200}, 0, -6, 6), 0.25);
  const auto erf_gate = [&](double root) {
    return plus(b.apply(ScalarOp::Erf, {b.apply_scalar(ScalarOp::Divide, x, root)}), 1);
  };
  EXPECT_EQ(rewritten(times(b.apply(ScalarOp::Multiply, {x, erf_gate(std::numbers::sqrt2)}), 0.5)), "Add Gelu");
  EXPECT_EQ(rewritten(b.apply(ScalarOp::Multiply, {erf_gate(std::numbers::sqrt2), times(x, 0.5)})), "Add Gelu");
  EXPECT_EQ(rewritten(b.apply(ScalarOp::Multiply, {x, erf_gate(1.4)})), "Add Divide Erf Add Multiply");
  const ValueId cubic =
      times(b.apply(ScalarOp::Add, {x, times(b.apply_scalar(ScalarOp::Power, x, 3), 0.044715)}), 0.7978845608);
  EXPECT_EQ(rewritten(b.apply(ScalarOp::Multiply, {times(x, 0.5), plus(b.apply(ScalarOp::Tanh, {cubic}), 1)})),
            "Add GeluTanh");
  EXPECT_EQ(rewritten(b.apply(ScalarOp::Multiply, {b.apply(ScalarOp::Sigmoid, {x}), x})), "Add Silu");
  EXPECT_EQ(rewritten(b.apply_scalar(ScalarOp::Divide, b.apply(ScalarOp::Multiply, {x, b.clamp(plus(x, 3), 0, 6)}), 6)),
            "Add HardSwish");
  EXPECT_EQ(rewritten(b.apply(ScalarOp::Multiply, {x, b.clamp(plus(times(x, 1.0 / 6), 0.5), 0, 1)})), "Add HardSwish");
  EXPECT_EQ(rewritten(b.apply(ScalarOp::Multiply, {x, b.clamp(plus(times(x, 0.2), 0.5), 0, 1)})),
            "Add Multiply Add Maximum Minimum Multiply");
}

TEST_P(Patterns, Normalisation) {
  const ValueId x = activation({2, 3, 4, 5}, 1, 0, 3);
  const auto centred = [&](const std::vector<int>& axes) { return b.apply(ScalarOp::Subtract, {x, mean(x, axes)}); };
  const auto spread = [&](ValueId y, const std::vector<int>& axes) {
    return plus(mean(b.apply_scalar(ScalarOp::Power, y, 2), axes), 1e-3);
  };
  const auto divided = [&](ValueId y, const std::vector<int>& axes) {
    return b.apply(ScalarOp::Divide, {y, b.apply(ScalarOp::Sqrt, {spread(y, axes)})});
  };
  EXPECT_EQ(rewritten(divided(centred({3}), {3})), "Normalize");
  EXPECT_EQ(rewritten(b.apply(ScalarOp::Multiply,
                              {b.apply(ScalarOp::Rsqrt, {spread(centred({1, 2}), {1, 2})}), centred({1, 2})})),
            "Normalize");
  EXPECT_EQ(rewritten(divided(x, {1})), "Normalize");
  EXPECT_EQ(rewritten(divided(centred({2}), {3})), "Reduce Subtract Normalize");
  EXPECT_EQ(rewritten(divided(x, {1, 3})), "Power Reduce Add Sqrt Divide");
}

TEST_P(Patterns, GroupNormalisationNeedsNoCopies) {
  const ValueId x = b.convolution(activation({2, 3, 5, 7}), weights({12, 3, 1, 1}), {}, {5, 7});
  const ValueId y = with_bias(b.reshape(b.normalize(b.reshape(x, {2, 4, 105}), {2, 3, 1e-5F}), b.shape(x)));
  EXPECT_EQ(rewritten(y), "Convolution Normalize Add");
  expect("groups", b.convolution(y, weights({4, 12, 5, 7}), {}, {1, 1}));
  EXPECT_EQ(compiled().dispatches.size(), 3);
}

TEST_P(Patterns, BiasesThatANormalisationCancels) {
  const ValueId x = with_bias(activation({2, 4, 3, 5}));
  EXPECT_EQ(rewritten(b.normalize(x, {2, 4, 1e-5F})), "Normalize");
  EXPECT_EQ(rewritten(b.normalize(b.reshape(x, {8, 15}), {1, 2, 1e-5F})), "Normalize");
  EXPECT_EQ(rewritten(b.normalize(b.reshape(x, {4, 30}), {1, 2, 1e-5F})), "Add Normalize");
  EXPECT_EQ(rewritten(b.normalize(x, {1, 2, 1e-5F})), "Add Normalize");
  EXPECT_EQ(rewritten(b.normalize(x, {2, 4, 1e-5F, false})), "Add Normalize");
}

TEST_P(Patterns, Attention) {
  const ValueId q = activation({2, 3, 5, 4});
  const ValueId k = activation({2, 3, 7, 4});
  const ValueId v = activation({2, 3, 7, 6});
  EXPECT_EQ(rewritten(attend(q, k, v)), "Attention");

  const ValueId flat = b.matmul(b.reshape(q, {6, 5, 4}), b.permute(b.reshape(k, {6, 7, 4}), {0, 2, 1}));
  const ValueId masked = b.apply(
      ScalarOp::Add, {activation({2, 1, 1, 7}), b.reshape(b.apply_scalar(ScalarOp::Divide, flat, 2), {2, 3, 5, 7})});
  EXPECT_EQ(rewritten(b.matmul(b.softmax(b.reshape(masked, {6, 5, 7}), 2), b.reshape(v, {6, 7, 6}))), "Attention");
  const ValueId rows = b.softmax(b.reshape(masked, {30, 7}), 1);
  EXPECT_EQ(rewritten(b.matmul(b.reshape(rows, {2, 3, 5, 7}), v)), "Attention");
  EXPECT_EQ(rewritten(b.matmul(b.reshape(rows, {5, 6, 7}), activation({5, 7, 2}))), "MatMul Divide Add Softmax MatMul");
  EXPECT_EQ(rewritten(b.matmul(b.softmax(flat, 1), b.reshape(v, {6, 7, 6}))), "MatMul Softmax MatMul");
  EXPECT_EQ(rewritten(b.matmul(b.softmax(flat, 2), activation({7, 6}))), "MatMul Softmax MatMul");
}

TEST_P(Patterns, SplitGroups) {
  const ValueId x = activation({2, 6, 5, 5});
  const auto groups = [&](std::initializer_list<Index> starts, auto make_weights) {
    std::vector<ValueId> parts;
    for (const Index start : starts) {
      parts.push_back(
          b.apply(ScalarOp::Relu, {with_bias(b.convolution(b.slice(x, 1, start, 2), make_weights(), {}, {3, 3}))}));
    }
    return b.concat(parts, 1);
  };
  const auto floats = [&] { return weights({4, 2, 3, 3}); };
  const auto quantised = [&] {
    QuantisedValues values{.group_size = 18};
    for (int i = 0; i < 72; ++i) values.codes.push_back(static_cast<std::int8_t>(pick(-128, 127)));
    for (int i = 0; i < 4; ++i) values.scales.push_back(1 / static_cast<float>(pick(100, 200)));
    return b.constant(std::make_shared<const runner::Constant>(TensorType{DType::Float32, {4, 2, 3, 3}}, values));
  };
  EXPECT_EQ(rewritten(groups({0, 2, 4}, floats)), "Convolution Add Relu");
  EXPECT_EQ(rewritten(groups({0, 2, 4}, quantised)), "Convolution Add Relu");
  EXPECT_TRUE(rewritten(groups({0, 4, 2}, floats)).ends_with("Concat"));
  EXPECT_TRUE(rewritten(groups({0, 2}, floats)).ends_with("Concat"));
}

TEST_P(Patterns, Projections) {
  const auto heads = [&](ValueId rows) {
    const ValueId projected = with_bias(b.convolution(rows, weights({8, 8, 1, 1}), {}, {1, 1}));
    return b.permute(b.reshape(projected, {2, 5, 2, 4}), {0, 2, 1, 3});
  };
  const ValueId x = activation({10, 8, 1, 1});
  EXPECT_EQ(rewritten(attend(heads(x), heads(x), heads(x))), "Convolution Add Attention");
  EXPECT_EQ(rewritten(attend(heads(activation({10, 8, 1, 1})), heads(x), heads(x))),
            "Convolution Add Convolution Add Attention");
  const ValueId tokens = activation({2, 5, 8}, -1);
  const auto flattened = [&] { return heads(b.reshape(tokens, {10, 8, 1, 1})); };
  EXPECT_EQ(rewritten(attend(flattened(), flattened(), flattened())), "Convolution Add Attention");
}

TEST_P(Patterns, ASequenceFirstTransformerNeedsNoCopies) {
  const ValueId y = encoder_layer(activation({3, 5, 16}));
  EXPECT_NE(rewritten(y).find("Attention"), std::string::npos);
  expect("layer", y);
  check();
  target = {.device = {.narrow_storage = true,
                       .half_matrix = {16, 16, 16},
                       .subgroup_size = 32,
                       .max_threads = 1024,
                       .max_shared_bytes = 49152},
            .precision = Precision::Fp16};
  EXPECT_EQ(compiled().dispatches.size(), 7);
}

TEST_P(Patterns, OnlyTheClassTokenIsFinished) {
  const auto flops = [&](ValueId result) {
    Graph graph = b.finish({&result, 1});
    recognise_patterns(graph);
    double total = 0;
    for (const Node& node : graph.nodes) total += flop_count(graph, node);
    return total;
  };
  const ValueId y = encoder_layer(activation({3, 5, 16}));
  const ValueId token = b.slice(y, 1, 2, 1);
  EXPECT_EQ(rewritten(token), rewritten(y));
  EXPECT_EQ(flops(y) - flops(token), 2.0 * 3 * 4 * (16 * 16 + 2 * 16 * 32));
}

}  // namespace
}  // namespace runner::kernel_test
