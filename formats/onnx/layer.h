#pragma once

#include "core/base/error.h"
#include "core/builder/idioms.h"
#include "core/builder/term.h"
#include "formats/onnx/tracer.h"

namespace runner::from_onnx {

/// One node of the file, as the function that imports it sees it. Every access is checked.
class Layer {
 public:
  Layer(Tracer& owner, const FileNode& source, std::vector<Operand> operands)
      : tracer(owner), graph(owner.graph), node(source), inputs(std::move(operands)) {}

  std::string_view name() const { return tracer.file.document.name_of(node); }

  // Attributes. One that has no default must be there.
  const Attribute* find(std::string_view attribute) const { return tracer.find_attribute(node, attribute); }
  bool has(std::string_view attribute) const { return find(attribute) != nullptr; }
  Index integer(std::string_view attribute, std::optional<Index> otherwise = {}) const;
  bool flag(std::string_view attribute, bool otherwise = false) const {
    return integer(attribute, otherwise ? 1 : 0) != 0;
  }
  float number(std::string_view attribute, std::optional<float> otherwise = {}) const;
  std::string_view text(std::string_view attribute, std::string_view otherwise = {}) const;
  /// The position of the attribute's text among `options`, of which the first is the default.
  int choice(std::string_view attribute, std::initializer_list<std::string_view> options) const;
  /// Empty if it is absent.
  std::vector<Index> integers(std::string_view attribute) const;
  /// An attribute that holds an element type.
  ElementType stated_type(std::string_view attribute, ElementType otherwise) const;
  const Scope& subgraph(std::string_view attribute) const;
  /// The attribute, or the input that later opsets have in its place. Empty if both are absent.
  std::vector<Index> integers(std::string_view attribute, int input) const;
  /// The attribute `axis`, as an axis of input 0.
  int axis(std::optional<Index> otherwise) const { return resolve_axis(integer("axis", otherwise), rank(0)); }

  int input_count() const { return static_cast<int>(inputs.size()); }
  bool has_input(int index) const { return index < input_count() && inputs[index].is_present(); }
  const Operand& operand(int index) const;
  ValueId input(int index) const { return tracer.value_of(operand(index)); }
  Term term(int index) const { return {graph, input(index)}; }
  /// Integers are converted.
  Term floats(int index) const { return {graph, graph.cast(input(index), DType::Float32)}; }
  Term indices(int index) const { return {graph, graph.cast(input(index), DType::Int32)}; }
  ElementType type(int index) const { return operand(index).type; }
  Shape shape(int index) const;
  /// Fails unless the input has that rank.
  Shape shape(int index, int expected_rank) const;
  int rank(int index) const { return static_cast<int>(shape(index).size()); }

  // Values on the host. Asking for one that depends on the model's inputs makes this layer a host step.
  /// `also_live` are further values that the caller will go on using.
  Tensor on_host(ValueId value, std::span<const ValueId> also_live = {}) const;
  std::vector<Index> input_integers(int index) const;
  double input_number(int index) const;
  Index input_integer(int index) const { return truncated(input_number(index)); }
  /// A function's results on these values. See `HostValues::compute`.
  std::vector<ValueId> compute(const std::vector<ValueId>& arguments, HostFunction function) const;

  /// Runs one of its subgraphs.
  std::vector<Operand> call(const Scope& scope, std::span<const Operand> arguments) const;
  /// The first result of another op, on these operands and this node's attributes.
  Operand import_as(std::string_view op, std::vector<Operand> operands) const;

  int output_count() const { return static_cast<int>(node.outputs.size()); }
  bool wants_output(int index) const { return index < output_count() && node.outputs[index] != kOmitted; }
  /// Sets the next output. It has the first input's type, unless one is given, and must be in that type's range.
  void emit(ValueId value) { emit(value, type(0)); }
  void emit(ValueId value, ElementType as) { outputs.push_back({graph.cast(value, held_as(as)), as}); }
  void emit(const Term& x) { emit(x.value); }
  void emit(const Term& x, ElementType as) { emit(x.value, as); }

  Tracer& tracer;
  GraphBuilder& graph;
  const FileNode& node;
  std::vector<Operand> inputs, outputs;
};

}  // namespace runner::from_onnx
