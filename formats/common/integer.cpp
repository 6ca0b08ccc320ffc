#include "formats/common/integer.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/base/error.h"
#include "core/builder/idioms.h"
#include "core/builder/validate.h"

namespace runner {
namespace {

ValueId ones(GraphBuilder& graph, const Shape& shape) {
  graph.spend(element_count(shape) / 4);
  QuantisedValues values{.codes = std::vector<std::int8_t>(element_count(shape), 1)};
  return graph.constant(std::make_shared<Constant>(TensorType{DType::Int8, shape}, std::move(values)));
}

double as_code(double number) {
  return static_cast<double>(std::clamp<Index>(truncated(number), -128, 127));
}

bool is_uniform(const std::vector<float>& numbers) {
  return std::ranges::adjacent_find(numbers, std::not_equal_to()) == numbers.end();
}

/// The input of the newest node, if that is a ReLU and gives `x`.
std::optional<ValueId> just_rectified(const Graph& graph, ValueId x) {
  if (graph.nodes.empty() || graph.nodes.back().output != x) return std::nullopt;
  const auto* elementwise = std::get_if<Elementwise>(&graph.nodes.back().op);
  const Expression relu{{.op = ScalarOp::Input}, {.op = ScalarOp::Relu}};
  if (elementwise == nullptr || elementwise->expression != relu) return std::nullopt;
  return graph.nodes.back().inputs[0];
}

}  // namespace

std::optional<Real> Int8Formula::along_axis(const std::vector<float>& numbers, int axis) {
  if (is_uniform(numbers)) return std::nullopt;
  const Shape shape = graph_.shape(writer_.inputs().front());
  const int rank = static_cast<int>(shape.size());
  const Index extent = shape[resolve_axis(axis, rank)];
  require(std::ssize(numbers) >= extent, "it has {} scales for {} channels", numbers.size(), extent);
  graph_.spend(extent);
  const ValueId vector = graph_.constant(Tensor::of_floats({extent}, std::span(numbers).first(extent)));
  return input(runner::along_axis(graph_, vector, axis, rank));
}

Real Int8Formula::times(Real x, const std::vector<float>& factors, int axis) {
  require(!factors.empty(), "its scales are missing");
  const std::optional<Real> each = along_axis(factors, axis);
  return each ? x * *each : x * factors.front();
}

Real Int8Formula::plus(Real x, const std::vector<float>& addends, int axis) {
  const std::optional<Real> each = along_axis(addends, axis);
  return each ? x + *each : addends.empty() ? x : x + addends.front();
}

ValueId Int8Formula::floats(Real /*result*/) {
  return finish(DType::Float32);
}

ValueId Int8Formula::codes(Real whole, const Grid& grid) {
  whole.apply(ScalarOp::ToInt).clamp(as_code(grid.low), as_code(grid.high));
  return finish(DType::Int8);
}

ValueId Int8Formula::lifted_codes(Real lifted, const Grid& grid) {
  lifted.quantised(as_code(grid.low), as_code(grid.high));
  return finish(DType::Int8);
}

ValueId Int8Formula::finish(DType dtype) {
  Shape shape;
  for (const ValueId value : writer_.inputs()) shape = broadcast_shapes(shape, graph_.shape(value));
  return graph_.add(writer_.op(), writer_.inputs(), {dtype, shape});
}

ValueId quantise(GraphBuilder& graph, ValueId x, const Grid& grid) {
  Int8Formula formula(graph);
  // A ReLU only raises the lowest code, which costs nothing.
  if (const std::optional<ValueId> source = just_rectified(graph.graph(), x); source && grid.scale > 0) {
    Grid range = grid;
    range.low = std::max(grid.low, std::floor(grid.zero + 0.5));
    return formula.quantised(formula.input(*source), range);
  }
  return formula.quantised(formula.input(x), grid);
}

ValueId dequantise(GraphBuilder& graph, ValueId codes, const Grid& grid) {
  Int8Formula formula(graph);
  return formula.floats(formula.input(codes, grid));
}

Real convolve_in_integers(Int8Formula& formula, ValueId x, const IntegerFilters& filters, ConvolutionPlan plan,
                          const Grid& from, const std::optional<Grid>& to) {
  GraphBuilder& graph = formula.graph();
  const std::vector<std::int8_t>& codes = filters.codes->quantised()->codes;
  const Index outputs = plan.weight_shape[0], depth = std::ssize(codes) / outputs;
  require(std::ssize(filters.scales) >= outputs && (filters.bias.empty() || std::ssize(filters.bias) >= outputs),
          "{} scales and {} biases don't suit {} output channels", filters.scales.size(), filters.bias.size(), outputs);
  require(from.zero >= -128 && from.zero <= 127, "its input's zero point, {}, is not an 8-bit number", from.zero);
  // Each trip of a loop sums the codes again.
  graph.spend(std::ssize(codes) / 256 + (std::ssize(filters.scales) + std::ssize(filters.bias)) / 16);
  plan.convolution.pad_value = static_cast<int>(std::lround(from.zero));

  // With x's zero point multiplied out, the result is `sum(q * code) * factor + sum(q) * window_factor + addend`.
  const Grid unit = to.value_or(Grid{});
  const double step = from.scale * unit.reciprocal(), start = to ? to->zero + Int8Formula::kLift : 0;
  std::vector<float> factors(outputs), window_factors(outputs), addends(outputs);
  for (Index o = 0; o < outputs; ++o) {
    const double offset = filters.offsets.empty() ? 0 : filters.offsets[o];
    const double code_sum = std::accumulate(&codes[o * depth], &codes[o * depth] + depth, 0.0);
    const double weight_sum = code_sum * filters.scales[o] + static_cast<double>(depth) * offset;
    const double bias = filters.bias.empty() ? 0 : filters.bias[o];
    factors[o] = static_cast<float>(step * filters.scales[o]);
    window_factors[o] = static_cast<float>(step * offset);
    addends[o] = static_cast<float>(bias * unit.reciprocal() - step * from.zero * weight_sum + start);
  }

  const auto sums = [&](ValueId weights) { return graph.convolution(x, weights, plan.convolution, plan.output_size); };
  Real y =
      formula.times(formula.input(sums(graph.reshape(graph.constant(filters.codes), plan.weight_shape))), factors, 1);
  if (std::ranges::any_of(window_factors, [](float factor) { return factor != 0; })) {
    Shape shape = plan.weight_shape;
    if (plan.convolution.groups == 1) shape[0] = 1;
    y = y + formula.times(formula.input(sums(ones(graph, shape))), window_factors, 1);
  }
  return formula.plus(y, addends, 1);
}

}  // namespace runner
