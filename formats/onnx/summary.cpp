#include <algorithm>
#include <unordered_set>

#include "formats/onnx/file.h"
#include "formats/onnx/operators.h"
#include "formats/onnx/tensors.h"

namespace runner::from_onnx {
namespace {

void declare(const Document& document, const Port& port, ModelSummary& summary) {
  const std::optional<ElementType> type = find_type(port.type_code);
  if (!type) return;
  summary.declarations.emplace(document.names[port.name],
                               Declaration{*type, port.shape, {port.axis_names.begin(), port.axis_names.end()}});
}

ModelInput describe_input(const Document& document, const Port& port, const LoadOptions& options) {
  require(port.name != kOmitted && port.type_code != 0, "input '{}' lacks a name or a type", document.names[port.name]);
  ModelInput input{.name = std::string(document.names[port.name]),
                   .dtype = held_as(find_type(port.type_code).value_or(ElementType::Float32)),
                   .shape = port.shape.value_or(Shape())};
  // An exporter writes its example's batch, unless it is told to leave that open.
  input.may_have_rows = !options.trust_shapes && !input.shape.empty() && input.shape.front() == 1;
  input.takes_one_row = input.may_have_rows;
  return input;
}

std::string encoding_of(const StoredTensor& stored) {
  const std::string name = name_of_type(stored.type_code);
  return name == "float32" ? "fp32" : name == "float16" ? "fp16" : name == "bfloat16" ? "bf16" : name;
}

/// A single number is not, nor is a shape or a list of axes.
bool is_weights(const StoredTensor& stored) {
  const std::optional<ElementType> type = find_type(stored.type_code);
  return type && element_count(stored.shape) > (type == ElementType::Int64 ? 2 * kMaxRank : 1);
}

/// A stored tensor counts for the first layer that reads it, and the largest gives the encoding.
void describe_layers(const Document& document, const Scope& scope, ModelSummary& summary) {
  std::unordered_set<const FileNode*> needed;
  for (const Schedule::Entry& entry : scope.schedule.entries) needed.insert(entry.node);
  std::unordered_map<Name, const StoredTensor*> uncounted = scope.initializers;
  for (const FileNode& node : scope.nodes) {
    ModelLayer& layer = summary.layers.emplace_back(ModelLayer{.name = std::string(document.name_of(node)),
                                                               .type = node.full_type(),
                                                               .in_subgraph = &scope != document.main,
                                                               .is_needed = needed.contains(&node)});
    for (const Name output : node.outputs) {
      if (output != kOmitted) layer.outputs.emplace_back(document.names[output]);
    }
    if (const Attribute* value = node.find("value");
        node.type == "Constant" && value != nullptr && !node.outputs.empty()) {
      uncounted[node.outputs.front()] = value->tensor;
    }
    Index largest = 0;
    for (const Name name : node.reads) {
      const auto entry = uncounted.extract(name);
      const StoredTensor* stored = entry ? entry.mapped() : nullptr;
      if (stored == nullptr || !is_weights(*stored)) continue;
      const Index count = element_count(stored->shape);
      layer.weight_count += count;
      layer.weight_bytes += stored->bytes.size();
      if (count > largest) layer.encoding = encoding_of(*stored);
      largest = std::max(largest, count);
    }
  }
}

/// Gathers what the outputs need and we can't run.
class Survey {
 public:
  explicit Survey(const Document& document) : document_(document) {
    for (const auto* ports : {&document.main->inputs, &document.main->outputs}) {
      for (const Port& port : *ports) check_type(port.type_code, document.names[port.name]);
    }
    for (meet(document.main); !open_.empty();) {
      const Scope* scope = open_.back();
      open_.pop_back();
      for (const Schedule::Entry& entry : scope->schedule.entries) check_node(*scope, *entry.node);
    }
  }

  std::vector<std::string> lines() const {
    std::vector<std::string> result;
    result.reserve(kinds_.size());
    for (const auto& [kind, uses] : kinds_) {
      result.push_back(
          format("{}: '{}'{}", kind, uses.first, uses.second > 1 ? format(" and {} more", uses.second - 1) : ""));
    }
    return result;
  }

 private:
  void meet(const Scope* scope) {
    if (scope != nullptr && met_.insert(scope).second) open_.push_back(scope);
  }

  void add(const std::string& kind, std::string_view user) { ++kinds_.try_emplace(kind, user, 0).first->second.second; }

  void check_type(Index code, std::string_view user) {
    if (code != 0 && !find_type(code)) add(name_of_type(code) + " tensors", user);
  }

  void check_node(const Scope& scope, const FileNode& node) {
    const std::string_view name = document_.name_of(node);
    if (const std::string kind = unsupported_kind(node); !kind.empty()) add(kind, name);
    meet(node.function);
    for (const Attribute& attribute : node.attributes) {
      meet(attribute.graph);
      if (attribute.tensor != nullptr) check_type(attribute.tensor->type_code, name);
      if (attribute.name == "to" && node.row != nullptr && !attribute.integers.empty())
        check_type(attribute.integers[0], name);
    }
    for (const Name read : node.reads) {
      const auto stored = scope.initializers.find(read);
      if (stored != scope.initializers.end()) check_type(stored->second->type_code, document_.names[read]);
    }
  }

  const Document& document_;
  std::vector<const Scope*> open_;
  std::unordered_set<const Scope*> met_;
  std::map<std::string, std::pair<std::string_view, Index>> kinds_;  ///< The first user of each, and their number.
};

}  // namespace

ModelSummary summarise(const Document& document, const LoadOptions& options) {
  const Scope& main = *document.main;
  require(!main.outputs.empty(), "the model has no outputs");
  ModelSummary summary{.unsupported = Survey(document).lines(),
                       .source_framework = std::string(document.producer),
                       .converter_version = std::string(document.producer_version),
                       .metadata = document.metadata,
                       .format = "ONNX",
                       .graph_name = std::string(main.name),
                       .description = std::string(document.description),
                       .graph_description = std::string(main.description),
                       .domain = std::string(document.domain),
                       .version = document.version};
  for (const Port& input : main.inputs) {
    summary.inputs.push_back(describe_input(document, input, options));
    declare(document, input, summary);
  }
  for (const Port& output : main.outputs) {
    summary.outputs.emplace_back(document.names[output.name]);
    declare(document, output, summary);
  }
  describe_layers(document, main, summary);
  for (const std::unique_ptr<Scope>& scope : document.scopes) {
    if (scope.get() != &main) describe_layers(document, *scope, summary);
  }
  return summary;
}

}  // namespace runner::from_onnx
