#include "ops/lowering/lowering.h"

#include <algorithm>
#include <cstring>

#include "core/base/arithmetic.h"
#include "core/base/error.h"
#include "core/graph/describe.h"

namespace runner {
namespace {

constexpr Index kVectorBytes = 16;
constexpr std::size_t kMaxDispatches = 500'000;

Storage host_storage(DType dtype) {
  return is_integer(dtype) ? Storage::Int32 : Storage::Fp32;
}

View host_view(BufferId buffer, const TensorType& type) {
  return {buffer, host_storage(type.dtype), 0, type.shape, row_major_strides(type.shape)};
}

/// Whether neighbours along the order's fastest real axis are neighbours in memory.
bool is_contiguous(const View& view, const Order& order) {
  const auto axis = std::find_if(order.rbegin(), order.rend(), [&](int a) { return view.shape[a] > 1; });
  return axis == order.rend() || view.strides[*axis] == 1;
}

/// A part's order says nothing of an axis along which it has one element. Right behind the axis before it, that one
/// can later merge with its neighbours.
Order with_axis_in_turn(Order order, int axis) {
  if (axis == 0 || order.back() == axis || order.back() == axis - 1) return order;
  std::erase(order, axis);
  order.insert(std::ranges::find(order, axis - 1) + 1, axis);
  return order;
}

void remove_unused_buffers(Program& program) {
  std::vector<Buffer> kept;
  std::vector<BufferId> moved(program.buffers.size(), -1);
  const auto keep = [&](BufferId& buffer) {
    if (moved[buffer] < 0) {
      moved[buffer] = static_cast<BufferId>(kept.size());
      kept.push_back(std::move(program.buffers[buffer]));
    }
    buffer = moved[buffer];
  };
  std::ranges::for_each(program.inputs, keep);
  std::ranges::for_each(program.outputs, keep);
  for (Dispatch& dispatch : program.dispatches) {
    for (Binding& binding : dispatch.bindings) keep(binding.buffer);
  }
  program.buffers = std::move(kept);
}

}  // namespace

Lowering::Lowering(const Graph& graph, const Target& target, std::vector<Need> needs)
    : graph_(graph), target_(target), uses_(graph), needs_(std::move(needs)), views_(graph.values.size()) {
  for (const ValueId input : graph.inputs) {
    const bool halves = needs_[input].storage == Storage::Fp16;
    program_.inputs.push_back(add_buffer(Buffer::Role::Input, element_count(graph.shape(input)) * (halves ? 2 : 4)));
    program_.buffers.back().holds_halves = halves;
    program_.input_types.push_back(graph.type(input));
    views_[input] = host_view(program_.inputs.back(), graph.type(input));
    if (halves) views_[input]->storage = Storage::Fp16;
  }
  for (const ValueId output : graph.outputs) {
    output_positions_.try_emplace(output, program_.outputs.size());
    program_.outputs.push_back(add_buffer(Buffer::Role::Output, element_count(graph.shape(output)) * 4));
    program_.output_types.push_back(graph.type(output));
  }
}

BufferId Lowering::add_buffer(Buffer::Role role, Index bytes) {
  program_.buffers.push_back(
      {.role = role, .bytes = round_up(std::max<Index>(bytes, 1), kVectorBytes), .name = layer_});
  return static_cast<BufferId>(program_.buffers.size()) - 1;
}

BufferId Lowering::weights(const Digest& content, Index bytes, std::function<void(std::span<std::byte>)> fill) {
  const auto [entry, added] = weights_.try_emplace(content);
  if (added) {
    entry->second = add_buffer(Buffer::Role::Weights, bytes);
    program_.buffers.back().content = content;
    program_.buffers.back().fill = std::move(fill);
  }
  return entry->second;
}

View Lowering::view(ValueId value) {
  if (views_[value]) return *views_[value];
  const ConstantPtr& constant = graph_.constant(value);
  const Index count = element_count(graph_.shape(value));
  const BufferId buffer = weights(constant->digest(), count * 4, [constant, count](std::span<std::byte> memory) {
    std::ranges::fill(memory.subspan(count * 4), std::byte{0});
    if (is_integer(constant->type().dtype)) {
      std::ranges::copy(constant->tensor().bytes(), memory.begin());
    } else {
      constant->read(0, {reinterpret_cast<float*>(memory.data()), static_cast<std::size_t>(count)});
    }
  });
  constants_[buffer] = constant;
  return host_view(buffer, graph_.type(value));
}

ConstantPtr Lowering::constant_in(BufferId buffer) const {
  const auto found = constants_.find(buffer);
  return found == constants_.end() ? nullptr : found->second;
}

View Lowering::scratch(Shape shape, Storage storage, const Order& order, Index alignment) {
  Shape padded = shape;
  if (!order.empty()) padded[order.back()] = round_up(padded[order.back()], alignment);
  View view = lay_out(std::move(shape), storage, order, alignment);
  view.buffer = add_buffer(Buffer::Role::Scratch, element_count(padded) * bytes_per_element(storage));
  return view;
}

View Lowering::output_view(std::size_t index) const {
  return host_view(program_.outputs[index], program_.output_types[index]);
}

View Lowering::allocate(ValueId value, const Order& order) {
  const Need& need = needs_[value];
  const Shape& shape = graph_.shape(value);
  // Padding a picture's few channels would multiply its size, so products gather those instead.
  const bool padded = !order.empty() && order.back() == need.vector_axis && shape[order.back()] > 4;
  return scratch(shape, need.storage, order, padded ? kVectorBytes / bytes_per_element(need.storage) : 1);
}

View Lowering::place(ValueId value, const Order& order) {
  if (!views_[value]) {
    const std::optional<View> found = final_place(value, order);
    views_[value] = found && is_contiguous(*found, order) ? *found : allocate(value, order);
  }
  return *views_[value];
}

std::optional<View> Lowering::final_place(ValueId value, const Order& order) {
  // The search recurses down chains of views and concatenations, which a model can make as long as it likes.
  constexpr int kMaxNesting = 64;
  if (nesting_ == kMaxNesting) return std::nullopt;
  ++nesting_;
  std::optional<View> found = place_among_readers(value, order);
  --nesting_;
  return found;
}

std::optional<View> Lowering::place_among_readers(ValueId value, const Order& order) {
  const std::span<const int> readers = uses_.readers(value);
  if (uses_.is_output[value] && readers.empty()) {
    return output_view(output_positions_.at(value));
  }
  for (const int reader : readers) {
    const Node& node = graph_.nodes[reader];
    if (std::holds_alternative<Concat>(node.op)) return place_in_concat(value, node, order);
  }
  if (uses_.sole_reader(value) < 0) return std::nullopt;
  const Node& reader = graph_.nodes[readers[0]];
  if (const auto* permute = std::get_if<Permute>(&reader.op)) {
    const Order back = inverse(permute->order);
    Order permuted_order;
    for (const int axis : order) permuted_order.push_back(back[axis]);
    if (const auto found = final_place(reader.output, permuted_order)) return found->permuted(back);
  } else if (std::holds_alternative<Reshape>(reader.op)) {
    const Shape& to = graph_.shape(reader.output);
    const auto same = lay_out(graph_.shape(value), Storage::Fp32, order).reshaped(to);
    const auto found = final_place(reader.output, same ? same->order() : row_major(to.size()));
    if (found) return found->reshaped(graph_.shape(value));
  }
  return std::nullopt;
}

std::optional<View> Lowering::place_in_concat(ValueId value, const Node& concat, const Order& order) {
  const int axis = std::get<Concat>(concat.op).axis;
  auto& parts = concat_parts_[concat.output];
  if (parts.empty()) {
    Index start = 0;
    for (const ValueId part : concat.inputs) {
      ++parts.try_emplace(part, ConcatPart{start}).first->second.count;
      start += graph_.shape(part)[axis];
    }
  }
  const View whole = place(concat.output, graph_.shape(value)[axis] == 1 ? with_axis_in_turn(order, axis) : order);
  const bool write_only = program_.buffers[whole.buffer].role == Buffer::Role::Output;
  if (write_only ? uses_.sole_reader(value) < 0 || parts[value].count > 1 : whole.storage != needs_[value].storage) {
    return std::nullopt;
  }
  return whole.sliced(axis, parts[value].start, graph_.shape(value)[axis]);
}

Result Lowering::result(const Node& node, const Order& order) {
  const View output = place(node.output, order);
  Result result = inner_result(node);
  result.views.front() = output;
  return result;
}

Result Lowering::inner_result(const Node& node) {
  Result result{{host_view(-1, graph_.type(node.output))}, node.epilogue.expression};
  for (const ValueId operand : node.epilogue.operands) {
    result.views.push_back(view(operand).broadcast(graph_.shape(node.output)));
  }
  return result;
}

bool Lowering::only_fills_an_output(ValueId value) const {
  constexpr int kMostSteps = 4;
  for (int step = 0; step < kMostSteps && uses_.sole_reader(value) >= 0; ++step) {
    const Node& reader = graph_.nodes[uses_.sole_reader(value)];
    if (!is_one_of<Concat, Reshape>(reader.op)) return false;
    value = reader.output;
  }
  return uses_.is_output[value] && uses_.readers(value).empty();
}

Order Lowering::preferred_order(ValueId value, const Order& otherwise) const {
  if (only_fills_an_output(value)) return row_major(otherwise.size());
  const int axis = needs_[value].vector_axis;
  return axis < 0 || otherwise.back() == axis ? otherwise : axis_last(otherwise.size(), axis);
}

void Lowering::switch_target(Precision precision, const Alternative* alternative) {
  current_ = &target_;
  if (precision == target_.precision && alternative == nullptr) return;
  const auto [entry, added] = other_targets_.try_emplace({precision, alternative}, target_);
  Target& other = entry->second;
  current_ = &other;
  other.precision = precision;
  if (!added || alternative == nullptr) return;
  other.device = alternative->device;
  other.alternative = alternative->name;
  other.tiling_memo.reset();  // It holds rankings for the usual capabilities.
}

void Lowering::start(const Node& node) {
  layer_ = node.name;
  layer_problem_.clear();
  switch_target(needs_[node.output].fp32_product ? Precision::Fp32 : target_.precision, nullptr);
}

void Lowering::allow_alternatives(const Node& node) {
  if (target_.alternatives.empty() || !is_one_of<Convolution, MatMul>(node.op)) return;
  const Storage storage = operand_storage(target(), is_integer(graph_.dtype(node.inputs[0])));
  layer_problem_ = format("{} of {} and {} to {}, {}-bit", primitive_name(node.op),
                          to_string(graph_.shape(node.inputs[0])), to_string(graph_.shape(node.inputs[1])),
                          to_string(graph_.shape(node.output)), 8 * bytes_per_element(storage));
  const auto tuned = target_.tuned.find(layer_problem_);
  if (tuned == target_.tuned.end()) return;
  const auto found = std::ranges::find(target_.alternatives, tuned->second, &Alternative::name);
  if (found != target_.alternatives.end()) switch_target(target().precision, &*found);
}

void Lowering::add(Dispatch dispatch) {
  require(program_.dispatches.size() < kMaxDispatches, "the model is past the limit of {} dispatches", kMaxDispatches);
  if (const Index buffers = std::ssize(dispatch.bindings) + kImplicitBindings; buffers > device().max_buffers) {
    fail(Fault::Unsupported, "kernel {} needs {} storage buffers, and the device can bind {}", dispatch.kernel, buffers,
         device().max_buffers);
  }
  dispatch.layer = layer_;
  dispatch.layer_problem = layer_problem_;
  dispatch.subgroup_size = device().subgroup_size;
  if (!target_.sizes_vary) {
    dispatch.generic.reset();
  } else if (!dispatch.generic) {
    dispatch.generic = GenericForm{.groups = dispatch.groups};
  }
  program_.dispatches.push_back(std::move(dispatch));
}

Program Lowering::finish() {
  current_ = &target_;
  layer_problem_.clear();
  for (std::size_t i = 0; i < graph_.outputs.size(); ++i) {
    const ValueId output = graph_.outputs[i];
    if (element_count(graph_.shape(output)) == 0) continue;
    layer_ = uses_.producer[output] < 0 ? "output" : graph_.nodes[uses_.producer[output]].name;
    copy(*this, view(output), output_view(i));
  }
  remove_unused_buffers(program_);
  return std::move(program_);
}

}  // namespace runner
