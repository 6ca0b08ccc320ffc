// A head gives the same answer from its tail's results as from the model's outputs.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "core/builder/builder.h"
#include "core/graph/seeded.h"
#include "core/reference/reference.h"
#include "tasks/heads/interpret.h"

namespace runner {
namespace {

struct BothWays {
  /// The outputs are the second item of a batch, whose first is all zeros.
  BothWays(const AnswerSettings& settings, Index side, const std::vector<Tensor>& outputs) {
    const auto extent = static_cast<int>(side);
    // The picture is larger than the input, so that its pixels lie between the cells.
    const PictureFrame frame{
        .width = 3 * extent / 2, .height = 3 * extent / 2, .resized_width = extent, .resized_height = extent};
    Inference inference{.signature = {{{DType::Float32, {1, 3, side, side}}}},
                        .framing = Framing{frame, {side, side}},
                        .conversion = &conversion};
    GraphBuilder builder;
    std::vector<ValueId> values;
    std::vector<Tensor> batch;
    for (const Tensor& output : outputs) {
      const std::string name = std::to_string(values.size());
      inference.signature.outputs.push_back({name, output.type()});
      inference.outputs.push_back({name, output});
      TensorType type = output.type();
      type.shape.front() *= 2;
      values.push_back(builder.input(type));
      std::ranges::copy(output.words(), batch.emplace_back(type).words().begin() + output.size());
    }
    const Interpreter interpreter(settings);
    plain = interpreter.interpret(inference);

    const Graph tail = builder.finish(interpreter.add_tail(builder, values, inference.signature, &conversion));
    for (const Tensor& result : HostEvaluator().evaluate(tail, batch)) {
      Shape shape = result.shape();
      shape.front() = 1;
      inference.reduced.push_back(result.part(result.size() / 2, shape));
      numbers += result.size() / 2;
    }
    inference.outputs.clear();
    if (numbers > 0 && interpreter.suffices(inference.reduced)) tailed = interpreter.interpret(inference);
  }

