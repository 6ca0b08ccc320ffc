#include "formats/mnn/scope.h"

#include <algorithm>

#include "core/model/limits.h"
#include "formats/mnn/operators.h"

namespace runner::from_mnn {
namespace {

using Ops = List<flatbuffers::Offset<mnn::Op>>;
using Strings = List<flatbuffers::Offset<flatbuffers::String>>;
using Facts = List<flatbuffers::Offset<mnn::TensorFacts>>;

/// Counts every use, since a FlatBuffer can point to one long list or name many times.
class Census {
 public:
  void add(const Ops* ops, const Strings* names) {
    count(ops_, size_of(ops), kMaxOps, "ops");
    count(tensors_, size_of(names), kMaxTensors, "tensors");
    add(names);
    for (const mnn::Op* op : each(ops)) {
      add_operands(Index{size_of(op->inputs())} + size_of(op->outputs()));
      add(op->name());
      add(op->weight_file());
      for (const int tensor : each(op->outputs())) {
        if (tensor >= 0 && tensor < size_of(names)) add(names->Get(tensor));
      }
    }
  }
  void add(const Strings* names) {
    for (const flatbuffers::String* name : each(names)) add(name);
  }
  void add(const flatbuffers::String* name) { count(name_bytes_, size_of(name), kMaxNameBytes, "bytes of names"); }
  void add_operands(Index operands) { check_operand_count(operands_ += operands); }

 private:
  static void count(Index& total, Index more, Index limit, std::string_view what) {
    total += more;
    require(total <= limit, "the model is past the limit of {} {}", limit, what);
  }

