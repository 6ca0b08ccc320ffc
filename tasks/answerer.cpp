#include "tasks/answerer.h"

#include <algorithm>
#include <cmath>

#include "core/base/error.h"
#include "core/base/text.h"
#include "tasks/heads/heads.h"

namespace runner {

AnswerSettings with_notes(AnswerSettings settings, std::span<const ModelNotes> notes) {
  settings.task = task_of(notes);
  settings.labels = labels_of(notes);
  settings.head = head_of(notes);
  return settings;
}

Answerer::Answerer(const Model& model, const std::vector<std::string>& wanted, AnswerSettings settings,
                   std::optional<Index> max_memory)
    : model_(model),
      gives_outputs_(wanted.empty()),
      names_(gives_outputs_ ? model.summary().outputs : wanted),
      interpreter_(std::move(settings)),
      max_memory_(max_memory) {}

std::vector<OutputType> Answerer::output_types(std::span<const TensorType> types,
                                               std::span<const AxisOrder> orders) const {
  std::vector<OutputType> outputs;
  outputs.reserve(types.size());
  for (std::size_t i = 0; i < types.size(); ++i)
    outputs.push_back({names_.at(i), types[i], orders[i], model_.summary().element_type(names_[i], types[i].dtype)});
  return outputs;
}

Tail Answerer::tail(bool keeps_outputs) const {
  const auto add = [this](GraphBuilder& builder, std::span<const ValueId> outputs, const ItemTypes& types) {
    return interpreter_.add_tail(builder, outputs, {types.inputs, output_types(types.outputs, types.orders)},
                                 types.conversion);
  };
  return {add, keeps_outputs, [this](std::span<const Tensor> reduced) { return interpreter_.suffices(reduced); }};
}

Inference Answerer::inference_of(const Sample& sample) const {
  Inference inference{.framing = sample.framing, .sound = sample.sound, .conversion = sample.preprocessing};
  for (const Feed& feed : sample.feeds) inference.signature.inputs.push_back(feed.type);
  if (settings().wants_picture || settings().read_line) inference.picture = sample.picture;
  return inference;
}

std::optional<TileGrid> Answerer::tiles_for(const Sample& sample, const DevicePool& devices) const {
  const std::string& task = settings().task;
  const bool may_give_picture = settings().wants_picture && gives_outputs_ && (task == "image" || task.empty());
  if (!may_give_picture || !sample.picture || sample.feeds.size() != 1 || settings().tile == 0) return std::nullopt;
  if (dynamic_cast<const StatefulModel*>(&model_) != nullptr) return std::nullopt;  // Its state is of a whole frame.
  const Preprocessing& preprocessing = *sample.preprocessing;
  const Pair size{sample.framing->height(), sample.framing->width()};
  if (!may_need_tiles(preprocessing, size, settings().tile)) return std::nullopt;

  std::call_once(studied_, [&] { mapping_ = find_mapping(model_, preprocessing); });
  // A map of other channels is more likely a mask than a picture, and a mask needs the whole scene.
  if (!mapping_ || (task.empty() && mapping_->channels != preprocessing.channels())) return std::nullopt;
  const DeviceInfo& device = devices.members().front()->device.info();
  return plan_tiles(*mapping_, size,
                    {.side = settings().tile,
                     .memory = std::min(device.memory_bytes, max_memory_.value_or(device.memory_bytes)),
                     .binding = device.capabilities.max_binding_bytes});
}

Inference Answerer::begin(const Sample& sample, Batcher& batcher, const DevicePool& devices) const {
  Inference inference = inference_of(sample);
  const std::optional<TileGrid> grid = tiles_for(sample, devices);
  if (!grid) return inference;
  if (!grid->is_exact && settings().warn) {
    settings().warn(
        "the picture runs in tiles that see less than the model can, so they are blended, and the result "
        "may differ from the whole picture's");
  }
  if (settings().tile && mapping_->fixed_size && settings().warn) {
    settings().warn("the model's size is fixed, so its tiles have that size and not the side that was asked for");
  }
  if (settings().explain) settings().explain(format("tiles: {}x{}", grid->size[1], grid->size[0]));

  const auto run_tile = [&](Picture tile) {
    const PictureFeed feed = feed_as_it_is(std::move(tile), *sample.preprocessing);
    const Sample part{{Feed(feed)}, Framing{feed.frame, feed.input_size}, nullptr, {}, sample.preprocessing};
    Inference result = inference_of(part);
    complete(result, batcher.run(part.feeds));
    inference.signature.outputs = {result.signature.outputs.front()};
    return *answer(result).picture;
  };
  inference.stitched = std::make_shared<const Picture>(run_in_tiles(*sample.picture, *grid, run_tile));
  // The output is reported as if the picture had run whole.
  const Picture& whole = *inference.stitched;
  inference.signature.outputs.front().type.shape = mapping_->output_shape({whole.height, whole.width});
  return inference;
}

void Answerer::complete(Inference& inference, Outcome outcome) const {
  if (outcome.failure) std::rethrow_exception(outcome.failure);
  inference.signature.outputs = output_types(outcome.types, outcome.orders);
  inference.reduced = std::move(outcome.reduced);
  for (std::size_t i = 0; i < outcome.outputs.size(); ++i)
    inference.outputs.push_back({names_[i], model_.summary().as_declared(names_[i], outcome.outputs[i])});

  for (std::size_t i = 0; i < outcome.types.size() && !settings().allow_nonfinite; ++i) {
    if (is_integer(outcome.types[i].dtype)) continue;
    const auto is_nonfinite = [](float value) { return !std::isfinite(value); };
    const Index count = inference.outputs.empty()
                            ? outcome.nonfinite[i]
                            : std::ranges::count_if(inference.outputs[i].tensor.floats(), is_nonfinite);
    if (count == 0) continue;
    fail(Fault::Mismatch, {"allow_nonfinite", " ({} accepts that)"},
         "output '{}' is non-finite: NaN or infinity in {} of its {}", names_[i], count,
         counted(element_count(outcome.types[i].shape), "value"));
  }
}

}  // namespace runner
