#include <bit>

#include "core/reference/compute.h"
#include "core/reference/scalar.h"

namespace runner::host {

void compute(const Recurrence& op, Inputs inputs, Tensor& y) {
  const Tensor& weights = inputs[0];
  const Index units = weights.shape()[2], parts = std::ssize(op.states);
  const auto position = [](const Tensor& x, Index time, Index row, Index column) {
    return (time % x.shape()[0] * x.shape()[1] + row % x.shape()[1]) * x.shape()[2] + column;
  };
  const auto run_step = [&](Index time, Index row, Index unit) {
    const auto state = [&](Index part, Index at) {
      if (time == 0) return inputs[1 + part].floats()[position(inputs[1 + part], 0, row, at)];
      return y.floats()[position(y, time - 1, row, part * units + at)];
    };
    const auto read = [&](const Step& step) {
      const Index column = step.b * units + unit;
      if (step.a > parts) return inputs[step.a].floats()[position(inputs[step.a], time, row, column)];
      if (step.a > 0) return state(step.a - 1, unit);
      double sum = 0;
      for (Index k = 0; k < units; ++k) sum += weights.number(column * units + k) * state(0, k);
      return static_cast<float>(sum);
    };
    std::vector<std::uint32_t> values;
    for (const Step& step : op.cell) {
      values.push_back(step.op == ScalarOp::Input ? std::bit_cast<std::uint32_t>(read(step))
                       : step.op == ScalarOp::Constant
                           ? step.bits
                           : apply_scalar_op(step.op, false, values[step.a], values[step.b]));
    }
    for (Index part = 0; part < parts; ++part) {
      y.words()[position(y, time, row, part * units + unit)] = values[op.states[part]];
    }
  };
  for (Index time = 0; time < y.shape()[0]; ++time) {
    for (Index i = 0; i < y.shape()[1] * units; ++i) run_step(time, i / units, i % units);
  }
}

}  // namespace runner::host
