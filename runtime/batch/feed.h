#pragma once

#include <optional>

#include "core/graph/graph.h"

namespace runner {

class GraphBuilder;

/// How the device turns 8-bit pixels into a model's input.
struct PictureConversion {
  Resample resample;
  std::vector<float> mean, scale;  ///< (grey level - mean) * scale, for each of the model's channels.
  bool channels_last = false;
  DType dtype = DType::Float32;

  Index channels() const { return std::ssize(mean); }
  /// Of the model's input, for one picture of this height and width.
  Shape shape(Pair size) const;
};

/// A picture that the device will make an input of.
struct PictureFeed {
  std::shared_ptr<const std::vector<std::uint8_t>> pixels;
  PictureFrame frame;
  Pair input_size{1, 1};  ///< Height and width.
  const PictureConversion* conversion = nullptr;
};

/// The value of one model input: a tensor, or a picture.
struct Feed {
  explicit Feed(const Tensor& values) : type(values.type()), tensor(values) {}
  explicit Feed(const PictureFeed& source)
      : type{source.conversion->dtype, source.conversion->shape(source.input_size)}, picture(source) {}

  TensorType type;  ///< As the model sees it.
  Tensor tensor;
  std::optional<PictureFeed> picture;
};

/// Adds two inputs to a graph, `capacity` bytes of pixels and `count` frames, and returns the normalised pictures.
ValueId add_preprocessing(GraphBuilder& builder, const PictureFeed& like, Index count, Index capacity);
/// A capacity of at least `bytes`, from few enough steps that pictures of like size share a plan.
Index picture_capacity(Index bytes);

/// Converts the pictures among the feeds.
std::vector<Tensor> to_tensors(std::span<const Feed> feeds, Evaluator& evaluator);

}  // namespace runner
