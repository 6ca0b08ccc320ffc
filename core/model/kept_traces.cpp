#include "core/model/kept_traces.h"

#include <algorithm>
#include <deque>

#include "core/graph/describe.h"
#include "core/model/host_values.h"

namespace runner {
namespace {

constexpr std::size_t kMostTrees = 16;
/// A tree with this many steps starts again.
constexpr Index kMostTreeSteps = 2048;

}  // namespace

struct KeptTraces::Branch {
  ScriptStep step;
  Digest fingerprint;                              ///< Of the step's graph.
  std::optional<Trace> trace;                      ///< Set for a last step, whose arguments are the outputs.
  std::map<Digest, std::unique_ptr<Branch>> next;  ///< By the step's lesson.
};

struct KeptTraces::Tree {
  Digest input_types;
  std::unique_ptr<Branch> root;
  Index steps = 0;
};

/// A run that leaves the tree traces from the start. This gives it the results of the graphs that were replayed.
class KeptTraces::Resumed : public Evaluator {
 public:
  explicit Resumed(const Evaluate& evaluate) : evaluate_(evaluate) {}

  std::vector<Tensor> replay(const Branch& branch, std::span<const Tensor> inputs) {
    return replayed_.emplace_back(evaluate_(*branch.step.graph, branch.fingerprint, inputs));
  }

  std::vector<Tensor> evaluate(const Graph& graph, std::span<const Tensor> inputs) override {
    if (replayed_.empty()) return evaluate_(graph, fingerprint(graph), inputs);
    std::vector<Tensor> results = std::move(replayed_.front());
    replayed_.pop_front();
    return results;
  }

 private:
  const Evaluate& evaluate_;
  std::deque<std::vector<Tensor>> replayed_;
};

KeptTraces::KeptTraces(const Model& model, std::vector<std::string> wanted, Evaluate evaluate)
    : model_(model), wanted_(std::move(wanted)), evaluate_(std::move(evaluate)) {}

KeptTraces::~KeptTraces() = default;

bool KeptTraces::has_met(std::span<const Tensor> inputs) const {
  return std::ranges::count(trees_, digest_of_types(inputs), &Tree::input_types) > 0;
}

Model::Result KeptTraces::run(std::span<const Tensor> inputs) {
  const Digest types = digest_of_types(inputs);
  auto found = std::ranges::find(trees_, types, &Tree::input_types);
  if (found == trees_.end()) found = trees_.insert(found, Tree{types});
  trees_.splice(trees_.begin(), trees_, found);
  if (trees_.size() > kMostTrees) trees_.pop_back();

  Resumed evaluator(evaluate_);
  std::optional<Model::Result> result = replay(trees_.front(), inputs, evaluator);
  return result ? std::move(*result) : trace(trees_.front(), inputs, evaluator);
}

std::optional<Model::Result> KeptTraces::replay(const Tree& tree, std::span<const Tensor> inputs,
                                                Resumed& evaluator) const {
  // A builder numbers values in order, and the inputs come first.
  std::unordered_map<ValueId, Tensor> known;
  for (const Tensor& input : inputs) known.emplace(static_cast<ValueId>(known.size()), input);

  for (const Branch* branch = tree.root.get(); branch != nullptr;) {
    const ScriptStep& step = branch->step;
    std::vector<Tensor> arguments, results;
    arguments.reserve(step.arguments.size());
    for (const auto& [value, constant] : step.arguments) {
      arguments.push_back(!constant ? known.at(value) : branch->trace ? copy_of(*constant) : *constant);
    }
    if (branch->trace) return Model::Result{std::move(arguments), *branch->trace};

    Digest lesson;
    if (step.graph) {
      results = evaluator.replay(*branch, arguments);
    } else if (step.function) {
      results = step.function(arguments);
      lesson = digest_of_types(results);
    } else {
      lesson = digest_of_values(arguments);
    }
    const auto next = branch->next.find(lesson);
    if (next == branch->next.end()) break;
    for (std::size_t i = 0; i < results.size(); ++i) known.insert_or_assign(step.results[i], std::move(results[i]));
    branch = next->second.get();
  }
  return std::nullopt;
}

Model::Result KeptTraces::trace(Tree& tree, std::span<const Tensor> inputs, Resumed& evaluator) const {
  GraphBuilder builder;
  std::vector<ValueId> values;
  for (const Tensor& input : inputs) values.push_back(builder.input(input.type()));
  const RunTimeValues run_time{evaluator, inputs};
  Script script;
  HostValues host(builder, &run_time, &script);
  Model::Result result{.trace = model_.trace(builder, host, values, wanted_)};
  result.outputs = host.fetch(result.trace.outputs, {});
  script.add({.arguments = host.arguments_for(result.trace.outputs, result.outputs)}, 0);
  // One may be a constant of the model, which its caller must not be able to change.
  for (Tensor& output : result.outputs) output = copy_of(output);
  if (!script.is_worth_keeping()) return result;

  if (tree.steps > kMostTreeSteps) tree = {tree.input_types};
  std::vector<ScriptStep> steps = script.take_steps();
  std::unique_ptr<Branch>* place = &tree.root;
  for (ScriptStep& step : steps) {
    const Digest lesson = step.lesson;
    const bool is_last = &step == &steps.back();
    if (!*place) {
      const Digest of_graph = step.graph ? fingerprint(*step.graph) : Digest{};
      *place = std::make_unique<Branch>(Branch{std::move(step), of_graph});
      if (is_last) (*place)->trace = result.trace;
      ++tree.steps;
    }
    if (!is_last) place = &(*place)->next[lesson];
  }
  return result;
}

}  // namespace runner
