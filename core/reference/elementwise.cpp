#include "core/reference/compute.h"
#include "core/reference/scalar.h"

namespace runner::host {

void compute(const Elementwise& op, Inputs inputs, Tensor& y) {
  std::vector<Tensor> operands;
  operands.reserve(inputs.size());
  for (const Tensor& input : inputs) operands.push_back(expanded(input, y.shape()));
  for_each_index(y.size(), 4 * std::ssize(op.expression), [&](Index element) {
    std::array<std::uint32_t, 256> values;  // One per step. Operands that an op lacks name step 0.
    std::size_t count = 0;
    for (const Step& step : op.expression) {
      switch (step.op) {
        case ScalarOp::Input: values[count] = operands[step.a].words()[element]; break;
        case ScalarOp::Constant: values[count] = step.bits; break;
        default:
          values[count] = apply_scalar_op(step.op, step.on_integers, values[step.a], values[step.b], values[step.c]);
      }
      ++count;
    }
    y.words()[element] = values[count - 1];
  });
}

}  // namespace runner::host
