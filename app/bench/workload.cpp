#include "app/bench/workload.h"

#include <algorithm>
#include <utility>

#include "app/limits.h"
#include "runtime/base/error.h"
#include "runtime/base/stopwatch.h"
#include "runtime/graph/describe.h"

namespace runner {
namespace {

Shape times_along_first_axis(Shape shape, Index count) {
  require(!shape.empty(), "a scalar has no batch axis");
  shape.front() *= count;
  return shape;
}

Tensor repeated(const Tensor& item, Index count) {
  const Tensor batch({item.dtype(), times_along_first_axis(item.shape(), count)});
  for (Index i = 0; i < count; ++i) std::ranges::copy(item.words(), batch.words().begin() + i * item.size());
  return batch;
}

}  // namespace

Workload::Workload(const Model& model, const Engine& engine, std::vector<Tensor> inputs,
                   std::vector<std::string> wanted, Index batch)
    : model_(model), engine_(engine), inputs_(std::move(inputs)), wanted_(std::move(wanted)) {
  try {
    const Stopwatch clock;
    Graph graph = batch == 1 ? trace(1, 1) : trace_batch(batch);
    trace_ms_ = clock.milliseconds();
    whole_ = engine.compile(std::move(graph));
    segments_ = {whole_.get()};
    // Only now, when the device has accepted their size.
    for (const Tensor& input : std::exchange(inputs_, {}))
      inputs_.push_back(batch == copies_ ? input : repeated(input, batch));
    const std::vector<Tensor> of_one_copy = inputs_;
    for (Index copy = 1; copy < copies_; ++copy) inputs_.insert(inputs_.end(), of_one_copy.begin(), of_one_copy.end());
  } catch (const NeedsRunTimeValues& step) {
    if (batch > 1) fail(Fault::Usage, "--batch can't be used, as {} runs on the host for each item", step.layer);
  }
}

Graph Workload::trace(Index items, Index copies) const {
  GraphBuilder builder;
  std::vector<ValueId> outputs;
  for (Index copy = 0; copy < copies; ++copy) {
    std::vector<ValueId> values;
    values.reserve(inputs_.size());
    for (const Tensor& input : inputs_) {
      values.push_back(
          builder.input({input.dtype(), items == 1 ? input.shape() : times_along_first_axis(input.shape(), items)}));
    }
    for (const ValueId output : model_.trace(builder, values, wanted_).outputs) outputs.push_back(output);
  }
  return builder.finish(outputs);
}

Graph Workload::trace_batch(Index batch) {
  const Graph single = trace(1, 1);
  try {
    Graph graph = trace(batch, 1);
    const bool scales = std::ranges::equal(single.outputs, graph.outputs, [&](ValueId one, ValueId many) {
      return times_along_first_axis(single.shape(one), batch) == graph.shape(many);
    });
    if (scales) return graph;
  } catch (const Error& error) {
    if (error.fault() != Fault::BadInput) throw;  // Otherwise the file has its batch size written into a layer.
  }
  require(batch <= kMaxBatch, "the model can't take a batch of {}, and at most {} copies run side by side", batch,
          kMaxBatch);
  copies_ = batch;
  return trace(1, batch);
}

std::vector<Tensor> Workload::run() {
  if (whole_) return whole_->run(inputs_);
  segments_.clear();
  Model::Result result = model_.run(*this, inputs_, wanted_);
  host_steps_ = std::move(result.trace.host_steps);
  return std::move(result.outputs);
}

std::vector<Tensor> Workload::evaluate(const Graph& graph, std::span<const Tensor> inputs) {
  std::unique_ptr<CompiledGraph>& part = parts_[fingerprint(graph)];
  if (!part) part = engine_.compile(graph);
  segments_.push_back(part.get());
  return part->run(inputs);
}

}  // namespace runner
