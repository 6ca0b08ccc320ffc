#include "runtime/batch/batch_plan.h"

#include <algorithm>

#include "core/base/error.h"
#include "core/builder/builder.h"
#include "runtime/batch/independence.h"

namespace runner {
namespace {

TensorType stacked(TensorType type, Index count) {
  if (count > 1 && type.shape.empty()) type.shape = {1};
  if (count > 1) type.shape.front() *= count;
  return type;
}

Graph trace_alone(const Model& model, std::span<const std::string> wanted, std::span<const Feed> like, Index count) {
  GraphBuilder builder;
  std::vector<ValueId> inputs;
  for (const Feed& feed : like) inputs.push_back(builder.input(stacked(feed.type, count)));
  return builder.finish(model.trace(builder, inputs, wanted).outputs);
}

bool takes_a_batch(const Model& model, std::span<const std::string> wanted, std::span<const Feed> like,
                   const Graph& single, Index count) {
  try {
    return computes_each_item_alone(single, trace_alone(model, wanted, like, count), count);
  } catch (const Error&) {
    return false;  // As when a Reshape has a batch of 1 written into it.
  }
}

Trace trace_copies(GraphBuilder& builder, const Model& model, std::span<const std::string> wanted,
                   std::span<const Feed> like, std::span<const ValueId> inputs, Index count) {
  Trace trace;
  std::vector<std::vector<ValueId>> parts;
  for (Index item = 0; item < count; ++item) {
    std::vector<ValueId> item_inputs;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const Index rows = builder.shape(inputs[i]).front() / count;
      item_inputs.push_back(builder.reshape(builder.slice(inputs[i], 0, item * rows, rows), like[i].type.shape));
    }
    trace = model.trace(builder, item_inputs, wanted);
    parts.resize(trace.outputs.size());
    for (std::size_t k = 0; k < parts.size(); ++k) {
      Shape shape = builder.shape(trace.outputs[k]);
      parts[k].push_back(shape.empty() ? builder.reshape(trace.outputs[k], {1}) : trace.outputs[k]);
    }
  }
  for (std::size_t k = 0; k < parts.size(); ++k) trace.outputs[k] = builder.concat(parts[k], 0);
  return trace;
}

}  // namespace

BatchPlan plan_batch(const Model& model, std::span<const std::string> wanted, std::span<const Feed> like,
                     BatchRequest request) {
  BatchPlan plan{.size = request.size};
  if (plan.size > 1) {
    const Graph single = trace_alone(model, wanted, like, 1);
    for (const ValueId output : single.outputs) plan.output_types.push_back(single.type(output));
    plan.as_copies = !takes_a_batch(model, wanted, like, single, plan.size);
    if (plan.as_copies) plan.size = request.size_as_copies;
    require(!plan.as_copies || plan.size <= kMaxBatch,
            "the model can't take a batch of {}, and at most {} copies run side by side", plan.size, kMaxBatch);
  }
  const Index most_bytes = std::max(kMostBatchPictureBytes, request.picture_bytes);
  plan.picture_capacity = picture_capacity(std::min(request.picture_bytes * plan.size, most_bytes));

  GraphBuilder builder;
  std::vector<ValueId> inputs;
  for (const Feed& feed : like) {
    inputs.push_back(feed.picture ? add_preprocessing(builder, *feed.picture, plan.size, plan.picture_capacity)
                                  : builder.input(stacked(feed.type, plan.size)));
  }
  const Trace trace = plan.as_copies && plan.size > 1 ? trace_copies(builder, model, wanted, like, inputs, plan.size)
                                                      : model.trace(builder, inputs, wanted);
  plan.graph = builder.finish(trace.outputs);
  plan.output_orders = trace.output_orders;
  if (request.size == 1) {
    for (const ValueId output : plan.graph.outputs) plan.output_types.push_back(plan.graph.type(output));
  }
  return plan;
}

}  // namespace runner
