#pragma once

#include "runtime/engine/engine.h"
#include "tasks/verify/compare.h"

namespace runner {

/// The host reference for graphs that round to 8 bits. One different rounding spreads through such a network, so
/// wherever it rounds, the host compares its codes with the device's and goes on from the device's. Each layer then has
/// the same inputs on both. A graph with no such rounding never reaches the device.
class SteppedReference : public Evaluator {
 public:
  /// `floats` is for the graphs' outputs, and for floats that are about to be rounded.
  SteppedReference(Engine& engine, const Tolerance& floats) : engine_(engine), floats_(floats) {}

  std::vector<Tensor> evaluate(const Graph& graph, std::span<const Tensor> inputs) override;

  /// Of all graphs so far. Nothing if none rounded.
  std::optional<Finding> finding() const;
  /// The first layer whose results differed by more than they may. Empty if none did.
  const std::string& first_divergence() const { return first_divergence_; }

 private:
  Tolerance tolerance_for(const Graph& graph, const Node& node) const;

  Engine& engine_;
  Tolerance floats_;
  Index roundings_ = 0;
  std::string first_divergence_, difference_;
};

/// For each value of a graph: it follows a product of 8-bit codes, through which a different rounding spreads.
std::vector<bool> follows_int8_layers(const Graph& graph);

}  // namespace runner
