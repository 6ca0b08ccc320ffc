#pragma once

#include "core/graph/expression.h"
#include "ops/lowering/view.h"
#include "ops/plan/target.h"

namespace runner {

/// The limits of shaders/common/epilogue.glsl.
inline constexpr std::size_t kMaxEpilogueSteps = 40;
inline constexpr std::size_t kMaxEpilogueOperands = 5;

/// How many operands an epilogue can have, in a kernel that reads this many tensors of its own.
Index room_for_operands(Index own_inputs, const Capabilities& device);
/// The same for a node's kernel. Quantised weights take two tensors.
Index room_for_operands(const Graph& graph, const Node& node, const Capabilities& device);

/// Where a kernel's results go, and what is done to them on the way.
struct Result {
  std::vector<View> views;  ///< The output, then the epilogue's operands, broadcast to its shape.
  Expression expression;

  const View& output() const { return views.front(); }
  Result permuted(const Order& order) const;
  /// For shapes that only split axes or add and drop those of extent 1, which any view allows.
  Result split(const Shape& shape) const;
  /// For a kernel that runs both layers: these steps and operands, then `last`'s, and its output.
  Result then(const Result& last) const;
};

/// Fills in a `Dispatch`. Tensors have at most six axes, right-aligned as the shaders expect.
/// `lanes` is 4 if the kernel reaches the tensor only at multiples of four along its last axis, else 1.
class Launch {
 public:
  Launch(std::string kernel, Index threads);

  Launch& set_threads(Index threads);
  /// A later value for the same name replaces the earlier.
  Launch& set(const ParameterName& name, Index value);
  Launch& set_float(const ParameterName& name, float value);
  /// Sets NAME0, NAME1 and so on.
  Launch& set_each(const ParameterName& name, std::span<const Index> values);
  /// As `set` and `set_each`, but an extent of 1 is held, as most such axes are only there to fill the rank.
  Launch& set_extent(const ParameterName& name, Index extent);
  Launch& set_extents(std::span<const Index> extents);
  Launch& read(const std::string& name, const View& view, int lanes = 4) {
    return bind(name, view, Access::Read, lanes);
  }
  Launch& bind(const std::string& name, const View& view, Access access, int lanes = 4);
  /// Binds what epilogue.glsl declares.
  Launch& result(const Result& result, int lanes = 4, Access access = Access::Write);
  /// For a kernel that runs two layers. The output of `inner` is not bound.
  Launch& results(const Result& inner, const Result& last);

  /// Makes `Parameter::held` those so far whose names start so.
  Launch& hold(std::string_view start);
  /// Holds whether the tensors so far are aligned. That suits those whose last axis has a fixed length.
  Launch& hold_alignments();

  // Each of these ends the launch.
  Dispatch in_groups(Index groups);
  /// One thread an item. It sets WORK_ITEMS.
  Dispatch over_items(Index items);
  /// Its parameters, as changes to those of another launch.
  GenericForm as_generic(Index groups);

 private:
  Launch& set_bits(const ParameterName& name, std::uint32_t bits);

  Dispatch dispatch_;
  Index threads_ = 1;
};

/// Of the many that a cost model ranks, `--tune` measures this many.
inline constexpr std::size_t kWorthMeasuring = 16;

/// The ways to run one kernel on one problem, likeliest first. A measurement may overrule that order.
struct Choice {
  Choice(const Target& target, std::string its_problem);

  std::size_t pick();
  void record(Dispatch& dispatch) const;

  std::string problem;
  std::string measured;  ///< The variant that tuning chose, if it has.
  std::vector<std::string> variants;
  std::size_t picked = 0;
};

}  // namespace runner
