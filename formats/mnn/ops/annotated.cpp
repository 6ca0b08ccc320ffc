// Float graphs whose tensors are annotated for int8. Each op runs in int8 where MNN's CPU back end would, so that the
// roundings fall in the same places. A tensor then has both codes and floats, and what no later op reads is dropped.
#include <algorithm>

#include "formats/mnn/operators.h"
#include "formats/mnn/ops/int8.h"

namespace runner::from_mnn {
namespace {

bool is_one_of(OpType type, std::initializer_list<OpType> types) {
  return std::ranges::find(types, type) != types.end();
}

/// Every result is one of the op's input values.
bool only_moves(OpType type) {
  using enum OpType;
  return is_one_of(type, {Identity, ConvertTensor, Reshape,     Flatten, Squeeze,      Unsqueeze,    ExpandDims,
                          Permute,  Transpose,     BroadcastTo, Slice,   Unpack,       SliceTf,      StridedSlice,
                          Crop,     Concat,        Pack,        Tile,    DepthToSpace, SpaceToDepth, BatchToSpaceND});
}

bool keeps_range(OpType type) {
  using enum OpType;
  return only_moves(type) ||
         is_one_of(type, {Padding, SpaceToBatchND, ReLU, ReLU6, Pooling, Interp, CropAndResize, ROIPooling});
}

/// How many of the op's first inputs are its data. Later ones are sizes, factors or boxes, which are never rounded.
int data_inputs(const mnn::Op& op) {
  using enum OpType;
  return is_one_of(op.type(), {BinaryOp, Concat, Pack, StridedSlice}) ? size_of(op.inputs())
                                                                      : std::min(size_of(op.inputs()), 1);
}

/// MNN has an int8 kernel for the op, which is the float op between two roundings.
bool rounds_both_ends(const mnn::Op& op) {
  using enum OpType;
  if (const auto* unary = op.parameters_as_Unary()) {
    return unary->int8_results() != nullptr || unary->kind() == mnn::UnaryKind::Negate ||
           unary->kind() == mnn::UnaryKind::Abs || unary->kind() == mnn::UnaryKind::Sign;
  }
  return is_one_of(op.type(), {BinaryOp, Softmax, LayerNorm, Scale, Interp, PReLU}) ||
         (is_one_of(op.type(), {Convolution, ConvolutionDepthwise}) && size_of(op.inputs()) == 1 &&
          or_defaults(op.parameters_as_Convolution()).weights() == nullptr);
}

/// The grids around an op.
struct Grids {
  std::vector<std::optional<Grid>> inputs;  ///< None for sizes and positions.
  std::vector<Grid> outputs;

