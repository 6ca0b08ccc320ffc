#include "ops/lowering/launch.h"

#include <algorithm>
#include <array>
#include <bit>

#include "core/base/arithmetic.h"
#include "core/base/error.h"

namespace runner {

Index room_for_operands(Index own_inputs, const Capabilities& device) {
  return std::min<Index>(kMaxEpilogueOperands, device.max_buffers - kImplicitBindings - 1 - own_inputs);
}

Index room_for_operands(const Graph& graph, const Node& node, const Capabilities& device) {
  if (is_one_of<Elementwise>(node.op)) return room_for_operands(1, device);
  // A scatter also reads its rows' order, and a norm may read its chunks' moments.
  Index inputs = std::ssize(node.inputs) + (is_one_of<Scatter, Normalize>(node.op) ? 1 : 0);
  if (is_one_of<Convolution, MatMul>(node.op)) {
    const ConstantPtr& weights = graph.constant(node.inputs[1]);
    if (!weights || weights->quantised() != nullptr) ++inputs;  // What is no constant may be a view of one.
  }
  return room_for_operands(inputs, device);
}

Result Result::permuted(const Order& order) const {
  Result result = *this;
  for (View& view : result.views) view = view.permuted(order);
  return result;
}

Result Result::split(const Shape& shape) const {
  Result result = *this;
  for (View& view : result.views) view = view.reshaped(shape).value();
  return result;
}

Result Result::then(const Result& last) const {
  const Index steps = std::ssize(expression), operands = std::ssize(views) - 1;
  Result both{last.views, expression};
  both.views.insert(both.views.begin() + 1, views.begin() + 1, views.end());
  for (Step step : last.expression) {
    const std::array earlier{&step.a, &step.b, &step.c};
    for (int i = 0; i < operand_count(step.op); ++i) *earlier[i] += steps;
    if (step.op == ScalarOp::Input && step.a > 0) step.a += operands;
    both.expression.push_back(step);
  }
  return both;
}

Launch::Launch(std::string kernel, Index threads) {
  dispatch_.kernel = std::move(kernel);
  set_threads(threads);
}

Launch& Launch::set_threads(Index threads) {
  threads_ = threads;
  return set("THREADS", threads);
}

Launch& Launch::set_bits(const ParameterName& name, std::uint32_t bits) {
  dispatch_.parameters.push_back({name, bits});
  return *this;
}

Launch& Launch::set(const ParameterName& name, Index value) {
  if (value > kMaxElements || value < -kMaxElements - 1) {
    fail(Fault::BadInput, "{} is {}, past the 32-bit limit of kernels", name.text(), value);
  }
  return set_bits(name, static_cast<std::uint32_t>(value));
}

Launch& Launch::set_float(const ParameterName& name, float value) {
  return set_bits(name, std::bit_cast<std::uint32_t>(value));
}

Launch& Launch::set_each(const ParameterName& name, std::span<const Index> values) {
  for (std::size_t i = 0; i < values.size(); ++i) set(name.numbered(i), values[i]);
  return *this;
}

Launch& Launch::set_extent(const ParameterName& name, Index extent) {
  set(name, extent).dispatch_.parameters.back().held = extent == 1;
  return *this;
}

Launch& Launch::set_extents(std::span<const Index> extents) {
  for (std::size_t i = 0; i < extents.size(); ++i) set_extent(ParameterName("EXTENT").numbered(i), extents[i]);
  return *this;
}

Launch& Launch::hold(std::string_view start) {
  for (Parameter& parameter : dispatch_.parameters) parameter.held |= parameter.name.text().starts_with(start);
  return *this;
}

Launch& Launch::hold_alignments() {
  for (Parameter& parameter : dispatch_.parameters) {
    parameter.held |= parameter.name.text().ends_with("_vector") || parameter.name.text().ends_with("_wide");
  }
  return *this;
}

Launch& Launch::bind(const std::string& name, const View& view, Access access, int lanes) {
  constexpr int kAxes = 6;
  if (view.rank() > kAxes) fail(Fault::Internal, "tensor {} of kernel {} has too many axes", name, dispatch_.kernel);
  std::array<Index, kAxes> strides{};
  double elements = 1;
  Index last = view.offset;
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (view.shape[axis] == 1 || view.strides[axis] == 0) continue;
    strides[kAxes - view.rank() + axis] = view.strides[axis];
    elements *= static_cast<double>(view.shape[axis]);
    last += (view.shape[axis] - 1) * std::max<Index>(view.strides[axis], 0);
  }
  constexpr Index kLongestLoad = 64;
  require(last < kMaxElements - kLongestLoad, "tensor {} reaches past the 32-bit limit of kernels", name);
  set({name, "_type"}, static_cast<Index>(view.storage));
  set({name, "_vector"}, lanes == 4 && strides.back() == 1 && view.has_vectors(view.rank() - 1, 4));
  set({name, "_wide"}, lanes == 4 && strides.back() == 1 && view.has_vectors(view.rank() - 1, 8));
  set_each({name, "_stride"}, strides);
  for (Parameter& stride : std::span(dispatch_.parameters).last(kAxes)) stride.held = stride.bits <= 1;
  dispatch_.bindings.push_back({name, view.buffer, view.offset, access});
  dispatch_.bytes += elements * static_cast<double>(bytes_per_element(view.storage));
  return *this;
}

