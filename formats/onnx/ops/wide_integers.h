#pragma once

#include "formats/onnx/layer.h"

// int64, uint64 and uint32 are held as int32. A result that outgrows it saturates, as does whatever is computed from
// it, and such an output is refused. So is an op that would bring a saturated value back into range.
namespace runner::from_onnx {

Term is_unsaturated(const Term& x);
bool is_saturated_constant(const Layer& layer, int input);
void refuse_saturated_constants(const Layer& layer);
/// Also those that are computed at run time, which takes a host step.
void refuse_saturated_inputs(const Layer& layer);

ValueId saturating(GraphBuilder& graph, ScalarOp op, ValueId a, ValueId b);
using Accumulation = std::function<ValueId(const Term&)>;
/// A sum or a product of input 0's elements, in its type. The same in floats tells whether it saturates. If it is made
/// from a larger sum, as a mean is, then `inner` gives that, and it is refused if that saturates.
Operand accumulated(const Layer& layer, const Accumulation& accumulate, const Accumulation& inner = {});

}  // namespace runner::from_onnx