  Index ops_ = 0, tensors_ = 0, operands_ = 0, name_bytes_ = 0;
};

void check_id(const Scope& scope, int tensor, std::string_view user) {
  require(tensor >= 0 && tensor < std::ssize(scope.tensor_names), "{} refers to tensor {}, but there are only {}", user,
          tensor, scope.tensor_names.size());
}

Scope read_scope(const Ops* ops, const Strings* names, const Facts* facts) {
  Scope scope;
  for (const flatbuffers::String* name : each(names)) {
    // As in MNN, a name that occurs twice means the later tensor.
    scope.tensor_ids.insert_or_assign(text(name), static_cast<int>(scope.tensor_names.size()));
    scope.tensor_names.push_back(text(name));
  }
  scope.made.resize(scope.tensor_names.size());
  for (const mnn::Op* op : each(ops)) {
    const std::string user = format("{} '{}'", type_name(*op), text(op->name()));
    for (const int tensor : each(op->inputs())) {
      if (tensor != -1) check_id(scope, tensor, user);
    }
    for (const int tensor : each(op->outputs())) {
      check_id(scope, tensor, user);
      scope.made[tensor] = true;
    }
    scope.ops.push_back(op);
  }

  scope.facts.resize(scope.tensor_names.size());
  scope.annotations.resize(scope.tensor_names.size());
  for (const mnn::TensorFacts* fact : each(facts)) {
    // Old converters kept the facts of tensors that they had removed.
    if (fact->tensor() < 0 || fact->tensor() >= std::ssize(scope.facts)) continue;
    scope.facts[fact->tensor()] = fact;
    if (fact->annotation() != nullptr) {
      scope.annotations[fact->tensor()] = fact->annotation();
      scope.annotated = true;
    }
  }
  if (scope.annotated) spread_annotations(scope);
  for (const mnn::Op* op : scope.ops) {
    if (scope.placeholder_of(*op) < 0) continue;
    const std::vector<int> tensors = scope.operands_of(*op);
    check_operand_count(scope.region_operands += std::ssize(tensors));
    for (const int tensor : tensors) check_id(scope, tensor, "a region");
  }
  return scope;
}

std::vector<int> unconsumed_tensors(const Scope& scope) {
  std::vector<bool> unconsumed(scope.tensor_names.size());
  for (const mnn::Op* op : scope.ops) {
    for (const int tensor : each(op->outputs())) unconsumed[tensor] = op->type() != OpType::Input;
  }
  for (const mnn::Op* op : scope.ops) {
    const auto& outputs = each(op->outputs());
    for (const int tensor : scope.operands_of(*op)) {
      const bool in_place = outputs.size() == 1 && outputs[0] == tensor;
      if (tensor >= 0 && !in_place) unconsumed[tensor] = false;
    }
  }
  std::vector<int> tensors;
  for (int tensor = 0; tensor < std::ssize(unconsumed); ++tensor) {
    if (unconsumed[tensor]) tensors.push_back(tensor);
  }
  return tensors;
}

}  // namespace

int Scope::placeholder_of(const mnn::Op& op) const {
  const int tensor = op.type() == OpType::Raster && size_of(op.inputs()) == 1 ? op.inputs()->Get(0) : -1;
  return tensor >= 0 && !made[tensor] && facts[tensor] != nullptr ? tensor : -1;
}

std::vector<int> Scope::operands_of(const mnn::Op& op) const {
  const int placeholder = placeholder_of(op);
  if (placeholder < 0) return {each(op.inputs()).begin(), each(op.inputs()).end()};
  std::vector<int> origins;
  for (const mnn::Region* region : each(facts[placeholder]->regions())) origins.push_back(region->origin());
  return origins;
}

int Scope::find(std::string_view name) const {
  const auto found = tensor_ids.find(name);
  return found != tensor_ids.end() ? found->second : -1;
}

std::string_view Scope::name_of(const mnn::Op& op) const {
  return size_of(op.name()) > 0 || size_of(op.outputs()) == 0 ? text(op.name()) : tensor_names[op.outputs()->Get(0)];
}

Schedule Scope::schedule_for(std::span<const int> results) const {
  // MNN makes constants before it runs anything, so a file may list one after its use.
  std::vector<const mnn::Op*> order = ops;
  std::ranges::stable_partition(order, [](const mnn::Op* op) { return op->type() == OpType::Const; });

  Schedule plan;
  std::vector<bool> needed(tensor_names.size());
  for (const int tensor : results) needed[tensor] = true;
  for (auto op = order.rbegin(); op != order.rend(); ++op) {
    const auto& targets = each((*op)->outputs());
    if ((*op)->type() == OpType::Input) continue;
    const bool changes_inputs = (*op)->parameters_as_Loop() != nullptr;
    if (!changes_inputs && std::none_of(targets.begin(), targets.end(), [&](int tensor) { return needed[tensor]; }))
      continue;
    plan.ops.push_back(*op);
    for (const int tensor : operands_of(**op)) {
      if (tensor >= 0) needed[tensor] = true;
    }
  }
  std::ranges::reverse(plan.ops);

  plan.last_use.assign(tensor_names.size(), -1);
  for (int position = 0; position < std::ssize(plan.ops); ++position) {
    for (const int tensor : operands_of(*plan.ops[position])) {
      if (tensor >= 0) plan.last_use[tensor] = position;
    }
  }
  for (const int tensor : results) plan.last_use[tensor] = static_cast<int>(plan.ops.size());
  return plan;
}

void check_operand_count(Index operands) {
  require(operands <= kMaxOperands, "the model is past the limit of {} operands", kMaxOperands);
}

void check_limits(const mnn::Net& net) {
  Census census;
  census.add(net.ops(), net.tensor_names());
  census.add(net.output_names());
  census.add_operands(size_of(net.output_names()));
  for (const mnn::Subgraph* subgraph : each(net.subgraphs())) {
    census.add(subgraph->ops(), subgraph->tensor_names());
    census.add(subgraph->name());
    census.add_operands(Index{size_of(subgraph->inputs())} + size_of(subgraph->outputs()));
  }
  require(size_of(net.subgraphs()) <= kMaxOps, "the model is past the limit of {} subgraphs", kMaxOps);
}

Scope main_scope(const mnn::Net& net, const Listener& warn) {
  Scope scope = read_scope(net.ops(), net.tensor_names(), net.facts());
  for (const mnn::Op* op : scope.ops) {
    if (op->type() == OpType::Input) scope.inputs.push_back(item(op->outputs(), 0, "an Input's list of outputs"));
  }
  std::vector<std::string_view> unwritten;
  for (const flatbuffers::String* name : each(net.output_names())) {
    const int tensor = scope.find(text(name));
    if (tensor >= 0 && scope.made[tensor]) {
      scope.outputs.push_back(tensor);
    } else {
      unwritten.push_back(text(name));
    }
  }
  if (!unwritten.empty() && warn) {
    warn(format("the model declares outputs that no op writes, and they are left out: '{}'{}", unwritten.front(),
                unwritten.size() > 1 ? format(" and {} more", unwritten.size() - 1) : ""));
  }
  if (scope.outputs.empty()) scope.outputs = unconsumed_tensors(scope);
  require(!scope.outputs.empty(), "the model has no outputs");
  scope.schedule = scope.schedule_for(scope.outputs);
  return scope;
}

Scope subgraph_scope(const mnn::Subgraph& subgraph) {
  Scope scope = read_scope(subgraph.ops(), subgraph.tensor_names(), subgraph.facts());
  scope.inputs.assign(each(subgraph.inputs()).begin(), each(subgraph.inputs()).end());
  scope.outputs.assign(each(subgraph.outputs()).begin(), each(subgraph.outputs()).end());
  for (const int tensor : scope.inputs) check_id(scope, tensor, "a subgraph's input");
  for (const int tensor : scope.outputs) check_id(scope, tensor, "a subgraph's output");
  scope.schedule = scope.schedule_for(scope.outputs);
  return scope;
}

}  // namespace runner::from_mnn