  bool agree() const {
    const auto agrees = [&](const std::optional<Grid>& grid) { return !grid || grid->has_codes_of(outputs.front()); };
    return outputs.front().scale != 0 && std::ranges::all_of(inputs, agrees) && std::ranges::all_of(outputs, agrees);
  }
};

/// None unless the op's outputs, and all of the numbers that it reads, are annotated.
std::optional<Grids> find_grids(const Layer& layer) {
  Grids grids;
  bool varies = false;  // MNN folds constants, and arithmetic on shapes, in floats.
  for (int index = 0; index < layer.input_count(); ++index) {
    const auto holds = [&](DType dtype) { return layer.graph.dtype(layer.input(index)) == dtype; };
    const bool is_data = index < data_inputs(layer.op) && layer.has_input(index) && !layer.operand(index).list &&
                         (holds(DType::Float32) || holds(DType::Int8));
    varies |= is_data && (holds(DType::Int8) || !layer.graph.is_constant(layer.input(index)));
    grids.inputs.push_back(is_data ? input_grid(layer, index) : std::nullopt);
    if (is_data && !grids.inputs.back()) return std::nullopt;
  }
  for (int index = 0; index < layer.output_count(); ++index) {
    const std::optional<Grid> grid = output_grid(layer, index);
    if (!grid) return std::nullopt;
    grids.outputs.push_back(*grid);
  }
  if (!varies || !grids.inputs.front() || grids.outputs.empty()) return std::nullopt;
  return grids;
}

/// Runs the op's own function on its inputs' codes, or on the floats that those stand for.
std::vector<Operand> import_on_grids(const Layer& layer, const Grids& grids, bool on_codes) {
  std::vector<Operand> operands(layer.inputs.begin(), layer.inputs.end());
  for (int index = 0; index < layer.input_count(); ++index) {
    if (!grids.inputs[index]) continue;
    const ValueId codes = input_codes(layer, index);
    operands[index] = {on_codes ? codes : dequantise(layer.graph, codes, *grids.inputs[index]), layer.layout(index)};
  }
  std::vector<Operand> results = import_with(layer, find_operator(layer.op.type())->import, operands);
  results.resize(std::min(results.size(), grids.outputs.size()));
  return results;
}

/// The codes of an op that has integer arithmetic of its own.
std::optional<ValueId> integer_result(const Layer& layer, const Grids& grids) {
  const Grid &from = *grids.inputs.front(), &to = grids.outputs.front();
  const OpType type = layer.op.type();
  if (layer.input_count() != 1 || layer.output_count() != 1) return std::nullopt;
  if (is_one_of(type, {OpType::Convolution, OpType::ConvolutionDepthwise}) && from.scale != 0 && to.scale != 0) {
    const auto filters = coded_filters(layer);
    if (filters)
      return convolve_codes(layer, present(layer.parameters<mnn::Convolution>().geometry(), "its geometry"), *filters,
                            from, to);
  }
  if (!grids.agree()) return std::nullopt;
  if (type == OpType::Pooling && layer.rank(0) <= 4) return pool_int8(layer);
  if (type == OpType::ReLU && layer.parameters_or_defaults<mnn::Relu>().slope() == 0) {
    ExpressionWriter writer(layer.graph.graph());
    const ValueId codes = input_codes(layer, 0);
    writer.input(codes).apply(ScalarOp::Maximum, std::clamp(to.zero, -128.0, 127.0));
    return layer.graph.add(writer.op(), writer.inputs(), {DType::Int8, layer.shape(0)});
  }
  return std::nullopt;
}

bool import_in_int8(Layer& layer) {
  const std::optional<Grids> grids = find_grids(layer);
  if (!grids) return false;
  if (const std::optional<ValueId> codes = integer_result(layer, *grids)) {
    emit_codes(layer, *codes, grids->outputs.front(), layer.layout(0));
    return true;
  }
  const OpType type = layer.op.type();
  const bool on_codes = only_moves(type) && grids->agree();
  // Bare codes mean nothing to a float op.
  const bool has_bare_codes = layer.graph.dtype(layer.input(0)) == DType::Int8 && keeps_range(type);
  if (!on_codes && !has_bare_codes && !rounds_both_ends(layer.op)) return false;
  for (const Operand& result : import_on_grids(layer, *grids, on_codes)) {
    const Grid& grid = grids->outputs[layer.outputs.size()];
    if (layer.graph.dtype(result.value) == DType::Int32) {
      layer.outputs.push_back(result);
    } else {
      emit_codes(layer, on_codes ? result.value : quantise(layer.graph, result.value, grid), grid, result.layout);
    }
  }
  return true;
}

}  // namespace

void spread_annotations(Scope& scope) {
  const auto spread = [&](const List<int>* from, const List<int>* to, int count) {
    if (size_of(from) == 0 || from->Get(0) < 0) return;
    for (int index = 0; index < count; ++index) {
      const int tensor = to->Get(index);
      if (tensor >= 0 && scope.annotations[tensor] == nullptr)
        scope.annotations[tensor] = scope.annotations[from->Get(0)];
    }
  };
  for (const mnn::Op* op : scope.ops) {
    const bool joins = is_one_of(op->type(), {OpType::Concat, OpType::Pack}) && size_of(op->inputs()) > 1;
    if (keeps_range(op->type()) && !joins) spread(op->inputs(), op->outputs(), size_of(op->outputs()));
  }
  for (auto op = scope.ops.rbegin(); op != scope.ops.rend(); ++op) {
    if (keeps_range((*op)->type()) && size_of((*op)->outputs()) == 1)
      spread((*op)->outputs(), (*op)->inputs(), data_inputs(**op));
  }
}

void import_annotated(Layer& layer) {
  if (import_in_int8(layer)) return;
  find_operator(layer.op.type())->import(layer);
  // All of a float result's int8 readers share one rounding of it.
  for (int index = 0; index < std::min<int>(layer.output_count(), std::ssize(layer.outputs)); ++index) {
    Operand& result = layer.outputs[index];
    const std::optional<Grid> grid = output_grid(layer, index);
    if (grid && result.codes < 0 && !result.list && !layer.graph.is_constant(result.value) &&
        !is_integer(layer.graph.dtype(result.value))) {
      result.codes = quantise(layer.graph, result.value, *grid);
    }
  }
}

}  // namespace runner::from_mnn
