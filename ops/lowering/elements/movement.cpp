#include "ops/lowering/primitives.h"

namespace runner {
namespace {

View strided_view(const View& dense, const Strided& where, const Shape& shape) {
  return {dense.buffer, dense.storage, dense.offset + where.offset, shape, where.strides};
}

}  // namespace

void lower(Lowering& lowering, const Node& node, const Reshape& /*reshape*/) {
  const View source = lowering.view(node.inputs[0]);
  const Shape& shape = lowering.graph().shape(node.output);
  if (const std::optional<View> same_memory = source.reshaped(shape)) {
    lowering.set_view(node.output, *same_memory);
    return;
  }
  // One copy does it if the source splits into the new shape's layout, as in a channel shuffle or a flatten.
  const Order wanted = lowering.preferred_order(node.output, row_major(shape.size()));
  const bool fits = lay_out(shape, source.storage, wanted).reshaped(source.shape).has_value();
  const View placed = lowering.place(node.output, fits ? wanted : row_major(shape.size()));
  if (const std::optional<View> destination = placed.reshaped(source.shape)) {
    copy(lowering, source, *destination);
  } else {
    copy(lowering, as_row_major(lowering, source).reshaped(shape).value(), placed);
  }
}

void lower(Lowering& lowering, const Node& node, const Broadcast& /*broadcast*/) {
  lowering.set_view(node.output, lowering.view(node.inputs[0]).broadcast(lowering.graph().shape(node.output)));
}

void lower(Lowering& lowering, const Node& node, const Permute& permute) {
  lowering.set_view(node.output, lowering.view(node.inputs[0]).permuted(permute.order));
}

void lower(Lowering& lowering, const Node& node, const Slice& slice) {
  View view = lowering.view(node.inputs[0]);
  const Shape& shape = lowering.graph().shape(node.output);
  for (int axis = 0; axis < view.rank(); ++axis)
    view = view.sliced(axis, slice.starts[axis], shape[axis], slice.steps[axis]);
  lowering.set_view(node.output, view);
}

void lower(Lowering& lowering, const Node& node, const Strided& strided) {
  const View dense = as_row_major(lowering, lowering.view(node.inputs[0]));
  lowering.set_view(node.output, strided_view(dense, strided, lowering.graph().shape(node.output)));
}

void lower(Lowering& lowering, const Node& node, const Concat& concat) {
  const View whole =
      lowering.place(node.output, lowering.preferred_order(node.output, lowering.view(node.inputs[0]).order()));
  Index start = 0;
  for (const ValueId part : node.inputs) {
    const Index extent = lowering.graph().shape(part)[concat.axis];
    if (extent > 0) copy(lowering, lowering.view(part), whole.sliced(concat.axis, start, extent));
    start += extent;
  }
}

void lower(Lowering& lowering, const Node& node, const Overlay& overlay) {
  const View base = lowering.view(node.inputs[0]);
  const View patch = lowering.view(node.inputs[1]);
  const View whole = copied(lowering, base, lowering.need(node.output).storage, row_major(base.rank()));
  copy(lowering, patch, strided_view(whole, overlay.where, patch.shape), Access::Update);
  lowering.set_view(node.output, whole);
}

}  // namespace runner
