#include "formats/onnx/document.h"

#include <algorithm>
#include <unordered_set>

#include "core/base/error.h"
#include "formats/onnx/operators.h"

namespace runner::from_onnx {
namespace {

using FunctionKey = std::array<std::string_view, 3>;

/// Puts each needed node after those that it reads. A file that is in such an order keeps it.
class Scheduler {
 public:
  Scheduler(const Document& document, const Scope& scope)
      : document_(document), scope_(scope), states_(scope.nodes.size(), State::Unneeded) {
    for (const Port& input : scope.inputs) define(input.name, kGiven);
    for (const auto& [name, stored] : scope.initializers) makers_.emplace(name, kGiven);
    for (int index = 0; index < std::ssize(scope.nodes); ++index) {
      for (const Name output : scope.nodes[index].outputs) define(output, index);
    }
  }

  Schedule run(std::vector<Name> results) && {
    schedule_.results = std::move(results);
    mark_needed();
    for (int index = 0; index < std::ssize(states_); ++index) {
      if (states_[index] == State::Needed) place(index);
    }
    find_last_reads();
    return std::move(schedule_);
  }

 private:
  enum class State : std::uint8_t { Unneeded, Needed, Waiting, Placed };
  static constexpr int kGiven = -1;

  void define(Name name, int maker) {
    require(name == kOmitted || makers_.emplace(name, maker).second, "two tensors are named '{}'",
            document_.names[name]);
  }

  void mark_needed() {
    for (std::vector<Name> open = schedule_.results; !open.empty();) {
      const Name name = open.back();
      open.pop_back();
      if (name == kOmitted) continue;
      const auto [entry, is_outer] = makers_.emplace(name, kGiven);
      if (is_outer) schedule_.outer.push_back(name);
      if (entry->second == kGiven || states_[entry->second] != State::Unneeded) continue;
      states_[entry->second] = State::Needed;
      open.insert(open.end(), scope_.nodes[entry->second].reads.begin(), scope_.nodes[entry->second].reads.end());
    }
  }

  /// Depth first, without recursion.
  void place(int first) {
    for (std::vector<std::pair<int, std::size_t>> path{{first, 0}}; !path.empty();) {
      auto& [index, next] = path.back();
      const FileNode& node = scope_.nodes[index];
      states_[index] = State::Waiting;
      if (next == node.reads.size()) {
        states_[index] = State::Placed;
        schedule_.entries.push_back({&node, {}});
        path.pop_back();
      } else if (const int maker = makers_.at(node.reads[next++]); maker != kGiven && states_[maker] != State::Placed) {
        require(states_[maker] != State::Waiting, "'{}' depends on its own result", document_.name_of(node));
        path.emplace_back(maker, 0);
      }
    }
  }

  void find_last_reads() {
    std::unordered_set<Name> read_later(schedule_.results.begin(), schedule_.results.end());
    for (auto entry = schedule_.entries.rbegin(); entry != schedule_.entries.rend(); ++entry) {
      for (const auto* names : {&entry->node->outputs, &entry->node->reads}) {
        for (const Name name : *names) {
          if (read_later.insert(name).second) entry->last_read.push_back(name);
        }
      }
    }
  }

  const Document& document_;
  const Scope& scope_;
  std::unordered_map<Name, int> makers_;
  std::vector<State> states_;
  Schedule schedule_;
};

void link_scope(const Document& document, Scope& scope, const Opsets& opsets,
                const std::map<FunctionKey, const Scope*>& functions) {
  for (FileNode& node : scope.nodes) {
    for (const Opsets* imported : {&document.opsets, &opsets}) {
      if (const auto found = imported->find(node.domain); found != imported->end()) node.opset = found->second;
    }
    require(node.opset > 0 || !node.domain.empty(), "the model is truncated or corrupt: it states no opset");
    const auto function = functions.find({node.domain, node.type, node.overload});
    node.function = function != functions.end() ? function->second : nullptr;
    node.row = node.function == nullptr ? find_operator(node.full_type()) : nullptr;

    node.reads = node.inputs;
    for (const Attribute& attribute : node.attributes) {
      if (attribute.graph == nullptr) continue;
      link_scope(document, *attribute.graph, opsets, functions);
      const std::vector<Name>& outer = attribute.graph->schedule.outer;
      node.reads.insert(node.reads.end(), outer.begin(), outer.end());
    }
    std::erase(node.reads, kOmitted);
  }
  std::vector<Name> results;
  results.reserve(scope.outputs.size());
  for (const Port& output : scope.outputs) results.push_back(output.name);
  scope.schedule = schedule_for(document, scope, std::move(results));
}

}  // namespace

std::string FileNode::full_type() const {
  return domain.empty() ? std::string(type) : format("{}.{}", domain, type);
}

const Attribute* FileNode::find(std::string_view attribute) const {
  return find_attribute(attributes, attribute);
}

bool FileNode::has_integer_other_than(std::string_view attribute, Index usual) const {
  const Attribute* found = find(attribute);
  return found != nullptr && !found->integers.empty() && found->integers.front() != usual;
}

const Attribute* find_attribute(const std::vector<Attribute>& sorted, std::string_view name) {
  const auto found = std::ranges::lower_bound(sorted, name, {}, &Attribute::name);
  return found != sorted.end() && found->name == name ? &*found : nullptr;
}

std::string_view Document::name_of(const FileNode& node) const {
  return node.name.empty() && !node.outputs.empty() ? names[node.outputs.front()] : node.name;
}

Schedule schedule_for(const Document& document, const Scope& scope, std::vector<Name> results) {
  return Scheduler(document, scope).run(std::move(results));
}

void link(Document& document) {
  std::map<FunctionKey, const Scope*> functions;
  for (const Scope* function : document.functions)
    functions[{function->domain, function->name, function->overload}] = function;
  const auto link_whole = [&](Scope& scope) {
    link_scope(document, scope, scope.opsets, functions);
    if (!scope.schedule.outer.empty())
      fail(Fault::BadInput, "no op makes tensor '{}'", document.names[scope.schedule.outer.front()]);
  };
  for (Scope* function : document.functions) link_whole(*function);
  link_whole(*document.main);
}

}  // namespace runner::from_onnx
