#include "runtime/batch/batch_plan.h"

#include <algorithm>
#include <bit>
#include <limits>

#include "core/base/error.h"
#include "core/builder/builder.h"
#include "core/graph/uses.h"
#include "core/model/host_values.h"
#include "core/model/independence.h"
#include "runtime/batch/merged_copies.h"

namespace runner {
namespace {

constexpr Index kMostCopies = 1024;
/// Fewer elements than this reach the host sooner than the device could count those that are not finite.
constexpr Index kLeastElementsLeftBehind = Index{1} << 14;

/// Several items go through the graph as it is written, which is what the proof of their independence is about.
Trace trace_items(GraphBuilder& builder, const Model& model, std::span<const std::string> wanted,
                  std::span<const ValueId> inputs, Index count) {
  HostValues host(builder, nullptr);
  return count == 1 ? model.trace(builder, host, inputs, wanted)
                    : model.trace_as_written(builder, host, inputs, wanted);
}

std::vector<ValueId> add_inputs(GraphBuilder& builder, std::span<const Feed> like, Index count) {
  std::vector<ValueId> inputs;
  for (const Feed& feed : like) inputs.push_back(builder.input(stacked(feed.type, count)));
  return inputs;
}

bool takes_a_batch(const Model& model, std::span<const std::string> wanted, std::span<const Feed> like,
                   const Graph& single, Index count) {
  try {
    GraphBuilder builder;
    const Trace trace = trace_items(builder, model, wanted, add_inputs(builder, like, count), count);
    return computes_each_item_alone(single, builder.finish(trace.outputs), count);
  } catch (const Error&) {
    return false;  // As when a Reshape has a batch of 1 written into it.
  }
}

bool can_merge_copies(std::span<const Feed> like, const Graph& single, Index count) {
  try {
    GraphBuilder builder;
    return add_merged_copies(builder, single, add_inputs(builder, like, count), count).has_value();
  } catch (const Error&) {
    return false;  // As when the items' axis would be one too many.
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

/// Up to this many items, a batch takes little longer than one item does, so a short one wastes little.
Index items_that_fill(const Graph& single, Index layer_elements) {
  Index layers = 0, elements = 1;
  for (const Node& node : single.nodes) {
    if (is_view(node.op)) continue;
    ++layers;
    elements += element_count(single.shape(node.output));
  }
  return static_cast<Index>(std::bit_floor<std::uint64_t>(std::max<Index>(layer_elements * layers / elements, 1)));
}

ValueId count_nonfinite(GraphBuilder& builder, ValueId output, Index items) {
  const Index length = element_count(builder.shape(output)) / items;
  if (is_integer(builder.dtype(output)) || length == 0) return builder.constant(Tensor({DType::Int32, {items, 1}}));
  const ValueId size = builder.apply(ScalarOp::Abs, {builder.reshape(output, {items, length})});
  const ValueId finite = builder.apply_scalar(ScalarOp::LessEqual, size, std::numeric_limits<float>::max());
  return builder.reduce(builder.apply_scalar(ScalarOp::Equal, finite, 0), Reduce::Kind::Sum, {1});
}

/// Gives the outputs of the plan's graph.
std::vector<ValueId> add_tail(GraphBuilder& builder, const Tail& tail, std::vector<ValueId> outputs, BatchPlan& plan) {
  if (!tail.add) return outputs;
  builder.set_layer("postprocessing");
  const std::vector<ValueId> reduced = tail.add(builder, outputs, plan.item);
  Index elements = 0;
  for (const TensorType& type : plan.item.outputs) elements += element_count(type.shape);
  if (!tail.keeps_outputs && !reduced.empty() && elements >= kLeastElementsLeftBehind)
    plan.left_behind = outputs.size();
  for (std::size_t index = 0; index < plan.left_behind; ++index) {
    outputs.push_back(count_nonfinite(builder, outputs[index], plan.size));
  }
  outputs.insert(outputs.end(), reduced.begin(), reduced.end());
  if (!reduced.empty()) plan.suffices = tail.suffices;
  return outputs;
}

Tensor share_of(const Tensor& all, Index place, const Shape& shape) {
  return all.part(place * element_count(shape), shape);
}

/// Nothing if they don't suffice.
std::vector<Tensor> reduced_at(Index place, const BatchPlan& plan, std::span<const Tensor> results) {
  std::vector<Tensor> reduced;
  for (const Tensor& all : results.subspan(plan.item.outputs.size() + plan.left_behind)) {
    Shape shape = all.shape();
    shape.at(0) /= plan.size;
    reduced.push_back(share_of(all, place, shape));
  }
  if (plan.suffices && !plan.suffices(reduced)) reduced.clear();
  return reduced;
}

}  // namespace

BatchLayout choose_layout(const Model& model, std::span<const std::string> wanted, std::span<const Feed> like,
                          const BatchRequest& request) {
  if (request.size == 1) return {};
  GraphBuilder builder;
  const Trace trace = trace_items(builder, model, wanted, add_inputs(builder, like, 1), 1);
  BatchLayout layout{.size = request.size, .single = builder.finish(trace.outputs), .orders = trace.output_orders};
  const Graph& single = layout.single;
  if (request.layer_elements) layout.size = std::min(layout.size, items_that_fill(single, *request.layer_elements));
  if (layout.size == 1) return {};
  if (takes_a_batch(model, wanted, like, single, layout.size)) return layout;
  const bool merges = can_merge_copies(like, single, layout.size);
  layout.kind = merges ? BatchLayout::Kind::MergedCopies : BatchLayout::Kind::Copies;
  if (merges) return layout;
  layout.size = std::min(layout.size, request.size_as_copies);
  require(layout.size <= kMostCopies, "the model can't take a batch of {}, and at most {} copies run side by side",
          layout.size, kMostCopies);
  return layout;
}

BatchPlan plan_batch(const Model& model, std::span<const std::string> wanted, std::span<const Feed> like,
                     const BatchLayout& layout, Index picture_bytes, const Tail& tail) {
  BatchPlan plan{.size = layout.size, .picture_capacity = picture_capacity(picture_bytes)};
  GraphBuilder builder;
  std::vector<ValueId> inputs;
  for (const Feed& feed : like) {
    plan.item.inputs.push_back(feed.type);
    inputs.push_back(feed.picture ? add_preprocessing(builder, *feed.picture, plan.size, plan.picture_capacity)
                                  : builder.input(stacked(feed.type, plan.size)));
  }
  Trace trace;
  if (layout.kind == BatchLayout::Kind::MergedCopies) {
    trace = {*add_merged_copies(builder, layout.single, inputs, plan.size), layout.orders};
  } else if (layout.kind == BatchLayout::Kind::Copies && plan.size > 1) {
    trace = trace_copies(builder, model, wanted, like, inputs, plan.size);
  } else {
    trace = trace_items(builder, model, wanted, inputs, plan.size);
  }
  plan.item.orders = trace.output_orders;
  if (!like.empty() && like.front().picture) plan.item.conversion = like.front().picture->conversion;
  if (plan.size > 1) {
    for (const ValueId output : layout.single.outputs) plan.item.outputs.push_back(layout.single.type(output));
  } else {
    for (const ValueId output : trace.outputs) plan.item.outputs.push_back(builder.graph().type(output));
  }
  plan.graph = builder.finish(add_tail(builder, tail, trace.outputs, plan));
  return plan;
}

bool lacks_outputs(const BatchPlan& plan, std::span<const Tensor> results, Index items) {
  for (Index place = 0; place < items && plan.left_behind > 0 && plan.suffices; ++place) {
    if (reduced_at(place, plan, results).empty()) return true;
  }
  return false;
}

Outcome outcome_at(Index place, const BatchPlan& plan, std::span<const Tensor> results) {
  Outcome outcome{.orders = plan.item.orders, .types = plan.item.outputs, .reduced = reduced_at(place, plan, results)};
  for (std::size_t index = 0; index < outcome.types.size(); ++index) {
    if (plan.left_behind == 0 || outcome.reduced.empty()) {
      outcome.outputs.push_back(share_of(results[index], place, outcome.types[index].shape));
    } else {
      outcome.nonfinite.push_back(results[plan.left_behind + index].ints()[place]);
    }
  }
  return outcome;
}

}  // namespace runner
