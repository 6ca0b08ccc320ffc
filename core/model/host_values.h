#pragma once

#include <set>
#include <unordered_map>

#include "core/builder/builder.h"
#include "core/model/model.h"

namespace runner {

/// Brings values of a growing graph to the host, and keeps those that are still to be read.
///
/// Whatever has been fetched is an input of later segments, never a constant. So the segments of the next run are the
/// same graphs, which a device has already compiled.
class HostValues {
 public:
  HostValues(GraphBuilder& builder, const RunTimeValues* run_time);

  /// The values of these on the host. Unless constants give them, that is a host step of `layer`, and `add_live` is
  /// asked for the values that the trace will go on using.
  std::vector<Tensor> values_of(std::span<const ValueId> wanted, std::string_view layer,
                                const std::function<void(std::vector<ValueId>&)>& add_live);
  /// Puts what the host computed from such values into the graph.
  ValueId result(const Tensor& values);
  /// The layers that were host steps, each once.
  const std::vector<std::string>& steps() const { return steps_; }

  /// The value, if constants alone give it.
  std::optional<Tensor> fold(ValueId value);
  /// Those of `live` that are computed on the way are kept, as is whatever pending nodes read.
  std::vector<Tensor> fetch(std::span<const ValueId> wanted, std::span<const ValueId> live);

  /// Frees what was computed of the values from `first` on, unless it is `live` or has a reader to come. One that is
  /// wanted after all is computed again.
  void forget(ValueId first, std::span<const ValueId> live);
  /// Tells of a reader that is not yet in the graph.
  void expect_reader(ValueId value);

 private:
  struct Segment;

  /// Makes a result of the host a further input of the graph.
  ValueId feed(const Tensor& values);
  void index_new_nodes();
  Segment cut(std::span<const ValueId> wanted) const;

  GraphBuilder& builder_;
  const RunTimeValues* run_time_;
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
