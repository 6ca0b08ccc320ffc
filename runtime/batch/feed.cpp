#include "runtime/batch/feed.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "core/base/arithmetic.h"
#include "core/builder/builder.h"

namespace runner {

Shape PictureConversion::shape(Pair size) const {
  const auto [height, width] = size;
  return channels_last ? Shape{1, height, width, channels()} : Shape{1, channels(), height, width};
}

ValueId add_preprocessing(GraphBuilder& builder, const PictureFeed& like, Index count, Index capacity) {
  builder.set_layer("preprocessing");
  const PictureConversion& conversion = *like.conversion;
  const auto [height, width] = like.input_size;
  const Index channels = conversion.channels();
  const ValueId pixels = builder.input({DType::Int32, {capacity / 4}});
  const ValueId frames = builder.input({DType::Int32, {count, sizeof(PictureFrame) / 4}});
  const Index sampled_channels = conversion.resample.color == Resample::Color::Gray ? 1 : 3;
  ValueId x =
      builder.add(conversion.resample, {pixels, frames}, {DType::Float32, {count, sampled_channels, height, width}});
  x = builder.broadcast(x, {count, channels, height, width});

  const auto apply = [&](ScalarOp op, const std::vector<float>& values, float identity) {
    if (std::ranges::count(values, identity) == channels) return;
    x = builder.apply(op, {x, builder.constant(Tensor::of_floats({channels, 1, 1}, values))});
  };
  apply(ScalarOp::Subtract, conversion.mean, 0);
  apply(ScalarOp::Multiply, conversion.scale, 1);
  if (is_integer(conversion.dtype)) x = builder.cast(builder.apply(ScalarOp::Round, {x}), conversion.dtype);
  return conversion.channels_last ? builder.permute(x, {0, 2, 3, 1}) : x;
}

Index picture_capacity(Index bytes) {
  constexpr Index kSmallestStep = Index{1} << 20;
  return round_up(bytes, std::max(kSmallestStep, static_cast<Index>(std::bit_floor<std::uint64_t>(bytes) / 4)));
}

std::vector<Tensor> to_tensors(std::span<const Feed> feeds, Evaluator& evaluator) {
  std::vector<Tensor> tensors;
  for (const Feed& feed : feeds) {
    if (!feed.picture) {
      tensors.push_back(feed.tensor);
      continue;
    }
    const std::vector<std::uint8_t>& pixels = *feed.picture->pixels;
    GraphBuilder builder;
    const std::array outputs{add_preprocessing(builder, *feed.picture, 1, picture_capacity(std::ssize(pixels)))};
    const Graph graph = builder.finish(outputs);
    const std::array inputs{Tensor(graph.type(graph.inputs[0])), Tensor(graph.type(graph.inputs[1]))};
    std::memcpy(inputs[0].bytes().data(), pixels.data(), pixels.size());
    std::memcpy(inputs[1].bytes().data(), &feed.picture->frame, sizeof(PictureFrame));
    tensors.push_back(evaluator.evaluate(graph, inputs).front());
  }
  return tensors;
}

}  // namespace runner
