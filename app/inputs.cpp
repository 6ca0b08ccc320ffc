#include "app/inputs.h"

#include <algorithm>

#include "app/log.h"
#include "app/spelling.h"
#include "core/base/error.h"
#include "core/base/text.h"
#include "core/graph/seeded.h"
#include "tasks/files/tensor_file.h"

namespace runner {
namespace {

Shape parse_shape(const std::string& text) {
  std::string extents = lower_case(text);
  std::ranges::replace(extents, ',', 'x');
  Shape shape;
  for (const std::string_view part : split(extents, 'x')) shape.push_back(parse_integer(part).value_or(-1));
  if (std::ranges::min(shape) < 0 || shape.size() > kMaxRank) {
    fail(Fault::Usage, "--shape takes up to {} extents, as 1x3x224x224, not '{}'", kMaxRank, text);
  }
  element_count(shape);
  return shape;
}

/// Splits NAME=VALUE. A model's only input needs no name.
std::pair<std::string, std::string> parse_assignment(const Model& model, std::string_view flag,
                                                     const std::string& text) {
  const std::vector<ModelInput>& inputs = model.summary().inputs;
  for (const ModelInput& input : inputs) {
    if (text.starts_with(input.name + '=')) return {input.name, text.substr(input.name.size() + 1)};
  }
  if (inputs.size() != 1 || text.find('=') != std::string::npos) {
    fail(Fault::Usage, "{} {} names no input of the model, which has {}", flag, text, describe_inputs(inputs));
  }
  return {inputs.front().name, text};
}

void announce_preprocessing(const Preprocessing& preprocessing) {
  if (preprocessing.guessed) {
    log_warning("the preprocessing is a guess; set it with --preset, flags or a sidecar: {}", as_flags(preprocessing));
  } else {
    log_note("preprocessing, from {}: {}", preprocessing.origin, as_flags(preprocessing));
  }
}

SampleReader reader_for(const Model& model, const Options& options) {
  return {model, input_settings(model, options), gather_notes(model, options)};
}

}  // namespace

std::vector<ModelNotes> gather_notes(const Model& model, const Options& options) {
  const ResultFlags& flags = options.results;
  const bool reads_text = !flags.recogniser.empty();  // The labels are then that model's.
  ModelNotes given{.origin = "flags",
                   .task = reads_text && flags.task.empty() ? "text" : flags.task,
                   .image = options.image,
                   .label_file = reads_text ? "" : flags.labels,
                   .rates = {flags.sample_rate, flags.output_sample_rate}};
  for (const std::string& setting : flags.head) {
    for (const std::string_view word : split(setting, ' ')) {
      const auto parts = split(word, '=');
      if (parts.size() != 2) fail(Fault::Usage, "--head takes KEY=VALUE, not '{}'", word);
      given.head[std::string(parts[0])] = parts[1];
    }
  }
  return gather_notes(model, given, warn_once);
}

InputSettings input_settings(const Model& model, const Options& options) {
  InputSettings settings{.on_preprocessing = announce_preprocessing, .warn = warn_once, .explain = note_once};
  const auto* stateful = dynamic_cast<const StatefulModel*>(&model);
  const auto concerns_state = [&](const std::string& assignment) {
    const auto starts = [&](const StateLink& link) { return assignment.starts_with(link.input + '='); };
    return stateful != nullptr && std::ranges::any_of(stateful->links(), starts);
  };
  for (const std::string& assignment : options.tensors.shapes) {
    if (concerns_state(assignment)) continue;
    const auto [name, shape] = parse_assignment(model, "--shape", assignment);
    settings.shapes[name] = parse_shape(shape);
  }
  for (const std::string& assignment : options.tensors.files) {
    if (concerns_state(assignment)) continue;
    const auto [entry, is_new] = settings.shared.insert(parse_assignment(model, "-i", assignment));
    if (!is_new) fail(Fault::Usage, "-i gives input '{}' twice", entry->first);
  }
  return settings;
}

StateSettings state_settings(const Model& model, const Options& options) {
  StateSettings settings{.cache_length = options.state.cache_length};
  const std::vector<ModelInput>& inputs = model.summary().inputs;
  for (const std::string& text : options.state.links) {
    const auto input =
        std::ranges::find_if(inputs, [&](const ModelInput& each) { return text.ends_with('=' + each.name); });
    if (input == inputs.end()) {
      fail(Fault::Usage, "--state takes OUTPUT=INPUT, not '{}'; the inputs are {}", text, describe_inputs(inputs));
    }
    StateLink& link = settings.links.emplace_back(text.substr(0, text.size() - input->name.size() - 1), input->name);
    for (const std::string& assignment : options.tensors.shapes) {
      if (!assignment.starts_with(link.input + '=')) continue;
      link.first = Tensor({input->dtype, parse_shape(assignment.substr(link.input.size() + 1))});
    }
    for (const std::string& assignment : options.tensors.files) {
      if (!assignment.starts_with(link.input + '=')) continue;
      const std::vector<NamedTensor> arrays = read_arrays(assignment.substr(link.input.size() + 1));
      require(arrays.size() == 1, "-i {} must give one array, as it is a first state", assignment);
      link.first = converted(arrays.front().tensor, input->dtype);
    }
  }
  if ((options.dataset.resume || !options.dataset.shard.empty()) &&
      (!settings.links.empty() || settings.cache_length > 0)) {
    fail(Fault::Usage, "--resume and --shard skip items, and with state each depends on all the earlier ones");
  }
  return settings;
}

Sample read_sample(const SampleReader& reader, const std::string& path) {
  return path.empty() ? reader.read(path) : naming_errors(path, [&] { return reader.read(path); });
}

std::vector<Tensor> load_inputs(const Model& model, const Options& options, const std::string& path,
                                Evaluator& evaluator) {
  return to_tensors(read_sample(reader_for(model, options), path).feeds, evaluator);
}

std::vector<Tensor> given_or_seeded_inputs(const Model& model, const Options& options, const std::string& path,
                                           Engine& engine) {
  if (!path.empty() || !options.tensors.files.empty()) return load_inputs(model, options, path, engine);
  std::vector<Tensor> inputs;
  for (TensorType type : reader_for(model, options).types()) {
    const std::string& name = model.summary().inputs[inputs.size()].name;
    if (!type.shape.empty() && type.shape.front() < 0) type.shape.front() = 1;
    if (std::ranges::count(type.shape, -1) > 0) {
      fail(Fault::Usage, "input '{}' is {}, so give an input file or --shape", name, describe_shape(type.shape));
    }
    const Index largest = engine.target().device.max_binding_bytes;
    require(4 * element_count(type.shape) <= largest, "input '{}' is {}, and the device can bind at most {} bytes",
            name, to_string(type.shape), largest);
    log_note("input '{}': {} {}, random from seed {}", name, to_string(type.dtype), to_string(type.shape),
             options.seed);
    inputs.push_back(seeded_tensor(type, static_cast<std::uint64_t>(options.seed) + (inputs.size() << 32)));
  }
  return inputs;
}

}  // namespace runner
