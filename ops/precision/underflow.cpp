#include "ops/precision/underflow.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "ops/passes/formula.h"
#include "ops/precision/constants.h"

namespace runner {
namespace {

/// Half the step between fp16's subnormal numbers.
constexpr double kUnderflowNoise = 0x1p-25;
/// Noise is harmless in a tensor that is this many times larger.
constexpr double kSignalToNoise = 512;
/// Gains are estimates, whose errors would compound. So noise is checked once it has grown this far.
constexpr double kMostNoise = 64 * kUnderflowNoise;
/// What a gate is taken to multiply.
constexpr double kGatedMagnitude = 4;
/// With a smaller epsilon, a normalisation can raise the noise of a tiny line to a thousandth of its result.
constexpr double kLeastSafeEpsilon = 1e-9;
constexpr double kUnbounded = std::numeric_limits<double>::infinity();

/// What is known of a value's magnitude without running.
struct Level {
  double noise = 0;
  double size = 0;  ///< It is typically at least this large, whatever the inputs. 0 if that isn't known.
  double bound = kUnbounded;
  bool is_constant = false;  ///< Then `size` is its root mean square.

  Level scaled(double factor) const { return {noise * factor, size * factor, bound == 0 ? 0 : bound * factor}; }
  Level heard() const { return noise * kSignalToNoise <= size ? Level{0, size, bound, is_constant} : *this; }
};

constexpr Level kWholeNumbers{.size = 1};

/// Of a tensor that takes each element from one of the two.
Level either(const Level& a, const Level& b) {
  const double size = a.bound == 0 ? b.size : b.bound == 0 ? a.size : std::min(a.size, b.size);
  return {std::max(a.noise, b.noise), size, std::max(a.bound, b.bound)};
}

Level sum_of(const Level& a, const Level& b) {
  return Level{std::hypot(a.noise, b.noise), std::max(a.size, b.size), a.bound + b.bound}.heard();
}

/// Whether more weights are faint than chance explains, and enough to fill half of a line of `depth`.
bool may_have_faint_line(const Constant& weights, Index depth) {
  const Constant::Magnitudes& found = weights.magnitudes();
  if (found.faint == 0) return false;
  const double by_chance =
      static_cast<double>(element_count(weights.type().shape)) * Constant::Magnitudes::kFaint / found.root_mean_square;
  return static_cast<double>(found.faint) > 4 * by_chance + static_cast<double>(depth) / 2;
}

class NoiseTracer {
 public:
  NoiseTracer(const Graph& graph, const std::vector<Need>& needs, std::span<const Width> widths)
      : graph_(graph),
        needs_(needs),
        widths_(widths),
        levels_(graph.values.size()),
        makers_(graph.values.size()),
        is_uneven_(graph.values.size()) {
    risks_.is_noisy.resize(graph.values.size());
    risks_.has_faint_weights.resize(graph.values.size());
  }

  UnderflowRisks run() {
    for (const ValueId input : graph_.inputs) store(input, {});
    for (const Node& node : graph_.nodes) {
      if (is_view(node.op)) {
        is_uneven_[node.output] = is_uneven_[node.inputs[0]];
        levels_[node.output] = level_of_part(node, level_of(node.inputs[0]));
        risks_.is_noisy[node.output] = levels_[node.output].noise > 0 || is_uneven_[node.output];
        makers_[node.output] = makers_[node.inputs[0]];
        continue;
      }
      const std::size_t earlier = risks_.checkpoints.size();
      check_reads(node, kMostNoise);
      needs_silence_ = false;
      Level level = result_of(node);
      if (needs_silence_) {
        check_reads(node, 0);
        level = result_of(node);
      }
      for (Checkpoint& point : std::span(risks_.checkpoints).subspan(earlier))
        point.is_rescaled_by_line = rescales_lines(node);
      makers_[node.output] = &node;
      note_unevenness(node);
      store(node.output, level_of_part(node, level));
    }
    for (const ValueId output : graph_.outputs) check(output, 0, "output");
    return std::move(risks_);
  }

 private:
  Level level_of(ValueId value) const {
    if (is_integer(graph_.dtype(value))) return kWholeNumbers;
    const ConstantPtr& constant = graph_.constant(value);
    if (!constant) return levels_[value];
    return {0, constant->magnitudes().root_mean_square, constant->largest(), true};
  }

  bool has_faint_factors(const Node& node) const {
    if (node.epilogue.expression.empty() && !is_one_of<Elementwise>(node.op)) return false;
    const Formula formula = formula_of(node);
    const auto is_faint = [&](int position) {
      const Step& step = formula.expression[position];
      const Constant* factors = step.op == ScalarOp::Input ? constants_[formula.inputs[step.a]] : nullptr;
      return factors != nullptr && may_have_faint_line(*factors, 1);
    };
    return std::ranges::any_of(formula.expression, [&](const Step& step) {
      return step.op == ScalarOp::Multiply && (is_faint(step.a) || is_faint(step.b));
    });
  }

