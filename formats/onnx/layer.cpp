#include "formats/onnx/layer.h"

#include <algorithm>

#include "formats/onnx/operators.h"
#include "formats/onnx/tensors.h"

namespace runner::from_onnx {
namespace {

template <typename T>
T single_value(const Layer& layer, std::string_view name, std::vector<T> Attribute::* list,
               std::optional<T> otherwise) {
  const Attribute* attribute = layer.find(name);
  require(attribute != nullptr || otherwise, "its attribute '{}' is missing", name);
  if (attribute == nullptr) return *otherwise;
  const std::size_t all = attribute->integers.size() + attribute->numbers.size() + attribute->texts.size();
  require(all <= 1 && (attribute->*list).size() == all, "its attribute '{}' has the wrong type", name);
  return all == 0 ? T() : (attribute->*list).front();  // Some writers leave out a zero.
}

}  // namespace

Index Layer::integer(std::string_view attribute, std::optional<Index> otherwise) const {
  return single_value(*this, attribute, &Attribute::integers, otherwise);
}

float Layer::number(std::string_view attribute, std::optional<float> otherwise) const {
  return single_value(*this, attribute, &Attribute::numbers, otherwise);
}

std::string_view Layer::text(std::string_view attribute, std::string_view otherwise) const {
  return single_value<std::string_view>(*this, attribute, &Attribute::texts, otherwise);
}

int Layer::choice(std::string_view attribute, std::initializer_list<std::string_view> options) const {
  const std::string_view chosen = text(attribute);
  const auto* found = chosen.empty() ? options.begin() : std::ranges::find(options, chosen);
  if (found == options.end()) fail(Fault::Unsupported, "{} '{}' is not supported", attribute, chosen.substr(0, 100));
  return static_cast<int>(found - options.begin());
}

std::vector<Index> Layer::integers(std::string_view attribute) const {
  const Attribute* found = find(attribute);
  if (found == nullptr) return {};
  require(found->numbers.empty() && found->texts.empty(), "its attribute '{}' has the wrong type", attribute);
  graph.spend(std::ssize(found->integers));
  return found->integers;
}

std::vector<Index> Layer::integers(std::string_view attribute, int input) const {
  return has_input(input) ? input_integers(input) : integers(attribute);
}

ElementType Layer::stated_type(std::string_view attribute, ElementType otherwise) const {
  const Index code = integer(attribute, 0);
  return code == 0 ? otherwise : type_of(code);
}

const Scope& Layer::subgraph(std::string_view attribute) const {
  const Attribute* own = node.find(attribute);
  if (own != nullptr && !own->reference.empty())
    fail(Fault::Unsupported, "a graph as a function's attribute is not supported");
  require(own != nullptr && own->graph != nullptr, "its subgraph '{}' is missing", attribute);
  return *own->graph;
}

const Operand& Layer::operand(int index) const {
  require(has_input(index), "its input {} is missing", index);
  return inputs[index];
}

Shape Layer::shape(int index) const {
  const Operand& x = operand(index);
  return x.stored != nullptr ? x.stored->shape : graph.shape(input(index));
}

Shape Layer::shape(int index, int expected_rank) const {
  Shape extents = shape(index);
  if (std::ssize(extents) != expected_rank) {
    fail(Fault::BadInput, "its input {} has shape {}, not rank {}", index, to_string(extents), expected_rank);
  }
  return extents;
}

Tensor Layer::on_host(ValueId value, std::span<const ValueId> also_live) const {
  const auto add_live = [&](std::vector<ValueId>& live) {
    live.insert(live.end(), also_live.begin(), also_live.end());
    tracer.add_live(live);
  };
  return tracer.host.values_of({&value, 1}, name(), add_live).front();
}

std::vector<Index> Layer::input_integers(int index) const {
  const Tensor values = on_host(input(index));
  std::vector<Index> result(values.size());
  for (Index i = 0; i < values.size(); ++i) result[i] = truncated(values.number(i));
  return result;
}

double Layer::input_number(int index) const {
  if (element_count(shape(index)) != 1)
    fail(Fault::BadInput, "its input {} has shape {}, not one value", index, to_string(shape(index)));
  return on_host(input(index)).number(0);
}

std::vector<ValueId> Layer::compute(const std::vector<ValueId>& arguments, HostFunction function) const {
  return tracer.host.compute(
      arguments, name(), [this](std::vector<ValueId>& live) { tracer.add_live(live); }, std::move(function));
}

std::vector<Operand> Layer::call(const Scope& scope, std::span<const Operand> arguments) const {
  std::vector<Operand> results = tracer.run(scope, scope.schedule, arguments);
  graph.spend(std::ssize(name()) / 16);
  graph.set_layer(std::string(name()));
  return results;
}

Operand Layer::import_as(std::string_view op, std::vector<Operand> operands) const {
  Layer other(tracer, node, std::move(operands));
  find_operator(op)->import(other);
  return other.outputs.front();
}

}  // namespace runner::from_onnx
