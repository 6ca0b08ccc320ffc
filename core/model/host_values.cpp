#include "core/model/host_values.h"

#include <algorithm>
#include <unordered_set>

#include "core/base/error.h"
#include "core/builder/host_cost.h"
#include "core/reference/reference.h"

namespace runner {
namespace {

/// An op that has a constant's values on the host may make this much of each.
constexpr Index kMadePerValue = kMaxRank;

/// Arithmetic on shapes and counters is not worth a trip to the device.
bool is_bookkeeping(const Graph& graph) {
  return std::ranges::all_of(graph.values, [](const Value& value) {
    return is_integer(value.type.dtype) && element_count(value.type.shape) <= 2 * kMaxRank;
  });
}

Index elements_in(std::span<const Tensor> tensors) {
  Index elements = 0;
  for (const Tensor& tensor : tensors) elements += tensor.size();
  return elements;
}

}  // namespace

/// A part of the builder's graph, as a graph of its own.
struct HostValues::Segment {
  Graph graph;
  std::vector<int> nodes;                    ///< Positions in the whole graph.
  std::unordered_map<ValueId, ValueId> ids;  ///< From the whole graph's to the segment's.
  std::vector<Tensor> inputs;
  std::vector<ValueId> sources;  ///< The inputs, in the whole graph.
};

HostValues::HostValues(GraphBuilder& builder, const RunTimeValues* run_time, Script* script)
    : builder_(builder), run_time_(run_time), script_(script) {
  if (run_time == nullptr) return;
  const std::vector<ValueId>& inputs = builder.graph().inputs;
  require(inputs.size() == run_time->inputs.size(), "{} tensors were given for {} inputs", run_time->inputs.size(),
          inputs.size());
  for (std::size_t index = 0; index < inputs.size(); ++index) known_.emplace(inputs[index], run_time->inputs[index]);
}

std::vector<Tensor> HostValues::bring(std::span<const ValueId> wanted, std::string_view layer,
                                      const AddLive& add_live) {
  std::vector<Tensor> values(wanted.size());
  std::vector<ValueId> varying;
  std::vector<Tensor*> places;
  for (std::size_t index = 0; index < wanted.size(); ++index) {
    if (auto folded = fold(wanted[index])) {
      if (folded->size() > 2 * kMaxRank) builder_.spend(folded->size() * kMadePerValue);
      values[index] = std::move(*folded);
    } else {
      varying.push_back(wanted[index]);
      places.push_back(&values[index]);
    }
  }
  if (varying.empty()) return values;

  if (run_time_ == nullptr) throw NeedsRunTimeValues{std::string(layer)};
  if (!step_names_.contains(layer)) step_names_.insert(steps_.emplace_back(layer));
  std::vector<ValueId> live = varying;
  add_live(live);
  builder_.spend(std::ssize(live) / 2);
  const std::vector<Tensor> fetched = fetch(varying, live);
  for (std::size_t index = 0; index < places.size(); ++index) *places[index] = fetched[index];
  return values;
}

std::vector<Tensor> HostValues::values_of(std::span<const ValueId> wanted, std::string_view layer,
                                          const AddLive& add_live) {
  std::vector<Tensor> values = bring(wanted, layer, add_live);
  if (script_ == nullptr) return values;
  for (std::size_t index = 0; index < wanted.size(); ++index) {
    if (varies(wanted[index])) script_->add_reading({{wanted[index]}}, {&values[index], 1});
  }
  return values;
}

std::vector<ValueId> HostValues::compute(std::span<const ValueId> arguments, std::string_view layer,
                                         const AddLive& add_live, HostFunction function) {
  const std::vector<Tensor> given = bring(arguments, layer, add_live), made = function(given);
  const bool is_step = std::ranges::any_of(arguments, [&](ValueId argument) { return varies(argument); });
  std::vector<ValueId> results;
  results.reserve(made.size());
  if (!is_step) builder_.spend(elements_in(made));
  for (const Tensor& tensor : made) results.push_back(is_step ? feed(tensor) : builder_.constant(tensor));
  if (is_step && script_ != nullptr) {
    script_->add({arguments_for(arguments, given), results, std::nullopt, std::move(function), digest_of_types(made)},
                 elements_in(made));
  }
  return results;
}

bool HostValues::varies(ValueId value) {
  if (builder_.is_constant(value)) return false;
  index_new_nodes();
  return varies_[value];
}

std::vector<ScriptStep::Argument> HostValues::arguments_for(std::span<const ValueId> values,
                                                            std::span<const Tensor> tensors) {
  std::vector<ScriptStep::Argument> arguments;
  arguments.reserve(values.size());
  for (std::size_t index = 0; index < values.size(); ++index) {
    arguments.push_back({values[index], varies(values[index]) ? std::nullopt : std::optional(tensors[index])});
  }
  return arguments;
}

void HostValues::index_new_nodes() {
  const Graph& graph = builder_.graph();
  producer_.resize(graph.values.size(), -1);
  pending_readers_.resize(graph.values.size());
  evaluated_nodes_.resize(graph.nodes.size());
  while (varies_.size() < graph.values.size()) varies_.push_back(graph.values[varies_.size()].constant == nullptr);

  for (; indexed_nodes_ < graph.nodes.size(); ++indexed_nodes_) {
    const Node& node = graph.nodes[indexed_nodes_];
    producer_[node.output] = static_cast<int>(indexed_nodes_);
    varies_[node.output] = std::ranges::any_of(node.inputs, [&](ValueId input) { return varies_[input]; });
    for (const ValueId input : node.inputs) ++pending_readers_[input];
  }
}

HostValues::Segment HostValues::cut(std::span<const ValueId> wanted) const {
  const Graph& whole = builder_.graph();
  Segment segment;
  std::unordered_set<ValueId> seen;
  for (std::vector<ValueId> open(wanted.begin(), wanted.end()); !open.empty();) {
    const ValueId value = open.back();
    open.pop_back();
    if (producer_[value] < 0 || known_.contains(value) || !seen.insert(value).second) continue;
    segment.nodes.push_back(producer_[value]);
    const std::vector<ValueId>& inputs = whole.nodes[producer_[value]].inputs;
    open.insert(open.end(), inputs.begin(), inputs.end());
  }
  // Nodes that only constants feed are copied into many segments.
  builder_.spend(kElementsPerNode * std::ssize(segment.nodes));
  std::ranges::sort(segment.nodes);

  const auto renumber = [&](ValueId value) {
    const auto [entry, added] = segment.ids.emplace(value, static_cast<ValueId>(segment.graph.values.size()));
    if (added) {
      segment.graph.values.push_back(whole.values[value]);
      if (const auto found = known_.find(value); found != known_.end()) {
        segment.graph.inputs.push_back(entry->second);
        segment.inputs.push_back(found->second);
        segment.sources.push_back(value);
      }
    }
    return entry->second;
  };
  for (const int position : segment.nodes) {
    Node node = whole.nodes[position];
    for (ValueId& input : node.inputs) input = renumber(input);
    node.output = renumber(node.output);
    segment.graph.nodes.push_back(std::move(node));
  }
  return segment;
}

std::optional<Tensor> HostValues::fold(ValueId value) {
  if (builder_.is_constant(value)) return builder_.constant_value(value);
  if (varies(value)) return std::nullopt;
  // The builder leaves large constant results as nodes.
  Segment segment = cut({&value, 1});
  for (const Node& node : segment.graph.nodes) builder_.spend(host_cost(segment.graph, node));
  segment.graph.outputs = {segment.ids.at(value)};
  return HostEvaluator().evaluate(segment.graph, {}).front();
}

std::vector<Tensor> HostValues::fetch(std::span<const ValueId> wanted, std::span<const ValueId> live) {
  index_new_nodes();
  const Graph& whole = builder_.graph();
  Segment segment = cut(wanted);
  for (const int position : segment.nodes) {
    if (evaluated_nodes_[position]) continue;
    evaluated_nodes_[position] = true;
    for (const ValueId input : whole.nodes[position].inputs) {
      if (--pending_readers_[input] == 0 && producer_[input] >= 0 && known_.contains(input)) forgettable_.insert(input);
    }
  }

  const std::unordered_set<ValueId> asked(wanted.begin(), wanted.end()), held(live.begin(), live.end());
  std::vector<ValueId> kept;
  for (const int position : segment.nodes) {
    const ValueId value = whole.nodes[position].output;
    const bool needed_later = !live.empty() && varies_[value] && (held.contains(value) || pending_readers_[value] > 0);
    if (asked.contains(value) || needed_later) {
      kept.push_back(value);
      segment.graph.outputs.push_back(segment.ids.at(value));
    }
  }
  if (!kept.empty()) evaluate(segment, kept, !live.empty() && is_bookkeeping(segment.graph));

  std::vector<Tensor> tensors;
  for (const ValueId value : wanted) {
    tensors.push_back(builder_.is_constant(value) ? builder_.constant_value(value) : known_.at(value));
  }
  return tensors;
}

void HostValues::evaluate(Segment& segment, std::span<const ValueId> results, bool on_host) {
  HostEvaluator host;
  const std::vector<Tensor> made = (on_host ? host : run_time_->evaluator).evaluate(segment.graph, segment.inputs);
  for (std::size_t index = 0; index < results.size(); ++index) known_.emplace(results[index], made[index]);
  forgettable_.insert(results.begin(), results.end());
  if (script_ == nullptr) return;

  ScriptStep step{arguments_for(segment.sources, segment.inputs), {results.begin(), results.end()}};
  if (on_host) {
    step.function = [graph = std::move(segment.graph)](std::span<const Tensor> inputs) {
      return HostEvaluator().evaluate(graph, inputs);
    };
    step.lesson = digest_of_types(made);
  } else {
    step.graph = std::move(segment.graph);
  }
  script_->add(std::move(step), elements_in(made));
}

ValueId HostValues::feed(const Tensor& values) {
  if (values.size() == 0) return builder_.constant(values);
  const ValueId value = builder_.input(values.type());
  known_.emplace(value, values);
  return value;
}

void HostValues::forget(ValueId first, std::span<const ValueId> live) {
  auto entry = forgettable_.lower_bound(first);
  if (entry == forgettable_.end()) return;
  index_new_nodes();
  const std::unordered_set<ValueId> held(live.begin(), live.end());
  while (entry != forgettable_.end()) {
    if (held.contains(*entry)) {
      ++entry;
      continue;
    }
    if (pending_readers_[*entry] == 0) known_.erase(*entry);
    entry = forgettable_.erase(entry);
  }
}

void HostValues::expect_reader(ValueId value) {
  index_new_nodes();
  ++pending_readers_[value];
}

}  // namespace runner
