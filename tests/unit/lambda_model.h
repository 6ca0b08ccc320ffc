#pragma once

#include <atomic>

#include "core/model/host_values.h"

namespace runner {

/// A model of one input and one output, which counts how often it is traced.
class LambdaModel : public Model {
 public:
  using Body = std::function<ValueId(GraphBuilder&, HostValues&, ValueId)>;

  LambdaModel(Shape shape, Body body) : body_(std::move(body)) {
    summary_.inputs = {{.name = "x", .shape = std::move(shape)}};
    summary_.outputs = {"y"};
  }

  const ModelSummary& summary() const override { return summary_; }
  Digest digest() const override { return {}; }
  int traces() const { return traces_; }

 private:
  Trace add_to(GraphBuilder& builder, HostValues& host, std::span<const ValueId> inputs,
               std::span<const std::string> /*wanted*/) const override {
    ++traces_;
    return {.outputs = {body_(builder, host, inputs[0])}, .output_orders = {AxisOrder::Nchw}};
  }

  ModelSummary summary_;
  Body body_;
  mutable std::atomic<int> traces_ = 0;
};

}  // namespace runner
