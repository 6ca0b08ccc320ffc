#include "formats/mnn/tracer.h"

#include <algorithm>

#include "core/builder/idioms.h"
#include "core/model/limits.h"
#include "formats/mnn/expansion.h"
#include "formats/mnn/operators.h"
#include "formats/mnn/weights.h"

namespace runner::from_mnn {
namespace {

/// What is only read, and not kept, counts this many to an element of the allowance.
constexpr Index kReadPerElement = 16;

/// A static model's ops never computed their shapes, which may differ from the usual ones in rank.
void take_frozen_shapes(Layer& layer) {
  for (int index = 0; index < std::min<Index>(layer.output_count(), std::ssize(layer.outputs)); ++index) {
    const mnn::Blob* frozen = or_defaults(layer.scope.facts[layer.op.outputs()->Get(index)]).type();
    if (frozen == nullptr) continue;
    checked_rank(size_of(frozen->shape()));
    layer.outputs[index].value = layer.graph.reshape(layer.outputs[index].value, integers(frozen->shape()));
    layer.outputs[index].layout = frozen->layout();
  }
}

}  // namespace

std::vector<Operand> Tracer::run(const Scope& scope, const Schedule& schedule, std::span<const Operand> inputs,
                                 std::span<const int> results) {
  require(std::ssize(frames_) <= kMaxNesting, "subgraphs are nested past the limit of {}", kMaxNesting);
  require(inputs.size() == scope.inputs.size(), "{} tensors were given for {} inputs", inputs.size(),
          scope.inputs.size());
  steps.count(1 + std::ssize(scope.tensor_names) / 64);  // Making a large frame is work too.
  for (const std::span<const int> ends : {std::span(scope.inputs), results}) {
    for (const int tensor : ends)
      graph.spend(kReadPerElement / 2 + std::ssize(scope.tensor_names[tensor]) / kReadPerElement);
  }
  Frame frame{schedule, std::vector<Operand>(scope.tensor_names.size()), scope.inputs};
  for (std::size_t index = 0; index < inputs.size(); ++index) frame.tensors[scope.inputs[index]] = inputs[index];

  frames_.push_back(&frame);
  for (const mnn::Op* op : schedule.ops) {
    try {
      run_op(scope, *op, frame);
    } catch (const Error& error) {
      throw error.about(format("{} '{}'", type_name(*op), scope.name_of(*op)));
    }
    ++frame.position;
  }
  frames_.pop_back();

  std::vector<Operand> operands;
  for (const int tensor : results) {
    require(frame.tensors[tensor].value >= 0, "no op makes tensor '{}'", scope.tensor_names[tensor]);
    operands.push_back(frame.tensors[tensor]);
  }
  return operands;
}

void Tracer::run_op(const Scope& scope, const mnn::Op& op, Frame& frame) {
  std::vector<Operand>& tensors = frame.tensors;
  const std::vector<int> operands = scope.operands_of(op);
  steps.count_op(std::ssize(operands) + size_of(op.outputs()));
  Outcome outcome;
  outcome.inputs.reserve(operands.size());
  for (const int tensor : operands) {
    outcome.inputs.push_back(tensor >= 0 ? tensors[tensor] : Operand{});
    require(tensor < 0 || tensors[tensor].value >= 0, "no earlier op makes its input '{}'",
            scope.tensor_names[std::max(tensor, 0)]);
  }

  const auto last = last_outcomes_.find(&op);
  if (last != last_outcomes_.end() && last->second.inputs == outcome.inputs) {
    outcome.outputs = last->second.outputs;
  } else {
    if (const std::string kind = unsupported_kind(op); !kind.empty())
      fail(Fault::Unsupported, "{} is not supported", kind);
    Layer layer(*this, scope, op, outcome.inputs);
    if (frames_.size() > 1) count_rereading(op);
    graph.spend(std::ssize(layer.name()) / kReadPerElement);
    graph.set_layer(std::string(layer.name()));
    (scope.annotated ? import_annotated : find_operator(op.type())->import)(layer);
    if (file.net.purpose() == mnn::Purpose::Static) take_frozen_shapes(layer);
    outcome.outputs = std::move(layer.outputs);
    const bool draws = op.type() == OpType::RandomUniform || op.type() == OpType::RandomNormal;
    if (frames_.size() > 1 && !draws) last_outcomes_[&op] = outcome;
  }
  const int count = std::min<int>(size_of(op.outputs()), std::ssize(outcome.outputs));
  for (int index = 0; index < count; ++index) {
    tensors[frame.made.emplace_back(op.outputs()->Get(index))] = outcome.outputs[index];
  }
}

std::vector<Tensor> Tracer::values_of(std::span<const ValueId> wanted, std::string_view layer,
                                      std::span<const ValueId> also_live) {
  return host.values_of(wanted, layer, [&](std::vector<ValueId>& live) {
    live.insert(live.end(), also_live.begin(), also_live.end());
    add_live(live);
  });
}

std::vector<ValueId> Tracer::compute(std::span<const ValueId> arguments, std::string_view layer,
                                     HostFunction function) {
  return host.compute(arguments, layer, [this](std::vector<ValueId>& live) { add_live(live); }, std::move(function));
}

void Tracer::add_live(std::vector<ValueId>& live) {
  for (Frame* frame : frames_) {
    std::erase_if(frame->made, [&](int tensor) { return frame->schedule.last_use[tensor] < frame->position; });
    for (const int tensor : frame->made) live.push_back(frame->tensors[tensor].value);
  }
}

void Tracer::count_rereading(const mnn::Op& op) {
  const auto [entry, is_new] = parameter_bytes_.try_emplace(&op);
  // Weights are decoded once.
  if (is_new)
    entry->second = std::max<Index>(expanded_bytes(file.bytes.view, op) - summarise_weights(file, op).bytes, 0);
  graph.spend(entry->second / kReadPerElement);
}

}  // namespace runner::from_mnn
