#include "core/model/model.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <thread>

#include "core/base/error.h"
#include "core/builder/builder.h"
#include "core/graph/describe.h"
#include "core/model/limits.h"
#include "core/reference/reference.h"
#include "formats/load.h"
#include "schema/mnn_generated.h"

namespace runner {
namespace {

using mnn::OpType;

/// Writes a .mnn file. Tensor k is the output of op k.
class Writer {
 public:
  int add(OpType type, const std::vector<int>& inputs) { return add(type, inputs, mnn::Parameters::NONE, {}); }

  template <typename Table>
  int add(OpType type, const std::vector<int>& inputs, flatbuffers::Offset<Table> table) {
    return add(type, inputs, mnn::ParametersTraits<Table>::enum_value, table.Union());
  }

  int input(const std::vector<int>& shape, mnn::ElementType type = mnn::ElementType::Float32) {
    return add(OpType::Input, {}, mnn::CreateInputDirect(buffer, &shape, type, mnn::Layout::Nchw));
  }
  int unary(mnn::UnaryKind kind, int x) { return add(OpType::UnaryOp, {x}, mnn::CreateUnary(buffer, kind)); }

  ModelPtr finish() {
    buffer.Finish(mnn::CreateNetDirect(buffer, nullptr, nullptr, 0, &ops_, nullptr, mnn::Framework::ONNX, &names_));
    const auto bytes = std::as_bytes(std::span(buffer.GetBufferPointer(), buffer.GetSize()));
    return model_from_bytes({bytes.begin(), bytes.end()});
  }

  flatbuffers::FlatBufferBuilder buffer;

 private:
  int add(OpType type, const std::vector<int>& inputs, mnn::Parameters tag, flatbuffers::Offset<void> table) {
    const std::vector<int> outputs = {static_cast<int>(names_.size())};
    names_.push_back(buffer.CreateString(format("t{}", outputs[0])));
    ops_.push_back(mnn::CreateOpDirect(buffer, &inputs, tag, table, nullptr, &outputs, type));
    return outputs[0];
  }

  std::vector<flatbuffers::Offset<mnn::Op>> ops_;
  std::vector<flatbuffers::Offset<flatbuffers::String>> names_;
};

class RecordingEvaluator : public HostEvaluator {
 public:
  std::vector<Tensor> evaluate(const Graph& graph, std::span<const Tensor> inputs) override {
    fingerprints.push_back(fingerprint(graph));
    for (const Node& node : graph.nodes) layers.push_back(node.name);
    return HostEvaluator::evaluate(graph, inputs);
  }

  std::vector<Digest> fingerprints;
  std::vector<std::string> layers;
};

/// Gives the squares of the negated inputs that are positive. The negation is needed on both sides of the host step.
ModelPtr positive_squares() {
  Writer file;
  const int negated = file.unary(mnn::UnaryKind::Negate, file.input({4}));
  const int places = file.add(OpType::Where, {negated}, mnn::CreateAttributes(file.buffer));
  file.unary(mnn::UnaryKind::Square, file.add(OpType::GatherND, {negated, places}));
  return file.finish();
}

std::vector<float> run(const ModelPtr& model, Evaluator& evaluator, const std::vector<float>& values) {
  const Tensor output = model->run(evaluator, std::vector{Tensor::of_floats({std::ssize(values)}, values)}).outputs[0];
  return {output.floats().begin(), output.floats().end()};
}

TEST(Model, HostStepsComputeNothingTwice) {
  RecordingEvaluator evaluator;
  EXPECT_EQ(run(positive_squares(), evaluator, {1, -2, 3, -4}), (std::vector<float>{4, 16}));
  EXPECT_EQ(evaluator.fingerprints.size(), 2);
  EXPECT_EQ(std::ranges::count(evaluator.layers, "t1"), 1);
  EXPECT_EQ(std::ranges::count(evaluator.layers, "t4"), 1);
}

TEST(Model, SegmentsAreTheSameGraphsForOtherValues) {
  const ModelPtr model = positive_squares();
  RecordingEvaluator first, second;
  run(model, first, {1, -2, 3, -4});
  EXPECT_EQ(run(model, second, {-5, 6, -7, 8}), (std::vector<float>{25, 49}));
  EXPECT_EQ(first.fingerprints, second.fingerprints);
}

TEST(Model, TraceNamesTheLayerThatNeedsValues) {
  GraphBuilder builder;
  try {
    positive_squares()->trace(builder, std::vector{builder.input({DType::Float32, {4}})});
    FAIL();
  } catch (const NeedsRunTimeValues& need) {
    EXPECT_EQ(need.layer, "t2");
  }
}

TEST(Model, IntegerInputGivesAShapeWithoutAnExtraSegment) {
  Writer file;
  const int x = file.input({6});
  file.unary(mnn::UnaryKind::Abs, file.add(OpType::Reshape, {x, file.input({2}, mnn::ElementType::Int32)}));
  RecordingEvaluator evaluator;
  const auto result = file.finish()->run(
      evaluator, std::vector{Tensor({DType::Float32, {6}}), Tensor::of_ints({2}, std::vector{3, -1})});
  EXPECT_EQ(result.outputs[0].shape(), (Shape{3, 2}));
  EXPECT_EQ(result.trace.host_steps, std::vector<std::string>{"t2"});
  EXPECT_EQ(evaluator.fingerprints.size(), 1);
}

TEST(Model, TracesOnAllThreadsBorrowOneCopyOfTheWeights) {
  Writer file;
  const std::vector<float> weights(64, 0.5F);
  mnn::ConvolutionGeometryBuilder geometry(file.buffer);
  geometry.add_output_channels(8);
  const auto parameters = mnn::CreateConvolutionDirect(file.buffer, geometry.Finish(), &weights);
  file.add(OpType::Convolution, {file.input({1, 8, -1, -1})}, parameters);
  const ModelPtr model = file.finish();

  std::vector<ConstantPtr> used(4);
  {
    std::vector<std::jthread> threads(used.size());
    for (Index index = 0; index < std::ssize(used); ++index) {
      threads[index] = std::jthread([&, index] {
        GraphBuilder builder;
        model->trace(builder, std::vector{builder.input({DType::Float32, {1, 8, 2 + index, 3}})});
        used[index] = builder.graph().constant(builder.graph().nodes.back().inputs[1]);
      });
    }
  }
  EXPECT_TRUE(std::holds_alternative<BorrowedFloats>(used[0]->encoding()));
  EXPECT_EQ(std::ranges::count(used, used[0]), 4);
}

TEST(Model, OpCountIsLimited) {
  const auto chain = [](Index ops) {
    Writer file;
    for (int last = file.input({2}); last + 1 < ops;) last = file.unary(mnn::UnaryKind::Negate, last);
    return file.finish();
  };
  HostEvaluator host;
  EXPECT_EQ(run(chain(kMaxOps), host, {1, 2}), (std::vector<float>{-1, -2}));
  EXPECT_THROW(chain(kMaxOps + 1), Error);
}

}  // namespace
}  // namespace runner
