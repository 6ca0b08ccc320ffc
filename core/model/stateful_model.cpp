#include "core/model/stateful_model.h"

#include <algorithm>
#include <utility>

#include "core/base/error.h"
#include "core/builder/builder.h"

namespace runner {
namespace {

/// Empty if the file gives none.
std::string name_of_axis(const ModelSummary& summary, const ModelInput& input, std::size_t axis) {
  const auto declared = summary.declarations.find(input.name);
  if (declared == summary.declarations.end() || axis >= declared->second.axis_names.size()) return {};
  return declared->second.axis_names[axis];
}

/// The extent of the first of the inputs' axes that has this name.
std::optional<Index> extent_named(const std::string& name, const ModelSummary& summary, std::span<const Shape> inputs) {
  for (std::size_t index = 0; !name.empty() && index < inputs.size(); ++index) {
    for (std::size_t axis = 0; axis < inputs[index].size(); ++axis) {
      if (name_of_axis(summary, summary.inputs[index], axis) == name) return inputs[index][axis];
    }
  }
  return std::nullopt;
}

bool has_tensor(const ModelSummary& summary, const std::string& name) {
  const auto makes_it = [&](const ModelLayer& layer) {
    return !layer.in_subgraph && std::ranges::count(layer.outputs, name) > 0;
  };
  return std::ranges::count(summary.outputs, name) > 0 ||
         std::ranges::count(summary.inputs, name, &ModelInput::name) > 0 ||
         std::ranges::any_of(summary.layers, makes_it);
}

}  // namespace

StatefulModel::StatefulModel(ModelPtr model, StateSettings settings)
    : whole_(std::move(model)), settings_(std::move(settings)), summary_(whole_->summary()) {
  const ModelSummary& all = whole_->summary();
  if (cache_length() < 0 || cache_length() > kMaxElements) {
    fail(Fault::Usage, "a cache can't hold {} positions", cache_length());
  }
  if (cache_length() > 0 && !all.caches_attention) fail(Fault::Usage, "the model has no attention layer with a cache");
  link_of_input_.assign(all.inputs.size(), -1);
  for (int index = 0; index < std::ssize(links()); ++index) {
    const StateLink& link = links()[index];
    const ModelInput& input = input_of(link);
    if (!has_tensor(all, link.output)) fail(Fault::Usage, "the model has no tensor named '{}'", link.output);
    if (std::exchange(link_of_input_[&input - all.inputs.data()], index) >= 0) {
      fail(Fault::Usage, "input '{}' has two sources of state", link.input);
    }
    if (link.first) check(link, link.first->type());
    std::erase_if(summary_.inputs, [&](const ModelInput& other) { return other.name == link.input; });
    std::erase(summary_.outputs, link.output);
  }
  if (summary_.outputs.empty()) summary_.outputs = all.outputs;  // The state is the result.
}

Digest StatefulModel::digest() const {
  Hasher hasher;
  hasher.add(whole_->digest(), cache_length());
  for (const StateLink& link : links()) {
    hasher.add(link.output, link.input);
    if (link.first) hasher.add(link.first->shape(), digest_of(link.first->bytes()));
  }
  return hasher.finish();
}

const ModelInput& StatefulModel::input_of(const StateLink& link) const {
  const std::vector<ModelInput>& inputs = whole_->summary().inputs;
  const auto found = std::ranges::find(inputs, link.input, &ModelInput::name);
  if (found == inputs.end()) fail(Fault::Usage, "the model has no input named '{}'", link.input);
  return *found;
}

void StatefulModel::check(const StateLink& link, const TensorType& type) const {
  const ModelInput& input = input_of(link);
  require(takes_shape(input, type.shape) && is_integer(type.dtype) == is_integer(input.dtype),
          "state '{}' is {} {}, and input '{}' takes {} {}", link.output, to_string(type.dtype), to_string(type.shape),
          input.name, to_string(input.dtype), describe_shape(input.shape));
}

bool StatefulModel::means_unchanged(const StateLink& link, const TensorType& type) const {
  const ModelInput& input = input_of(link);
  return type.shape.size() > 1 && type.shape.front() == 0 && !input.shape.empty() &&
         (input.shape.front() > 0 || name_of_axis(summary_, input, 0).find("batch") != std::string::npos);
}

TensorType StatefulModel::first_type(const StateLink& link, std::span<const Shape> inputs, Guess guess) const {
  const ModelInput& input = input_of(link);
  Shape shape = input.shape;
  bool may_be_history = guess == Guess::History;  // Only the last open axis may.
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] >= 0) continue;
    const std::string name = name_of_axis(summary_, input, axis);
    const auto says = [&](std::string_view word) { return name.find(word) != std::string::npos; };
    const bool is_history = says("past") || (may_be_history && axis > 0 && !says("batch"));
    shape[axis] = is_history ? 0 : extent_named(name, summary_, inputs).value_or(1);
    may_be_history = false;
  }
  return {input.dtype, shape};
}

Trace StatefulModel::add_to(GraphBuilder& builder, HostValues& host, std::span<const ValueId> inputs,
                            std::span<const std::string> wanted) const {
  std::vector<Shape> shapes;
  for (const ValueId input : inputs) shapes.push_back(builder.shape(input));
  std::vector<ValueId> state;
  for (const StateLink& link : links()) {
    state.push_back(builder.constant(link.first ? *link.first : Tensor(first_type(link, shapes, Guess::Broadcast))));
  }
  return whole_->trace_as_written(builder, host, whole_inputs<ValueId>(inputs, state),
                                  wanted.empty() ? std::span(summary_.outputs) : wanted);
}

bool takes_shape(const ModelInput& input, const Shape& shape) {
  if (input.shape.empty()) return true;  // A file that declares no shape may mean a scalar, or may not know.
  const std::size_t open = input.may_have_rows ? 1 : 0;
  return shape.size() == input.shape.size() &&
         std::ranges::equal(std::span(shape).subspan(open), std::span(input.shape).subspan(open),
                            [](Index extent, Index declared) { return declared < 0 || extent == declared; });
}

ModelPtr with_state(ModelPtr model, StateSettings settings) {
  if (settings.links.empty() && settings.cache_length == 0) return model;
  return std::make_shared<StatefulModel>(std::move(model), std::move(settings));
}

}  // namespace runner