Launch& Launch::result(const Result& result, int lanes, Access access) {
  if (result.expression.size() > kMaxEpilogueSteps || result.views.size() > kMaxEpilogueOperands + 1) {
    fail(Fault::Internal, "the epilogue of kernel {} is too long", dispatch_.kernel);
  }
  bind("y", result.output(), access, lanes);
  for (std::size_t i = 1; i < result.views.size(); ++i) read(format("operand{}", i), result.views[i], lanes);
  set("OPERAND_COUNT", std::ssize(result.views) - 1);
  set("STEP_COUNT", std::ssize(result.expression));
  std::uint64_t used_ops = 0;
  for (std::size_t i = 0; i < result.expression.size(); ++i) {
    const Step& step = result.expression[i];
    used_ops |= std::uint64_t{1} << static_cast<int>(step.op);
    set(ParameterName("code").numbered(i),
        static_cast<int>(step.op) | step.on_integers << 7 | step.a << 8 | step.b << 16 | step.c << 24);
    if (step.op == ScalarOp::Constant) set_bits(ParameterName("bits").numbered(i), step.bits);
  }
  return set_bits("USED_OPS0", used_ops).set_bits("USED_OPS1", used_ops >> 32);
}

Launch& Launch::results(const Result& inner, const Result& last) {
  result(inner.then(last));
  return set("INNER_STEPS", std::ssize(inner.expression)).set("INNER_OPERANDS", std::ssize(inner.views) - 1);
}

Dispatch Launch::in_groups(Index groups) {
  if (groups > kMaxElements) fail(Fault::BadInput, "{} workgroups are past the limit of {}", groups, kMaxElements);
  dispatch_.groups = groups;
  return std::move(dispatch_);
}

GenericForm Launch::as_generic(Index groups) {
  return {in_groups(groups).parameters, groups};
}

Dispatch Launch::over_items(Index items) {
  return set("WORK_ITEMS", items).in_groups(divide_up(items, threads_));
}

Choice::Choice(const Target& target, std::string its_problem) : problem(std::move(its_problem)) {
  if (!target.alternative.empty()) problem += " with " + target.alternative;
  if (const auto tuned = target.tuned.find(problem); tuned != target.tuned.end()) measured = tuned->second;
}

std::size_t Choice::pick() {
  if (const auto found = std::ranges::find(variants, measured); found != variants.end())
    picked = found - variants.begin();
  return picked;
}

void Choice::record(Dispatch& dispatch) const {
  dispatch.variant = variants[picked];
  if (variants.size() == 1) return;
  dispatch.problem = problem;
  dispatch.variants = variants;
}

}  // namespace runner