  /// Faint weights or factors make a result uneven, until a normalisation or a later product's bias.
  void note_unevenness(const Node& node) {
    const ValueId y = node.output;
    if (is_integer(graph_.dtype(y))) return;
    if (!float_factors(graph_, node).empty() && !needs_[y].fp32_product) {
      const Constant* weights = constants_[node.inputs[1]];
      risks_.has_faint_weights[y] = weights != nullptr && may_have_faint_line(*weights, depth_of(node));
    }
    const bool evens = is_one_of<Normalize>(node.op) || (is_product(node) && !node.epilogue.operands.empty());
    is_uneven_[y] = risks_.has_faint_weights[y] || (needs_[y].is_narrowed && has_faint_factors(node)) ||
                    (!evens && std::ranges::any_of(values_read(node), [&](ValueId x) { return is_uneven_[x]; }));
  }

  /// Of a node's result, which would have the `whole` level if the node took all of its input.
  Level level_of_part(const Node& node, const Level& whole) const {
    const bool cuts = is_one_of<Slice, Strided, Gather>(node.op) &&
                      element_count(graph_.shape(node.output)) < element_count(graph_.shape(node.inputs[0]));
    return cuts && is_uneven_[node.inputs[0]] ? Level{std::max(whole.noise, kMostNoise), 0, whole.bound} : whole;
  }

  /// The length of a product's sums.
  Index depth_of(const Node& node) const {
    if (!is_one_of<Convolution>(node.op)) return graph_.shape(node.inputs[0]).back();
    return element_count(graph_.shape(node.inputs[1])) / graph_.shape(node.output)[1];
  }

  /// A normalisation that is spelt out shows as a sensitive value: its norm is a divisor. The other sensitive values,
  /// such as phases and positions, matter element by element too.
  bool rescales_lines(const Node& node) const {
    const auto* normalize = std::get_if<Normalize>(&node.op);
    return normalize != nullptr ? normalize->epsilon < kLeastSafeEpsilon : widths_[node.output].stored;
  }

  void store(ValueId value, Level level) {
    if (needs_[value].is_narrowed && level.bound != 0) level.noise = std::hypot(level.noise, kUnderflowNoise);
    levels_[value] = level.heard();
    risks_.is_noisy[value] = level_of(value).noise > 0 || is_uneven_[value];
  }

  /// Later nodes may take a value that has been checked to be large enough, though only as a whole.
  void check(ValueId value, double tolerated, const std::string& reader) {
    const Level level = level_of(value);
    if (level.noise <= tolerated) return;
    const double least = std::min<double>(level.noise * kSignalToNoise, std::numeric_limits<float>::max());
    const Node* maker = makers_[value];
    risks_.checkpoints.push_back({value, maker != nullptr ? maker->name : reader, static_cast<float>(least)});
    levels_[value] = {0, least, level.bound};
    is_uneven_[value] = true;
  }

  void check_reads(const Node& node, double tolerated) {
    for (const ValueId value : node.inputs) check(value, tolerated, node.name);
    for (const ValueId value : node.epilogue.operands) check(value, tolerated, node.name);
  }

  /// For an op whose gain isn't known. If its operand is noisy, the node's inputs are checked first.
  void expect_silent(const Level& level) { needs_silence_ |= level.noise > 0; }
  /// For an op that sees its operand on a scale of 1, as an exponential does.
  void expect_quiet(const Level& level) { expect_silent(sum_of(level, kWholeNumbers)); }

  Level product_of(const Level& a, const Level& b) {
    const auto through = [&](const Level& x, const Level& factor) {
      if (x.noise == 0) return 0.0;
      if (factor.is_constant) return x.noise * factor.size;
      if (factor.bound != kUnbounded) return x.noise * factor.bound;
      if (x.bound == kUnbounded) expect_silent(x);
      return x.noise * kGatedMagnitude;
    };
    const double bound = a.bound == 0 || b.bound == 0 ? 0 : a.bound * b.bound;
    return {std::hypot(through(a, b), through(b, a)), a.size * b.size, bound};
  }

  Level dot_product(const Level& a, const Level& b, Index depth) {
    const Level sum = product_of(a, b).scaled(std::sqrt(static_cast<double>(depth)));
    return {sum.noise, sum.size, sum.bound == 0 ? 0 : kUnbounded};
  }

  Level step_level(ScalarOp op, const Level& a, const Level& b, const Level& c) {
    using enum ScalarOp;
    switch (op) {
      case ToFloat:
      case Abs:
      case Negate: return a;
      case Relu:
      case LeakyRelu:
      case Silu:
      case HardSwish:
      case Gelu:
      case GeluTanh: return {a.noise, a.size / 2, a.bound};
      case Sin:
      case Tanh:
      case Erf: return {a.noise, std::min(a.size, 0.5), 1};
      case Cos:
      case Sigmoid: expect_quiet(a); return {.bound = 1};
      case Exp:
      case Softplus: expect_quiet(a); return {};
      case Floor:
      case Ceil:
      case Round:
      case RoundEven:
      case ToInt:
      case Quantise: expect_quiet(a); return kWholeNumbers;
      case Equal:
      case NotEqual:
      case Less:
      case LessEqual: expect_silent(sum_of(a, b)); return {.size = 1, .bound = 1};
      case Add:
      case Subtract: return sum_of(a, b);
      case Square: return product_of(a, a);
      case Multiply: return product_of(a, b);
      case Maximum: return either(a, b);
      case Select: return either(b, c);
      case Minimum: {
        Level least = either(a, b);
        // It ends a clamp, as in a hard sigmoid.
        if (b.is_constant && b.bound > 0) least.bound = std::min(least.bound, b.bound);
        return least;
      }
      case Divide:
        if (b.is_constant && b.size == b.bound && b.size > 0) return a.scaled(1 / b.size);
        [[fallthrough]];
      default:
        expect_silent(a);
        expect_silent(b);
        return {};
    }
  }

