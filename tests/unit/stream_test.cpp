#include "tasks/stream.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <future>

#include "core/base/error.h"
#include "tests/unit/lambda_model.h"

namespace runner {
namespace {

/// A row of one value, whose result is its negation.
struct RowItem : StreamItem {
  RowItem(Batcher& its_batcher, Index width, float value) : batcher(its_batcher), row({DType::Float32, {1, width}}) {
    std::ranges::fill(row.floats(), value);
  }

  bool start(Batcher::Finished finished) override {
    require(row.size() > 0, "the row is empty");
    batcher.add(std::array{Feed(row)}, std::move(finished));
    return true;
  }
  void finish(Outcome given) override { outcome = std::move(given); }
  void fail(const Error& error) override { failure = error.what(); }

  Batcher& batcher;
  Tensor row;
  Outcome outcome;
  std::string failure;
};

class Streams : public testing::Test {
 protected:
  /// Item i holds the value i. All are pushed before any is taken.
  std::vector<std::unique_ptr<RowItem>> stream(const std::vector<Index>& widths, const BatchSettings& settings) {
    Batcher batcher(*model, {}, devices, settings);
    Stream<RowItem> rows(&batcher, {.workers = 3, .window = std::ssize(widths)});
    for (std::size_t i = 0; i < widths.size(); ++i)
      rows.push(std::make_unique<RowItem>(batcher, widths[i], static_cast<float>(i)));
    rows.close();
    std::vector<std::unique_ptr<RowItem>> all;
    while (auto items = rows.take(std::chrono::seconds(1))) std::ranges::move(*items, std::back_inserter(all));
    return all;
  }

  const ModelPtr model = std::make_shared<LambdaModel>(
      Shape{-1, -1},
      [](GraphBuilder& builder, HostValues&, ValueId x) { return builder.apply(ScalarOp::Negate, {x}); });
  const DevicePool devices{model, {}, {}, {.precision = Precision::Fp32}};
};

TEST_F(Streams, ItemsOfMixedSizesComeBackInOrderAndAFailureIsItsItemsAlone) {
  std::vector<Index> widths(50);
  for (std::size_t i = 0; i < widths.size(); ++i) widths[i] = i == 7 ? 0 : 4 + i * i % 3;
  const auto items = stream(widths, {.size = 4, .lanes_per_device = 2});
  ASSERT_EQ(items.size(), widths.size());
  for (std::size_t i = 0; i < items.size(); ++i) {
    EXPECT_EQ(items[i]->failure, i == 7 ? "the row is empty" : "");
    if (i == 7) continue;
    const Tensor& output = items[i]->outcome.outputs.at(0);
    EXPECT_EQ(output.shape(), Shape({1, widths[i]}));
    EXPECT_EQ(std::ranges::count(output.floats(), -static_cast<float>(i)), widths[i]);
  }
}

TEST_F(Streams, EqualSizesShareABatchAcrossOtherSizes) {
  // Each item is told the sum over its whole batch.
  const auto sum_of_batch = [](GraphBuilder& builder, std::span<const ValueId> outputs, const ItemTypes&) {
    return std::vector{builder.broadcast(builder.reduce(outputs[0], Reduce::Kind::Sum, {0, 1}), {2, 1})};
  };
  Batcher batcher(*model, {}, devices, {.size = 2, .tail = {sum_of_batch}});
  std::array<std::promise<float>, 4> sums;
  for (std::size_t i = 0; i < sums.size(); ++i) {
    RowItem(batcher, i % 2 == 0 ? 4 : 5, static_cast<float>(i)).start([&sums, i](const Outcome& outcome) {
      sums[i].set_value(outcome.reduced.at(0).floats()[0]);
    });
  }
  for (std::size_t i = 0; i < sums.size(); ++i) EXPECT_EQ(sums[i].get_future().get(), i % 2 == 0 ? -8 : -20);
}

TEST_F(Streams, AddingWaitsWhileBatchesThatLargePicturesCutShortPileUp) {
  constexpr int kPictures = 6, kRoom = 3;  // One runs, one is next, and one is in the group that is filling.
  const auto pixels = std::make_shared<const std::vector<std::uint8_t>>(kMostBatchPictureBytes / 2 + 1);
  const PictureConversion conversion{.mean = {0, 0, 0}, .scale = {1, 1, 1}};
  const Feed picture(PictureFeed{.pixels = pixels, .conversion = &conversion});
  std::promise<void> release;
  const std::shared_future<void> released = release.get_future().share();
  std::atomic<int> added = 0;

  Batcher batcher(*model, {}, devices, {.size = 2});
  const std::jthread adder([&] {
    for (; added < kPictures; ++added) batcher.add({&picture, 1}, [&](const Outcome&) { released.wait(); });
  });
  while (added < kRoom) std::this_thread::yield();
  std::this_thread::sleep_for(std::chrono::milliseconds(50));
  EXPECT_EQ(added, kRoom);
  release.set_value();
}

TEST_F(Streams, OutputsThatStayOnTheDeviceHaveTheirNonFiniteValuesCounted) {
  const auto first_value = [](GraphBuilder& builder, std::span<const ValueId> outputs, const ItemTypes&) {
    return std::vector{builder.slice(outputs[0], 1, 0, 1)};
  };
  Batcher batcher(*model, {}, devices, {.tail = {first_value, false}});
  const RowItem item(batcher, 70'000, 2);
  item.row.floats()[5] = NAN;
  item.row.floats()[69'999] = INFINITY;
  const Outcome outcome = batcher.run(std::array{Feed(item.row)});
  EXPECT_TRUE(outcome.outputs.empty());
  EXPECT_EQ(outcome.types.at(0), item.row.type());
  EXPECT_EQ(outcome.reduced.at(0).floats()[0], -2);
  EXPECT_EQ(outcome.nonfinite, std::vector<Index>{2});
}

}  // namespace
}  // namespace runner
