#pragma once

#include "tasks/files/npy.h"
#include "tasks/heads/geometry.h"
#include "tasks/input/framing.h"

// What a model gives for an item, and what that means, as plain values.
namespace runner {

struct OutputType {
  std::string name;
  TensorType type;
  AxisOrder order = AxisOrder::Nchw;
  ElementType declared = element_type_of(type.dtype);
};

/// What is known of one item before it runs.
struct Signature {
  std::vector<TensorType> inputs;
  std::vector<OutputType> outputs;

  /// The height and width of the first input that has a picture's shape.
  std::optional<Pair> input_size() const;
};

/// One run of a model, for one item.
struct Inference {
  Signature signature;
  std::vector<NamedTensor> outputs;               ///< Empty if they stayed on the device, or the item ran in tiles.
  std::vector<Tensor> reduced;                    ///< What the head's tail made of them, if it ran.
  std::optional<Framing> framing;                 ///< Of the first input that has a picture's shape.
  std::shared_ptr<const Picture> picture;         ///< That input, if it is a picture and something will need it.
  std::optional<SoundExtent> sound;               ///< Of the first input that is a sound.
  const PictureConversion* conversion = nullptr;  ///< What a picture that the model makes must undo.
  std::shared_ptr<const Picture> stitched;        ///< The result of an item that ran in tiles.
};

struct Prediction {
  Index index = 0;
  float score = 0;
};

struct Keypoint {
  Point place;
  std::optional<float> score;
};

/// Coordinates are in the upright picture's pixels, here and below.
struct Detection {
  Index index = 0;
  float score = 0;
  Box box{};
  std::optional<float> angle;  ///< The box is turned clockwise about its centre, by this many radians.
  std::vector<Keypoint> keypoints;
  std::vector<float> mask_coefficients;
};

/// A class for each pixel of the upright picture.
struct Mask {
  static constexpr std::int32_t kNone = -1;
  int width = 0, height = 0;
  std::vector<std::int32_t> classes;
  bool zero_is_background = true;
};

/// A number for each pixel of the upright picture. It is NaN where a crop hid the pixel from the model.
struct ValueMap {
  int width = 0, height = 0;
  std::vector<float> values;
};

struct TextLine {
  Quad corners;                     ///< From the top left.
  float score = 0;                  ///< Of the text if it was read, and otherwise of the box.
  std::optional<std::string> text;  ///< None from a detector alone.
};

struct Answer {
  std::optional<std::vector<Prediction>> top;
  std::optional<std::vector<Detection>> detections;
  std::optional<Mask> mask;
  std::optional<ValueMap> matte, depth;
  std::optional<std::vector<TextLine>> lines;  ///< In reading order.
  std::shared_ptr<const Picture> picture;      ///< The one that the model made, if a picture is wanted.
};

/// As the signature of stored outputs, whose inputs are gone.
Signature signature_of(std::span<const NamedTensor> outputs);

/// Each class in a mask, with its share of the picture, largest first.
std::vector<Prediction> shares_of(const Mask& mask);

struct ValueSummary {
  float least = 0, most = 0, mean = 0;
};
ValueSummary summary_of(const ValueMap& map);

}  // namespace runner
