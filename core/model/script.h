#pragma once

#include <functional>
#include <optional>

#include "core/base/hash.h"
#include "core/graph/graph.h"

namespace runner {

/// Work on the host, such as choosing among boxes. It must be pure and own what it captures, since it is kept and
/// called again in later runs.
using HostFunction = std::function<std::vector<Tensor>(std::span<const Tensor>)>;

/// One thing that a trace did with run-time values: it evaluated a graph, called a function, or just read them.
struct ScriptStep {
  struct Argument {
    ValueId value = 0;
    std::optional<Tensor> constant;  ///< In place of the value.
  };
  std::vector<Argument> arguments;
  std::vector<ValueId> results;
  std::optional<Graph> graph;
  HostFunction function;
  /// What the trace learnt from the step. Two runs that have learnt the same so far take the same next step.
  Digest lesson;
};

/// The lessons of calling a function that gave these tensors, and of reading them.
Digest digest_of_types(std::span<const Tensor> tensors);
Digest digest_of_values(std::span<const Tensor> tensors);

/// A trace's steps, which can be taken again without the trace.
class Script {
 public:
  /// `elements` are in the tensors that the step made, all of which a replay holds to its end.
  void add(ScriptStep step, Index elements);
  /// A step that only reads.
  void add_reading(std::vector<ScriptStep::Argument> arguments, std::span<const Tensor> values);

  /// False if it grew too large, or read so much that no other run is likely to follow it. It is then empty.
  bool is_worth_keeping() const { return worth_keeping_; }
  std::vector<ScriptStep> take_steps() { return std::move(steps_); }

 private:
  std::vector<ScriptStep> steps_;
  Index elements_ = 0;
  bool worth_keeping_ = true;
};

}  // namespace runner
