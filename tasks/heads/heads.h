#pragma once

#include <algorithm>
#include <cmath>

#include "tasks/heads/interpret.h"

// Each head is a function from an inference to plain values. One that needs little of a large output also has a tail:
// see `Interpreter::add_tail`.
namespace runner {

/// What the heads are told.
struct HeadContext {
  const AnswerSettings& settings;
  const HeadSettings& head;
};

/// Smaller outputs cross the bus sooner than a tail's dispatches would run.
inline constexpr Index kLeastNumbersForTail = Index{1} << 14;

/// The best classes, from the results of `add_class_tail`.
std::vector<Prediction> read_class_tail(const Inference& inference, const AnswerSettings& settings);
/// Keeps the best scores, and the sums that make probabilities of them.
std::vector<ValueId> add_class_tail(GraphBuilder& builder, std::span<const ValueId> outputs, const Signature& signature,
                                    const AnswerSettings& settings);
/// Whether a row of floats is more like a waveform or an embedding than like class scores.
bool looks_like_signal(const Tensor& values, const Signature& signature);

/// Best first. Fails with `Fault::Usage` if the outputs can't be read as boxes for certain.
std::vector<Detection> detect(const Inference& inference, const HeadContext& context);
/// See shortlist.h.
std::vector<ValueId> add_detection_tail(GraphBuilder& builder, std::span<const ValueId> outputs,
                                        const Signature& signature, const HeadContext& context);
/// False if more candidates pass the threshold than the tail has kept.
bool holds_all_detections(std::span<const Tensor> reduced, double confidence);

/// Which output holds mask prototypes, if the outputs are those and a table of candidates.
std::optional<std::size_t> find_prototypes(const Signature& signature);
Mask segment_instances(const Inference& inference, std::span<const Detection> detections);
/// From scores for each class, from one foreground score, or from class numbers.
Mask segment(const Inference& inference);
/// Keeps each pixel's three best classes, and how far the others lie behind the first.
std::vector<ValueId> add_mask_tail(GraphBuilder& builder, std::span<const ValueId> outputs, const Signature& signature);

/// From 0 for the background to 1.
ValueMap read_matte(const Inference& inference, const HeadContext& context);
ValueMap read_depth(const Inference& inference);

/// Whether the first output has scores for letters at each step, and is not a map of where text is.
bool gives_letters(const Signature& signature);
/// Greedy CTC decoding, with the labels as the alphabet.
TextLine transcribe(const Inference& inference, const HeadContext& context);
std::vector<ValueId> add_transcription_tail(GraphBuilder& builder, std::span<const ValueId> outputs,
                                            const Signature& signature);
/// Boxes around the regions of a map of where text is, in reading order.
std::vector<TextLine> find_text(const Inference& inference, const HeadContext& context);
/// Cuts each box out, and reads it. Those that read as no text are left out.
std::vector<TextLine> read_lines(const Picture& picture, std::span<const TextLine> boxes, const LineReader& read);

/// The first output as a picture, without a letterbox's bars, and with the input's transparency.
Picture output_picture(const Inference& inference);
/// Gives that picture's bytes, four to a number.
std::vector<ValueId> add_picture_tail(GraphBuilder& builder, std::span<const ValueId> outputs,
                                      const Signature& signature, const PictureConversion& conversion);
/// Fails with `Fault::Usage` unless the first output has a picture's proportions and range. For a task nobody named.
void require_picture(const Inference& inference);

/// Stretches a part of an upright picture's transparency, if it has any, over another picture.
void copy_transparency(const Picture& source, const Box& part, Picture& target);

/// The nearest grey level. NaN is black.
inline std::uint8_t to_level(float value) {
  return value > 0 ? static_cast<std::uint8_t>(std::lround(std::min(value, 255.0F))) : 0;
}
inline float sigmoid(float logit) {
  return 1 / (1 + std::exp(-logit));
}
/// It allows for a value that was stored in 16 or 8 bits.
inline constexpr float kProbabilitySlack = 0.01F;
inline bool is_probability(float value) {
  return !(value < -kProbabilitySlack || value > 1 + kProbabilitySlack);
}

/// From the input's coordinates to the upright picture's.
Point in_picture(Point point, const Framing& framing);
/// The same, but no further than its edge.
Point inside_picture(Point point, const Framing& framing);

/// Fails with `Fault::Usage` if there are labels, but not one for each class.
void require_label_count(Index labels, Index classes);
/// The input's framing. Fails with `Fault::Usage` if no input has a picture's shape.
const Framing& framing_for(std::string_view task, const Inference& inference);
/// As "'boxes' (1x100x4), 'scores' (1x100x2)".
std::string describe_outputs(const Signature& signature);
/// Fails with `Fault::Usage`, listing the outputs.
[[noreturn]] void fail_to_interpret(const Signature& signature, std::string_view expected);

}  // namespace runner