  const PictureConversion conversion{{.color = Resample::Color::Bgr}, {100, 120, 140}, {0.01F, 0.02F, 0.005F}};
  Answer plain;
  std::optional<Answer> tailed;
  Index numbers = 0;  ///< In the tail's results.
};

/// Element i is `value(i, a seeded number from -1 to 1)`.
Tensor tensor_of(const Shape& shape, const std::function<float(Index, float)>& value) {
  const Tensor tensor = seeded_tensor({DType::Float32, shape}, 1);
  const float largest = std::max(-std::ranges::min(tensor.floats()), std::ranges::max(tensor.floats()));
  for (Index i = 0; i < tensor.size(); ++i) tensor.floats()[i] = value(i, tensor.floats()[i] / largest);
  return tensor;
}

void expect_the_same_detections(const BothWays& both) {
  ASSERT_TRUE(both.tailed);
  const std::vector<Detection>&expected = *both.plain.detections, &found = *both.tailed->detections;
  ASSERT_GT(expected.size(), 3);
  ASSERT_EQ(found.size(), expected.size());
  for (std::size_t i = 0; i < found.size(); ++i) {
    EXPECT_EQ(found[i].index, expected[i].index);
    EXPECT_EQ(found[i].score, expected[i].score);
    for (const int edge : {0, 1, 2, 3}) EXPECT_NEAR(found[i].box[edge], expected[i].box[edge], 1e-3);
  }
}

constexpr Index kYoloSide = 320, kYoloCells = 40 * 40 + 20 * 20 + 10 * 10;

/// A few scores are high, and the others lie between 0.1 and 0.2.
Tensor yolo_table(float box_unit) {
  return tensor_of({1, 4 + 20, kYoloCells}, [=](Index i, float noise) {
    if (i < 4 * kYoloCells) return (i < 2 * kYoloCells ? 0.5F + noise / 3 : 0.1F + noise / 20) * box_unit;
    return i % 997 == 0 ? 0.7F + noise / 4 : 0.15F + noise / 20;
  });
}

TEST(Tails, OnlyTheCandidatesNearTheThresholdLeaveTheDevice) {
  for (const float unit : {1.0F, float{kYoloSide}}) {
    const BothWays both({.task = "detect"}, kYoloSide, {yolo_table(unit)});
    expect_the_same_detections(both);
    EXPECT_LT(both.numbers, 9000);
  }
}

TEST(Tails, ACandidateThatIsNotKeptStillTellsTheUnitsOfBoxes) {
  const Tensor table = yolo_table(1);
  table.floats()[5] = 300;
  const BothWays both({.task = "detect", .head = {{"suppress", "false"}}}, kYoloSide, {table});
  expect_the_same_detections(both);
  EXPECT_LT(both.plain.detections->front().box[2], 2);
}

TEST(Tails, MoreCandidatesThanAShortlistHoldsAreNeverCutOff) {
  EXPECT_FALSE(BothWays({.task = "detect", .confidence = 0.1}, kYoloSide, {yolo_table(kYoloSide)}).tailed);
  expect_the_same_detections({{.task = "detect", .confidence = 0.01}, kYoloSide, {yolo_table(kYoloSide)}});
}

TEST(Tails, GridsOfLogitsWithAnchorsOrBins) {
  const auto logits = [](Index i, float noise) { return i % 1009 == 0 ? 3 + noise : noise - 3; };
  std::vector<Tensor> anchored, binned;
  for (const Index side : {40, 20, 10}) {
    anchored.push_back(tensor_of({1, 3, side, side, 5 + 2},
                                 [](Index i, float noise) { return i / 7 % 211 == 0 ? 2 + noise : noise - 3; }));
    binned.push_back(tensor_of({1, side * side, 3}, logits));
    binned.push_back(tensor_of({1, side * side, 4 * 8}, [](Index, float noise) { return 3 * noise; }));
  }
  expect_the_same_detections({{.task = "detect"}, kYoloSide, anchored});
  expect_the_same_detections({{.task = "detect"}, kYoloSide, binned});
}

TEST(Tails, TheBestOfManyClasses) {
  constexpr Index kClasses = 21843;
  const Tensor logits = tensor_of({1, kClasses}, [](Index, float noise) { return 9 * noise; });
  const Tensor shares = tensor_of({1, kClasses}, [](Index, float noise) { return (1 + noise) / kClasses; });
  for (const Tensor& scores : {logits, shares}) {
    const BothWays both({.task = "classify", .top = 7}, 8, {scores});
    ASSERT_TRUE(both.tailed);
    ASSERT_EQ(both.tailed->top->size(), 7);
    for (std::size_t i = 0; i < 7; ++i) {
      EXPECT_EQ(both.tailed->top->at(i).index, both.plain.top->at(i).index);
      EXPECT_NEAR(both.tailed->top->at(i).score / both.plain.top->at(i).score, 1, 1e-5);
    }
  }
}

TEST(Tails, AMaskHasTheSameBorders) {
  constexpr Index kSide = 48, kClasses = 9;
  const Tensor scores = tensor_of({1, kClasses, kSide, kSide}, [](Index i, float) {
    const Index plane = i / (kSide * kSide), y = i / kSide % kSide, x = i % kSide;
    return static_cast<float>(-std::hypot(y - 5.3 * plane, x - std::fmod(19.7 * plane, kSide)));
  });
  const BothWays both({.task = "segment"}, kSide, {scores});
  ASSERT_TRUE(both.tailed);
  EXPECT_EQ(shares_of(*both.plain.mask).size(), kClasses);
  EXPECT_TRUE(both.tailed->mask->classes == both.plain.mask->classes);
  EXPECT_EQ(both.numbers, 3 * kSide * kSide);
}

TEST(Tails, APictureComesAsBytes) {
  constexpr Index kSide = 75;  // Its bytes don't fill whole words.
  const Tensor values = tensor_of({1, 3, kSide, kSide}, [](Index, float noise) { return 4 * noise; });
  for (const Tensor& output : {values, values.reshaped({1, kSide, kSide, 3})}) {
    const BothWays both({.task = "image", .wants_picture = true}, kSide, {output});
    ASSERT_TRUE(both.tailed);
    EXPECT_TRUE(both.tailed->picture->pixels == both.plain.picture->pixels);
    EXPECT_EQ(both.numbers, values.size() / 4 + 1);
  }
}

}  // namespace
}  // namespace runner
