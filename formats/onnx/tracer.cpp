#include "formats/onnx/tracer.h"

#include <algorithm>
#include <ranges>

#include "formats/onnx/operators.h"
#include "formats/onnx/tensors.h"

namespace runner::from_onnx {
namespace {

/// Bytes of names count this many to an element of the allowance.
constexpr Index kNameBytesPerElement = 16;

}  // namespace

std::vector<Operand> Tracer::run(const Scope& scope, const Schedule& schedule, std::span<const Operand> inputs) {
  require(std::ssize(frames_) <= kMaxNesting, "subgraphs and calls are nested past the limit of {}", kMaxNesting);
  require(inputs.size() == scope.inputs.size(), "{} tensors were given for {} inputs", inputs.size(),
          scope.inputs.size());
  steps.count_op(std::ssize(inputs) + std::ssize(schedule.results));
  Frame frame{scope, {}};
  for (std::size_t index = 0; index < inputs.size(); ++index) frame.tensors[scope.inputs[index].name] = inputs[index];

  frames_.push_back(&frame);
  for (const auto& [node, last_read] : schedule.entries) {
    try {
      std::vector<Operand> outputs = run_node(*node);
      for (std::size_t index = 0; index < node->outputs.size(); ++index) {
        if (node->outputs[index] == kOmitted) continue;
        require(index < outputs.size(), "it gives {} outputs, not {}", outputs.size(), node->outputs.size());
        frame.tensors[node->outputs[index]] = std::move(outputs[index]);
      }
    } catch (const Error& error) {
      throw error.about(format("{} '{}'", node->type, file.document.name_of(*node)));
    }
    for (const Name name : last_read) frame.tensors.erase(name);
  }
  std::vector<Operand> results;
  results.reserve(schedule.results.size());
  for (const Name name : schedule.results) results.push_back(look_up(name));
  frames_.pop_back();
  return results;
}

Operand Tracer::look_up(Name name) const {
  if (name == kOmitted) return {};
  for (const Frame* frame : std::views::reverse(frames_)) {
    if (const auto made = frame->tensors.find(name); made != frame->tensors.end()) return made->second;
    if (const auto found = frame->scope.initializers.find(name); found != frame->scope.initializers.end()) {
      return {.type = type_of(found->second->type_code), .stored = found->second};
    }
  }
  fail(Fault::BadInput, "no op makes tensor '{}'", file.document.names[name]);
}

std::vector<Operand> Tracer::run_node(const FileNode& node) {
  const std::string_view name = file.document.name_of(node);
  steps.count_op(std::ssize(node.inputs) + std::ssize(node.outputs));
  graph.spend((std::ssize(name) + std::ssize(node.reads)) / kNameBytesPerElement);
  if (const std::string kind = unsupported_kind(node); !kind.empty())
    fail(Fault::Unsupported, "{} is not supported", kind);
  std::vector<Operand> inputs;
  inputs.reserve(node.inputs.size());
  for (const Name input : node.inputs) inputs.push_back(look_up(input));

  if (node.function != nullptr) {
    inputs.resize(std::max(inputs.size(), node.function->inputs.size()));
    calls_.push_back(&node);
    std::vector<Operand> outputs = run(*node.function, node.function->schedule, inputs);
    calls_.pop_back();
    return outputs;
  }
  graph.set_layer(std::string(name));
  Layer layer(*this, node, std::move(inputs));
  node.row->import(layer);
  const bool may_saturate = std::ranges::any_of(layer.inputs, &Operand::may_saturate);
  for (Operand& output : layer.outputs) output.may_saturate |= may_saturate && is_wide(output.type);
  return std::move(layer.outputs);
}

ValueId Tracer::value_of(const Operand& operand) {
  if (operand.value >= 0) return operand.value;
  require(operand.stored != nullptr, "a tensor is {}",
          operand.items ? "a sequence, which doesn't suit here" : "missing");
  return weights(operand.stored, 0, 0, [&] { return decode(*operand.stored); });
}

ValueId Tracer::weights(const void* source, Index role, Index bytes, const std::function<ConstantPtr()>& make) {
  if (const auto found = weights_.find({source, role}); found != weights_.end()) return found->second;
  graph.spend(bytes / 4);
  return weights_[{source, role}] = graph.constant(file.constants.find_or_make(source, role, make));
}

const Attribute* Tracer::find_attribute(const FileNode& node, std::string_view name) const {
  const Attribute* found = node.find(name);
  const Attribute* fallback = nullptr;  // The default of the outermost function that has one.
  for (auto call = calls_.rbegin(); found != nullptr && !found->reference.empty(); ++call) {
    require(call != calls_.rend(), "its attribute '{}' refers to a call, outside any function", name);
    if (const Attribute* usual = from_onnx::find_attribute((*call)->function->defaults, found->reference))
      fallback = usual;
    found = (*call)->find(found->reference);
  }
  return found != nullptr ? found : fallback;
}

void Tracer::add_live(std::vector<ValueId>& live) const {
  for (const Frame* frame : frames_) {
    for (const auto& [name, operand] : frame->tensors) add_values(operand, live);
  }
}

void add_values(const Operand& operand, std::vector<ValueId>& values) {
  if (operand.value >= 0) values.push_back(operand.value);
  if (!operand.items) return;
  for (const Operand& item : *operand.items) add_values(item, values);
}

}  // namespace runner::from_onnx
