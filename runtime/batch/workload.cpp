#include "runtime/batch/workload.h"

#include <algorithm>
#include <utility>

#include "core/base/error.h"
#include "core/base/stopwatch.h"
#include "runtime/batch/batch_plan.h"

namespace runner {
namespace {

Tensor repeated(const Tensor& item, const TensorType& type) {
  if (type == item.type()) return item;
  const Tensor batch(type);
  for (Index first = 0; first < batch.size(); first += item.size()) {
    std::ranges::copy(item.words(), batch.words().begin() + first);
  }
  return batch;
}

}  // namespace

Workload::Workload(const Model& model, const Engine& engine, std::vector<Tensor> inputs,
                   std::vector<std::string> wanted, Index batch)
    : engine_(engine),
      inputs_(std::move(inputs)),
      wanted_(std::move(wanted)),
      traces_(model, wanted_, std::bind_front(&Workload::evaluate, this)) {
  try {
    const Stopwatch clock;
    const std::vector<Feed> feeds(inputs_.begin(), inputs_.end());
    const BatchLayout layout = choose_layout(model, wanted_, feeds, {batch, batch});
    BatchPlan plan = plan_batch(model, wanted_, feeds, layout);
    trace_ms_ = clock.milliseconds();
    if (layout.kind != BatchLayout::Kind::BatchAxis) copies_ = batch;
    whole_ = engine.compile(std::move(plan.graph));
    segments_ = {whole_.get()};

    // Only now, when the device has accepted their size.
    const std::vector<TensorType>& types = whole_->executable().program().input_types;
    for (std::size_t i = 0; i < inputs_.size(); ++i) inputs_[i] = repeated(inputs_[i], types[i]);
  } catch (const NeedsRunTimeValues& step) {
    if (batch > 1) {
      fail(Fault::Usage, {"batch", ", so {} can't be used"}, "{} runs on the host for each item", step.layer);
    }
  }
}

std::vector<Tensor> Workload::run() {
  if (whole_) return whole_->run(inputs_);
  segments_.clear();
  Model::Result result = traces_.run(inputs_);
  host_steps_ = std::move(result.trace.host_steps);
  return std::move(result.outputs);
}

std::vector<Tensor> Workload::evaluate(const Graph& graph, Digest key, std::span<const Tensor> inputs) {
  std::unique_ptr<CompiledGraph>& part = parts_[key];
  if (!part) part = engine_.compile(graph);
  segments_.push_back(part.get());
  return part->run(inputs);
}

}  // namespace runner