  Level kernel_level(const Node& node) {
    const auto input = [&](std::size_t position) { return level_of(node.inputs[position]); };
    const auto count = [&](ValueId value) { return element_count(graph_.shape(value)); };
    const Shape& shape = graph_.shape(node.inputs[0]);
    Level x = input(0);
    if (is_one_of<Convolution>(node.op) && node.inputs.size() > 2) x = product_of(x, input(2));
    if (is_one_of<Convolution, MatMul>(node.op)) return dot_product(x, input(1), depth_of(node));
    if (is_one_of<Attention>(node.op)) {
      expect_quiet(dot_product(x, input(1), shape.back()));
      return {input(2).noise, input(2).size / std::sqrt(static_cast<double>(graph_.shape(node.inputs[2])[2]))};
    }
    if (const auto* softmax = std::get_if<Softmax>(&node.op)) {
      expect_quiet(x);
      return {.size = 1 / static_cast<double>(shape[softmax->axis]), .bound = 1};
    }
    if (const auto* normalize = std::get_if<Normalize>(&node.op)) {
      expect_silent(x);
      return {.size = x.size > 0 ? x.size / std::sqrt(x.size * x.size + std::abs(normalize->epsilon)) : 0};
    }
    if (const auto* reduce = std::get_if<Reduce>(&node.op)) {
      const double growth =
          std::sqrt(static_cast<double>(count(node.inputs[0])) / static_cast<double>(count(node.output)));
      if (reduce->kind == Reduce::Kind::Sum) return {x.noise * growth, x.size};
      if (reduce->kind == Reduce::Kind::Mean) return {x.noise, x.size / growth, x.bound};
      if (reduce->kind == Reduce::Kind::Product) {
        expect_silent(x);
        return {};
      }
    }
    if (const auto* scan = std::get_if<CumSum>(&node.op)) {
      return {x.noise * std::sqrt(static_cast<double>(shape[scan->axis])), x.size};
    }
    if (is_one_of<Recurrence>(node.op)) {
      for (std::size_t i = 1; i < node.inputs.size(); ++i) expect_silent(input(i));
      return {};
    }
    if (is_one_of<ArgReduce, TopK>(node.op)) expect_silent(x);
    if (is_one_of<Scatter>(node.op)) return either(x, input(2));
    if (is_one_of<Concat, Overlay>(node.op)) {
      for (const ValueId part : node.inputs) x = either(x, level_of(part));
    }
    return {x.noise, x.size, x.bound};
  }

  Level result_of(const Node& node) {
    const bool is_formula = is_one_of<Elementwise>(node.op);
    const Level own = is_formula ? Level{} : kernel_level(node);
    if (!is_formula && node.epilogue.expression.empty()) return own;
    const auto [expression, inputs] = formula_of(node);
    std::vector<Level> steps;
    steps.reserve(expression.size());
    for (const Step& step : expression) {
      const auto operand = [&](int which, int position) {
        return which < operand_count(step.op) ? steps[position] : Level{};
      };
      if (step.op == ScalarOp::Input) {
        steps.push_back(inputs[step.a] == kOwnResult ? own : level_of(inputs[step.a]));
      } else if (step.on_integers && step.op != ScalarOp::ToFloat) {
        steps.push_back(kWholeNumbers);
      } else if (step.op == ScalarOp::Constant) {
        const float number = std::abs(std::bit_cast<float>(step.bits)), finite = std::isfinite(number) ? number : 0;
        steps.push_back({0, finite, finite, true});
      } else {
        steps.push_back(step_level(step.op, operand(0, step.a), operand(1, step.b), operand(2, step.c)));
      }
    }
    return steps.back();
  }

  const Graph& graph_;
  const ConstantsBehind constants_{graph_};
  const std::vector<Need>& needs_;
  const std::span<const Width> widths_;
  std::vector<Level> levels_;
  std::vector<const Node*> makers_;  ///< Through any views.
  std::vector<bool> is_uneven_;      ///< A part of the value may be far smaller than the whole, and have underflowed.
  bool needs_silence_ = false;
  UnderflowRisks risks_;
};

}  // namespace

UnderflowRisks find_underflow_risks(const Graph& graph, const std::vector<Need>& needs, std::span<const Width> widths) {
  return NoiseTracer(graph, needs, widths).run();
}

}  // namespace runner
