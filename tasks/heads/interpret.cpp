#include "tasks/heads/interpret.h"

#include "core/base/error.h"
#include "tasks/heads/heads.h"
#include "tasks/tiles.h"

namespace runner {
namespace {

std::optional<std::vector<Prediction>> best_classes(const Inference& inference, const AnswerSettings& settings) {
  if (!inference.reduced.empty()) return read_class_tail(inference, settings);
  const Tensor* scores = find_class_vector(inference);
  if (scores == nullptr && !settings.task.empty()) fail_to_interpret(inference.signature, "one row of class scores");
  if (scores == nullptr) return std::nullopt;
  const bool asked = !settings.task.empty() || settings.top || !settings.labels.empty();
  // Unasked, only a model's sole output counts as a class vector.
  if (!asked && (inference.outputs.size() > 1 || looks_like_signal(*scores, inference.signature))) return std::nullopt;
  require_label_count(std::ssize(settings.labels), scores->size());
  return classify(*scores, settings.top.value_or(kDefaultTop));
}

std::vector<TextLine> lines_of_text(const Inference& inference, const HeadContext& context) {
  const LineReader& read = context.settings.read_line;
  if (gives_letters(inference.signature)) {
    if (read) fail(Fault::Usage, "the first model must find the text, and this one reads it");
    return {transcribe(inference, context)};
  }
  if (!read) return find_text(inference, context);
  if (!inference.picture) fail(Fault::Usage, "there is no picture to read the lines from, since the input is a tensor");
  return read_lines(*inference.picture, find_text(inference, context), read);
}

void check_answer_settings(const AnswerSettings& settings) {
  const auto is_share = [](double value) { return value >= 0 && value <= 1; };
  if (!settings.task.empty()) check_task(settings.task, Fault::Usage);
  if (settings.top.value_or(1) < 1) fail(Fault::Usage, "the number of top classes is at least 1");
  if (!is_share(settings.confidence) || !is_share(settings.overlap))
    fail(Fault::Usage, "a confidence or an overlap lies between 0 and 1");
  if (settings.tile.value_or(0) != 0 && settings.tile < kSmallestTile)
    fail(Fault::Usage, "a tile's side is at least {}, or 0 for no tiles", kSmallestTile);
  if (settings.read_line && settings.task != "text")
    fail(Fault::Usage, "a recogniser is for the task 'text', not '{}'", settings.task);
}

}  // namespace

Interpreter::Interpreter(AnswerSettings settings)
    : settings_(std::move(settings)),
      head_(naming_errors("the head", [&] { return parse_head(settings_.head, Fault::Usage); })) {
  check_answer_settings(settings_);
}

std::vector<ValueId> Interpreter::add_tail(GraphBuilder& builder, std::span<const ValueId> outputs,
                                           const Signature& signature, const PictureConversion* conversion) const {
  const HeadContext context{settings_, head_};
  if (settings_.task == "classify") return add_class_tail(builder, outputs, signature, settings_);
  if (settings_.task == "segment" && !find_prototypes(signature)) return add_mask_tail(builder, outputs, signature);
  if (settings_.task == "image" && settings_.wants_picture && conversion != nullptr)
    return add_picture_tail(builder, outputs, signature, *conversion);
  if (settings_.task == "detect") return add_detection_tail(builder, outputs, signature, context);
  if (settings_.task == "text" && gives_letters(signature)) return add_transcription_tail(builder, outputs, signature);
  return {};
}

bool Interpreter::suffices(std::span<const Tensor> reduced) const {
  return settings_.task != "detect" || holds_all_detections(reduced, settings_.confidence);
}

Answer Interpreter::interpret(const Inference& inference) const {
  if (inference.stitched) return {.picture = inference.stitched};
  const HeadContext context{settings_, head_};
  const std::string& task = settings_.task;
  Answer answer;
  if (task == "classify" || task.empty()) {
    answer.top = best_classes(inference, settings_);
  } else if (task == "detect" || (task == "segment" && find_prototypes(inference.signature))) {
    answer.detections = detect(inference, context);
    if (task == "segment") answer.mask = segment_instances(inference, *answer.detections);
  } else if (task == "segment") {
    answer.mask = segment(inference);
  } else if (task == "matte") {
    answer.matte = read_matte(inference, context);
  } else if (task == "depth") {
    answer.depth = read_depth(inference);
  } else if (task == "text") {
    answer.lines = lines_of_text(inference, context);
  }
  const bool is_unnamed = (task.empty() && !answer.top) || task == "raw";
  if (settings_.wants_picture && is_unnamed) require_picture(inference);
  if (settings_.wants_picture && (is_unnamed || task == "image"))
    answer.picture = std::make_shared<const Picture>(output_picture(inference));
  return answer;
}

}  // namespace runner
