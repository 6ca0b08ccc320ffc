#pragma once

#include <set>
#include <unordered_map>

#include "core/builder/builder.h"
#include "core/model/model.h"
#include "core/model/script.h"

namespace runner {

/// Brings values of a growing graph to the host, and keeps those that are still to be read.
///
/// Whatever has been fetched is an input of later segments, never a constant. So the segments of the next run are the
/// same graphs, which a device has already compiled.
class HostValues {
 public:
  /// What it does with run-time values is written to the script, if there is one.
  HostValues(GraphBuilder& builder, const RunTimeValues* run_time, Script* script = nullptr);

  /// Adds the values that the trace will go on using.
  using AddLive = std::function<void(std::vector<ValueId>&)>;

  /// The values of these on the host. Unless constants give them, that is a host step of `layer`. The rest of the
  /// trace then holds for these very values, so this suits conditions and shapes.
  std::vector<Tensor> values_of(std::span<const ValueId> wanted, std::string_view layer, const AddLive& add_live);
  /// A function's results on these values, as values of the graph. It is a host step too, but the rest of the trace
  /// holds whenever the results have the same shapes.
  std::vector<ValueId> compute(std::span<const ValueId> arguments, std::string_view layer, const AddLive& add_live,
                               HostFunction function);
  /// The layers that were host steps, each once.
  const std::vector<std::string>& steps() const { return steps_; }

  /// Those of `live` that are computed on the way are kept, as is whatever pending nodes read.
  std::vector<Tensor> fetch(std::span<const ValueId> wanted, std::span<const ValueId> live);
  /// How a script refers to values that have been fetched or folded, and came to `tensors`.
  std::vector<ScriptStep::Argument> arguments_for(std::span<const ValueId> values, std::span<const Tensor> tensors);

  /// Frees what was computed of the values from `first` on, unless it is `live` or has a reader to come. One that is
  /// wanted after all is computed again.
  void forget(ValueId first, std::span<const ValueId> live);
  /// Tells of a reader that is not yet in the graph.
  void expect_reader(ValueId value);

 private:
  struct Segment;

  std::vector<Tensor> bring(std::span<const ValueId> wanted, std::string_view layer, const AddLive& add_live);
  /// The value, if constants alone give it.
  std::optional<Tensor> fold(ValueId value);
  void evaluate(Segment& segment, std::span<const ValueId> results, bool on_host);
  /// Makes a result of the host a further input of the graph.
  ValueId feed(const Tensor& values);
  bool varies(ValueId value);
  void index_new_nodes();
  Segment cut(std::span<const ValueId> wanted) const;

  GraphBuilder& builder_;
  const RunTimeValues* run_time_;
  Script* script_;
  std::vector<std::string> steps_;
  std::set<std::string, std::less<>> step_names_;
  std::unordered_map<ValueId, Tensor> known_;
  std::set<ValueId> forgettable_;  ///< Among them is every known result of a node that has no pending reader.

  // By value, as far as `indexed_nodes_`.
  std::vector<int> producer_;
  std::vector<int> pending_readers_;
  std::vector<bool> varies_;  ///< It depends on an input.
  std::vector<bool> evaluated_nodes_;
  std::size_t indexed_nodes_ = 0;
};

}  // namespace runner
