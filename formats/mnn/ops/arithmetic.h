#pragma once

#include "core/builder/idioms.h"
#include "formats/mnn/layer.h"

namespace runner::from_mnn {

ValueId apply_unary(GraphBuilder& graph, mnn::UnaryKind kind, ValueId x);
ValueId apply_binary(GraphBuilder& graph, mnn::BinaryKind kind, ValueId left, ValueId right);
/// How an operation combines scattered values. A negative one replaces.
Scatter::Kind scatter_kind(mnn::BinaryKind kind);

}  // namespace runner::from_mnn
