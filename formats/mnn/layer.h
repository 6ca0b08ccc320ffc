#pragma once

#include "formats/mnn/tracer.h"

namespace runner::from_mnn {

/// One op of the file, as the function that imports it sees it. Every access is checked.
class Layer {
 public:
  Layer(Tracer& owner, const Scope& op_scope, const mnn::Op& source, std::span<const Operand> operands)
      : tracer(owner), file(owner.file), graph(owner.graph), scope(op_scope), op(source), inputs(operands) {}

  std::string_view name() const { return scope.name_of(op); }

  template <typename Table>
  const Table& parameters() const {
    return present(op.parameters_as<Table>(), "its table of parameters");
  }
  template <typename Table>
  const Table& parameters_or_defaults() const {
    return or_defaults(op.parameters_as<Table>());
  }

  int input_count() const { return static_cast<int>(inputs.size()); }
  int output_count() const { return size_of(op.outputs()); }
  bool has_input(int index) const { return index < input_count() && inputs[index].value >= 0; }
  const Operand& operand(int index) const;
  ValueId input(int index) const;
  /// Integers are converted.
  ValueId float_input(int index) const { return graph.cast(input(index), DType::Float32); }
  std::vector<ValueId> all_inputs() const;
  Layout layout(int index) const { return operand(index).layout; }
  Shape shape(int index) const { return graph.shape(input(index)); }
  int rank(int index) const { return graph.rank(input(index)); }

  // Values on the host. Asking for one that depends on the model's inputs makes this layer a host step.
  std::vector<Tensor> host_values(std::span<const ValueId> values) const { return tracer.values_of(values, name()); }
  Tensor host_input(int index) const;
  std::vector<Index> input_integers(int index) const;
  double input_number(int index) const;
  Index input_integer(int index) const;
  /// A function's results on these values. See `HostValues::compute`.
  std::vector<ValueId> on_host(const std::vector<ValueId>& arguments, HostFunction function) const {
    return tracer.compute(arguments, name(), std::move(function));
  }

  // The file's weights. An extent of -1 takes what is left.
  ValueId weights(const ConstantPtr& vector, Shape shape) const;
  ValueId floats(const Bytes& bytes, Shape shape = {-1}) const;
  ValueId floats(const List<float>* list, Shape shape = {-1}) const {
    return floats(file.stored(list), std::move(shape));
  }
  ValueId blob(const mnn::Blob& stored) const;

  /// `make()`, or what it gave for the same source on an earlier trip of a loop. It keeps weights from being copied.
  ValueId derive_once(ValueId source, const std::function<ValueId()>& make) const;

  void warn(std::string_view message) const;

  /// Sets the next output. It has the first input's layout, unless one is given.
  void emit(ValueId value) { emit(value, has_input(0) ? layout(0) : Layout::Nchw); }
  void emit(ValueId value, Layout tag) { outputs.push_back({value, tag}); }

  Tracer& tracer;
  const File& file;
  GraphBuilder& graph;
  const Scope& scope;
  const mnn::Op& op;
  std::span<const Operand> inputs;
  std::vector<Operand> outputs;
};

}  // namespace runner::from_mnn
