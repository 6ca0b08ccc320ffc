#include "formats/mnn/layer.h"

#include <algorithm>
#include <cmath>

#include "core/builder/idioms.h"
#include "formats/mnn/weights.h"

namespace runner::from_mnn {

const Operand& Layer::operand(int index) const {
  require(index >= 0 && has_input(index), "input {} is missing", index);
  return inputs[index];
}

ValueId Layer::input(int index) const {
  require(operand(index).list == nullptr, "input {} is a list of tensors, not a tensor", index);
  return inputs[index].value;
}

std::vector<ValueId> Layer::all_inputs() const {
  std::vector<ValueId> values = {input(0)};
  for (int index = 1; index < input_count(); ++index) values.push_back(input(index));
  return values;
}

Tensor Layer::host_input(int index) const {
  const ValueId value = input(index);
  return host_values({&value, 1}).front();
}

std::vector<Index> Layer::input_integers(int index) const {
  const Tensor values = host_input(index);
  std::vector<Index> result(values.size());
  for (Index i = 0; i < values.size(); ++i) result[i] = truncated(values.number(i));
  return result;
}

double Layer::input_number(int index) const {
  const Tensor values = host_input(index);
  require(values.size() > 0, "input {} is empty", index);
  return values.number(0);
}

Index Layer::input_integer(int index) const {
  return truncated(input_number(index));
}

ValueId Layer::weights(const ConstantPtr& vector, Shape shape) const {
  return reshape(graph, graph.constant(vector), std::move(shape));
}

ValueId Layer::floats(const Bytes& bytes, Shape shape) const {
  return weights(float_constant(file, bytes), std::move(shape));
}

ValueId Layer::blob(const mnn::Blob& stored) const {
  ConstantPtr values = blob_constant(file, op, stored);
  const Shape shape = integers(stored.shape());
  return weights(values ? values : random_weights(file, op, element_count(shape), 0.03F, 0.02F), shape);
}

void Layer::warn(std::string_view message) const {
  if (file.options.warn) file.options.warn(format("{} '{}': {}", type_name(op), name(), message));
}

ValueId Layer::derive_once(ValueId source, const std::function<ValueId()>& make) const {
  const std::pair key(&op, source);
  if (!tracer.derived.contains(key)) tracer.derived.emplace(key, make());
  return tracer.derived.at(key);
}

}  // namespace runner::from_mnn
