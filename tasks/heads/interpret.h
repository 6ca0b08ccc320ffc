#pragma once

#include "tasks/heads/answer.h"
#include "tasks/heads/head_settings.h"

namespace runner {

inline constexpr Index kDefaultTop = 5;

/// Reads a picture of one line of text. Several threads may call it.
using LineReader = std::function<TextLine(Picture)>;

struct AnswerSettings {
  std::string task;  ///< One of `kTasks`, or empty if it is unknown.
  std::vector<std::string> labels;
  std::optional<Index> top;  ///< How many classes to give.
  double confidence = 0.25;  ///< The lowest score of a box that is kept.
  double overlap = 0.45;     ///< Boxes of a class that overlap more are suppressed.
  HeadNotes head;
  /// The answer will be shown as a picture. Outputs that give nothing to draw must then be a picture themselves.
  bool wants_picture = false;
  std::optional<Index> tile;  ///< The longest side of a tile, in place of the one that suits the device. 0 is no tiles.
  LineReader read_line;       ///< For the lines that the model finds.
  bool allow_nonfinite = false;
  // Both hear the same again for every item.
  Listener warn;
  Listener explain;  ///< Told how the outputs were read.
};

/// Chooses a head by the task, and applies it. Several threads may use it.
class Interpreter {
 public:
  /// Fails with `Fault::Usage` if a setting is out of range.
  explicit Interpreter(AnswerSettings settings);

  /// Adds to a graph what the device can do of the head's work, so that less has to cross the bus. `outputs` hold
  /// items one after another, and each result has a first axis of items. There may be none. `interpret` gives the same
  /// answer from an item's results, as `Inference::reduced`, as from its outputs, but for where a mask's border
  /// lies within a cell.
  std::vector<ValueId> add_tail(GraphBuilder& builder, std::span<const ValueId> outputs, const Signature& signature,
                                const PictureConversion* conversion) const;
  /// Whether an item's results hold all that its answer needs. If not, `interpret` needs its outputs in their place.
  bool suffices(std::span<const Tensor> reduced) const;
  Answer interpret(const Inference& inference) const;

  const AnswerSettings& settings() const { return settings_; }

 private:
  AnswerSettings settings_;
  HeadSettings head_;
};

/// The first output that is one row of two or more floats, or null.
const Tensor* find_class_vector(const Inference& inference);
/// Best first. Scores go through softmax, unless they already are probabilities.
std::vector<Prediction> classify(const Tensor& scores, Index count);

/// Undoes the normalisation and the channel order of an input whose height and width are `size`.
Picture to_picture(const Tensor& tensor, Pair size, const PictureConversion& conversion);

}  // namespace runner
