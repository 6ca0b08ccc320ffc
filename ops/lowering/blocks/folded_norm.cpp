#include "ops/lowering/blocks/folded_norm.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "core/base/half.h"
#include "ops/passes/formula.h"
#include "ops/precision/precision.h"

namespace runner {
namespace {

ConstantPtr number_constant(float number) {
  const Tensor tensor({DType::Float32, {1}});
  tensor.floats()[0] = number;
  return std::make_shared<Constant>(tensor);
}

/// The same number serves every channel, if there is only one.
std::vector<float> for_channels(const Constant& constant, std::size_t channels) {
  const std::span<const float> values = constant.tensor().floats();
  return values.size() == 1 ? std::vector(channels, values[0]) : std::vector(values.begin(), values.end());
}

float median_magnitude(const Constant& constant) {
  std::vector<float> sizes;
  for (const float value : constant.tensor().floats()) sizes.push_back(std::isfinite(value) ? std::abs(value) : 0);
  const auto middle = sizes.begin() + (std::ssize(sizes) - 1) / 2;
  std::ranges::nth_element(sizes, middle);
  return *middle;
}

LineEdit scaling_and_centring(const Constant& factors, Index channels, bool centres) {
  const auto edit = [centres, values = for_channels(factors, channels)](std::span<float> line) {
    std::ranges::transform(line, values, line.begin(), std::multiplies{});
    const float mean = centres ? std::reduce(line.begin(), line.end()) / static_cast<float>(line.size()) : 0;
    for (float& weight : line) weight -= mean;
  };
  return {Hasher().add(factors.digest(), centres).finish(), edit};
}

/// What the offsets add to each column of a product with `w`, which is (column, channel).
View weighted_offsets(Lowering& lowering, const View& w, const ConstantPtr& offsets) {
  const ConstantPtr weights = lowering.constant_in(w.buffer);
  View sums = lay_out({w.shape[0]}, Storage::Fp32, row_major(1));
  const Digest content = Hasher().add(weights->digest(), offsets->digest(), w.shape, w.strides).finish();
  sums.buffer = lowering.weights(content, 4 * w.shape[0], [=](std::span<std::byte> memory) {
    const std::vector<float> values = for_channels(*offsets, w.shape[1]);
    std::ranges::fill(memory, std::byte{0});
    for_each_line(*weights, w.reshaped({w.shape[0], 1, 1, w.shape[1]}).value(), w.shape[1], w.shape[1],
                  [&](Index column, std::span<float> line) {
                    const float sum = std::transform_reduce(line.begin(), line.end(), values.begin(), 0.0F);
                    encode({&sum, 1}, Storage::Fp32, &memory[4 * column]);
                  });
  });
  return sums;
}

/// The result, with `addend` added before its epilogue. The caller has made sure of the room.
Result after_adding(Result result, const View& addend) {
  using enum ScalarOp;
  Formula epilogue{result.expression.empty() ? Expression{{Input}} : result.expression,
                   std::vector<ValueId>(result.views.size())};
  std::iota(epilogue.inputs.begin(), epilogue.inputs.end(), 0);
  const Formula sum{{{Input}, {.op = Input, .a = 1}, {.op = Add, .b = 1}},
                    {kOwnResult, static_cast<ValueId>(result.views.size())}};
  result.views.push_back(addend.broadcast(result.output().shape));
  const Formula both = substitute(epilogue, 0, sum, kMaxEpilogueOperands).value();
  Result added{{result.output()}, both.expression};
  for (const ValueId operand : std::span(both.inputs).subspan(1)) added.views.push_back(result.views[operand]);
  return added;
}

}  // namespace

std::optional<FoldedNorm> FoldedNorm::of(Lowering& lowering, const Node& node) {
  const Formula formula = formula_of(node);
  const auto& normalize = std::get<Normalize>(node.op);
  const int axis = normalize.first_axis;
  if (normalize.end_axis != axis + 1) return std::nullopt;
  const auto constant_at = [&](const Step& step) -> ConstantPtr {
    if (step.op == ScalarOp::Constant) return number_constant(std::bit_cast<float>(step.bits));
    if (step.op != ScalarOp::Input || formula.inputs[step.a] == kOwnResult) return nullptr;
    const View view = lowering.view(formula.inputs[step.a]);
    const ConstantPtr constant = lowering.constant_in(view.buffer);
    const bool is_whole = constant && element_count(constant->type().shape) == view.shape[axis] &&
                          element_count(view.shape) == view.shape[axis] && view.is_row_major();
    return is_whole ? constant : nullptr;
  };
  const Step* step = &formula.expression.back();
  const auto peel = [&](ScalarOp op, ConstantPtr otherwise) {
    if (step->op != op || step->on_integers) return otherwise;
    for (const auto& [rest, operand] : {std::pair{step->a, step->b}, std::pair{step->b, step->a}}) {
      if (ConstantPtr constant = constant_at(formula.expression[operand])) {
        step = &formula.expression[rest];
        return constant;
      }
    }
    return otherwise;
  };
  const ConstantPtr offsets = peel(ScalarOp::Add, nullptr), factors = peel(ScalarOp::Multiply, number_constant(1));
  if (step->op != ScalarOp::Input || formula.inputs[step->a] != kOwnResult) return std::nullopt;
  const bool shifts = offsets && std::ranges::any_of(offsets->tensor().floats(), [](float x) { return x != 0; });
  return FoldedNorm{normalize, factors, shifts ? offsets : nullptr};
}

void FoldedNorm::fold_into_few_rows(Lowering& lowering, Product& product) const {
  const Index channels = product.w.shape[1];
  View row = lay_out({channels}, Storage::Fp32, row_major(1));
  row.buffer = lowering.weights(Hasher().add(factors->digest(), channels).finish(), 4 * channels,
                                [channels, values = factors](std::span<std::byte> memory) {
                                  encode(for_channels(*values, channels), Storage::Fp32, memory.data());
                                });
  product.norm = {.normalize = normalize, .factors = row};
}

/// Small factors would push the weights towards underflow, which the precision's plan has judged without them.
bool FoldedNorm::suits(const Constant& weights) const {
  constexpr float kLeastTypicalFactor = 0x1p-4F;
  const float typical = median_magnitude(*factors);
  return weights.quantised() == nullptr && typical >= kLeastTypicalFactor &&
         typical * weights.magnitudes().root_mean_square >= kLeastTypicalWeight &&
         2 * weights.largest() * factors->largest() <= kLargestHalf;
}

void FoldedNorm::fold_into(Lowering& lowering, Product& product) const {
  product.norm = {normalize, scaling_and_centring(*factors, product.w.shape[1], normalize.subtract_mean)};
  if (!offsets) return;
  Shape row(product.x.shape.size(), 1);
  row.back() = product.w.shape[0];
  product.result = after_adding(product.result, weighted_offsets(lowering, product.w, offsets).reshaped(row).value());
}

}  // namespace runner
