#pragma once

#include "tasks/files/npy.h"
#include "tasks/input/framing.h"

// What a model's outputs mean. Each task is a function from them to plain values.
namespace runner {

/// One run of a model, for one item.
struct Inference {
  std::vector<NamedTensor> outputs;
  std::vector<AxisOrder> orders;
  std::optional<Framing> framing;          ///< Of the first input that has a picture's shape.
  std::shared_ptr<const Picture> picture;  ///< Kept only if it will be drawn on.
  std::optional<SoundExtent> sound;        ///< Of the first input that is a sound.
};

struct Prediction {
  Index index = 0;
  float score = 0;
};

struct Detection {
  Index index = 0;
  float score = 0;
  std::array<float, 4> box{};  ///< Left, top, right and bottom, in the upright picture's pixels.
  std::vector<float> mask_coefficients;
};

/// A class for each pixel of the upright picture.
struct Mask {
  static constexpr std::int32_t kNone = -1;
  int width = 0, height = 0;
  std::vector<std::int32_t> classes;
  bool zero_is_background = true;
};

struct Answer {
  std::optional<std::vector<Prediction>> top;
  std::optional<std::vector<Detection>> detections;
  std::optional<Mask> mask;
};

/// The first output that is one row of two or more floats, or null.
const Tensor* find_class_vector(const Inference& inference);
/// Best first. Scores go through softmax, unless they already are probabilities.
std::vector<Prediction> classify(const Tensor& scores, Index count);

struct DetectionSettings {
  float confidence = 0;
  float overlap = 0;
  Index class_count = 0;  ///< 0 if there are no labels to tell.
  Listener warn;
};
/// Best first. Fails with `Fault::Usage` if the outputs are not those of a head that we know.
std::vector<Detection> detect(const Inference& inference, const DetectionSettings& settings);

/// Whether the outputs are a YOLO head and its mask prototypes.
bool has_instance_masks(const Inference& inference);
Mask segment_instances(const Inference& inference, std::span<const Detection> detections);
/// From scores for each class, from one foreground score, or from class numbers.
Mask segment(const Inference& inference);

/// Undoes the normalisation and the channel order of an input whose height and width are `size`.
Picture to_picture(const Tensor& tensor, Pair size, const PictureConversion& conversion);
/// The first output as a picture, without a letterbox's bars, and with the input's transparency.
Picture output_picture(const Inference& inference, const PictureConversion& conversion);

/// Fails with `Fault::Usage` if there are labels, but not one for each class.
void require_label_count(Index labels, Index classes);
/// The input's framing. Fails with `Fault::Usage` if no input has a picture's shape.
const Framing& framing_for(std::string_view task, const Inference& inference);
/// Fails with `Fault::Usage`, listing the outputs.
[[noreturn]] void fail_to_interpret(const Inference& inference, std::string_view expected);

}  // namespace runner
