// Exporters group the factors of an activation in many ways, so chains are brought to one algebraic form and compared.
#include <algorithm>
#include <cmath>
#include <map>
#include <numbers>
#include <set>

#include "ops/passes/patterns/patterns.h"
#include "ops/passes/patterns/rewriter.h"

namespace runner {
namespace {

using Cubic = std::array<double, 4>;  ///< Coefficients, from the constant up.

/// `factor(x) * (offset + gate(argument(x)))`, or `factor(x)` alone.
struct Form {
  Cubic factor{1};
  ScalarOp gate = ScalarOp::Input;  ///< Input for none. Maximum stands for a clamp to [low, high].
  Cubic argument{};
  double offset = 0, low = -INFINITY, high = INFINITY;

  bool is_polynomial() const { return gate == ScalarOp::Input; }
  bool has_constant_factor() const { return factor == Cubic{factor[0]}; }
  bool is_number() const { return is_polynomial() && has_constant_factor(); }
};

std::optional<Form> product(Form a, Form b) {
  if (a.is_polynomial()) std::swap(a, b);
  if (!b.is_polynomial()) return std::nullopt;
  std::array<double, 8> terms{};
  for (int i = 0; i < 4; ++i) {
    for (int j = 0; j < 4; ++j) terms[i + j] += a.factor[i] * b.factor[j];
  }
  std::copy_n(terms.begin(), 4, a.factor.begin());
  return terms[4] == 0 && terms[5] == 0 && terms[6] == 0 ? std::optional(a) : std::nullopt;
}

std::optional<Form> sum(Form a, Form b) {
  if (a.is_polynomial()) std::swap(a, b);
  if (a.is_polynomial()) {
    for (int i = 0; i < 4; ++i) a.factor[i] += b.factor[i];
    return a;
  }
  if (!a.has_constant_factor() || !b.is_number()) return std::nullopt;
  a.offset += b.factor[0] / a.factor[0];
  return a;
}

std::optional<Form> clamped(Form a, double low, double high) {
  if (a.is_polynomial()) a = {.gate = ScalarOp::Maximum, .argument = a.factor};
  if (a.gate != ScalarOp::Maximum || a.factor != Cubic{1} || a.offset != 0) return std::nullopt;
  a.low = std::clamp(a.low, low, high);
  a.high = std::clamp(a.high, low, high);
  return a;
}

std::optional<Form> apply(ScalarOp op, const Form& a, const Form& b) {
  using enum ScalarOp;
  const double number = b.is_number() ? b.factor[0] : NAN;
  if (op == Add) return sum(a, b);
  if (op == Multiply) return product(a, b);
  if (op == Square) return product(a, a);
  if (op == Relu) return clamped(a, 0, INFINITY);
  if ((op == Erf || op == Tanh || op == Sigmoid) && a.is_polynomial()) return Form{.gate = op, .argument = a.factor};
  if (std::isnan(number)) return std::nullopt;
  if (op == Divide) return product(a, {{1 / number}});
  if (op == Maximum) return clamped(a, number, INFINITY);
  if (op == Minimum) return clamped(a, -INFINITY, number);
  const std::optional<Form> square = op == Power && number == 3 ? product(a, a) : std::nullopt;
  return square ? product(*square, a) : std::nullopt;
}

/// Equal but for the rounding of constants to single precision.
bool is_close(const Cubic& a, const Cubic& b) {
  return std::ranges::equal(a, b, [](double x, double y) { return std::abs(x - y) <= 1e-6 * std::abs(y); });
}

std::optional<ScalarOp> activation_of(const Form& form) {
  using enum ScalarOp;
  const double scale = form.factor[1];
  if (form.factor != Cubic{0, scale}) return std::nullopt;
  const Cubic mix{scale * form.offset, scale};
  const Cubic& inner = form.argument;
  const double slope = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  if (form.gate == Erf && is_close(mix, {0.5, 0.5}) && is_close(inner, {0, 1 / std::numbers::sqrt2})) return Gelu;
  if (form.gate == Tanh && is_close(mix, {0.5, 0.5}) && is_close(inner, {0, slope, 0, slope * 0.044715}))
    return GeluTanh;
  if (form.gate == Sigmoid && is_close(mix, {0, 1}) && is_close(inner, {0, 1})) return Silu;
  if (form.gate == Maximum && is_close({mix[0], scale * form.low, scale * form.high}, {0, 0, 1}) &&
      is_close({scale * inner[0], scale * inner[1], inner[2], inner[3]}, {0.5, 1.0 / 6})) {
    return HardSwish;
  }
  return std::nullopt;
}

/// What `chain`, which is last first, computes from `x`.
std::optional<Form> form_of(const Rewriter& rewriter, const std::vector<ValueId>& chain, ValueId x) {
  std::map<ValueId, Form> forms{{x, Form{{0, 1}}}};
  for (auto value = chain.rbegin(); value != chain.rend(); ++value) {
    const ScalarCall call = rewriter.scalar_call(*value);
    const auto operand = [&](int i) {
      return call.operands[i] < 0 ? Form{{call.numbers[i]}} : forms.at(call.operands[i]);
    };
    const std::optional<Form> form = apply(call.op, operand(0), operand(1));
    if (!form) return std::nullopt;
    forms[*value] = *form;
  }
  return forms.at(chain[0]);
}

std::optional<ValueId> recognise_activations_at(Rewriter& rewriter, const Node& node) {
  constexpr std::size_t kLongestChain = 12;
  // Takes in nodes from the last backwards. Whenever they depend on a single value, they may be its activation.
  const auto later = [&](ValueId a, ValueId b) {
    return std::pair(rewriter.position(a), a) > std::pair(rewriter.position(b), b);
  };
  std::set<ValueId, decltype(later)> needed({node.output}, later);
  for (std::vector<ValueId> chain; chain.size() < kLongestChain;) {
    chain.push_back(needed.extract(needed.begin()).value());
    const ScalarCall call = rewriter.scalar_call(chain.back());
    if (call.op == ScalarOp::Input) break;
    needed.insert(call.operands.begin(), call.operands.end());
    needed.erase(-1);
    if (needed.size() > 1) continue;
    const ValueId x = *needed.begin();
    const std::optional<Form> form = form_of(rewriter, chain, x);
    if (const std::optional<ScalarOp> op = form ? activation_of(*form) : std::nullopt) {
      return rewriter.add(Elementwise{{{ScalarOp::Input}, {*op}}}, {x}, rewriter.shape(node.output));
    }
  }
  return std::nullopt;
}

}  // namespace

void recognise_activations(Graph& graph) {
  Rewriter::apply(graph, recognise_activations_at);
}

}  // namespace runner
