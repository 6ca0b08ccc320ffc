// TensorFlow's TensorArray and ONNX's sequences. A list exists only while tracing: its items are values of the graph.
// Each op takes a handle first, which means nothing here, and the list itself last.
#include <algorithm>

#include "core/builder/idioms.h"
#include "core/model/limits.h"
#include "formats/mnn/operators.h"

namespace runner::from_mnn {

struct TensorList {
  std::vector<ValueId> items;  ///< -1 where nothing has been written.
  std::optional<TensorType> item_type;
  Layout layout = Layout::Nchw;
};

namespace {

const TensorList& list_input(const Layer& layer) {
  return present(layer.operand(layer.input_count() - 1).list.get(), "its list of tensors");
}

void emit_list(Layer& layer, TensorList list) {
  layer.tracer.steps.count(std::ssize(list.items) / 1024);
  // Each op makes a new list. Only those that are still held count.
  layer.graph.spend(std::ssize(list.items));
  const auto release = [&graph = layer.graph](const TensorList* held) {
    graph.spend(-std::ssize(held->items));
    delete held;
  };
  const Operand operand{
      .value = layer.graph.scalar(0), .layout = list.layout, .list = {new TensorList(std::move(list)), release}};
  layer.outputs.assign(layer.output_count(), operand);
}

/// Counts a negative position from the end. It must lie below `limit`.
Index place_in(const TensorList& list, Index position, Index limit) {
  const Index place = position < 0 ? position + std::ssize(list.items) : position;
  require(place >= 0 && place < limit, "position {} is out of range for a list of {}", position, list.items.size());
  return place;
}

void set_item(const Layer& layer, TensorList& list, Index position, ValueId value, Layout layout) {
  const Index place = place_in(list, position, kMaxLoopTrips);
  if (place >= std::ssize(list.items)) list.items.resize(place + 1, -1);
  list.items[place] = value;
  layer.tracer.host.expect_reader(value);
  list.item_type = layer.graph.graph().type(value);
  list.layout = layout;
}

/// An item that was never written is zeros.
ValueId get_item(const Layer& layer, const TensorList& list, Index position) {
  layer.tracer.steps.count();
  const ValueId value = list.items[place_in(list, position, std::ssize(list.items))];
  require(value >= 0 || list.item_type, "item {} was never written", position);
  return value >= 0 ? value : filled(layer.graph, *list.item_type);
}

void create(Layer& layer) {
  const auto& parameters = layer.parameters_or_defaults<mnn::TensorArray>();
  const Index size = layer.input_integer(0);
  require(size >= 0 && size <= kMaxLoopTrips, "a list of {} tensors is past the limit of {}", size, kMaxLoopTrips);
  TensorList list{.items = std::vector<ValueId>(size, -1), .layout = layer.op.source_layout()};
  checked_rank(size_of(parameters.element_shape()));
  const Shape shape = integers(parameters.element_shape());
  if (!shape.empty() && std::ranges::min(shape) >= 0) list.item_type = {dtype_of(parameters.element_type()), shape};
  emit_list(layer, std::move(list));
}

void size(Layer& layer) {
  layer.emit(integer_vector(layer.graph, {std::ssize(list_input(layer).items)}));
}

void read(Layer& layer) {
  layer.emit(get_item(layer, list_input(layer), layer.input_integer(1)), list_input(layer).layout);
}

void write(Layer& layer) {
  TensorList list = list_input(layer);
  set_item(layer, list, layer.input_integer(1), layer.input(2), layer.layout(2));
  emit_list(layer, std::move(list));
}

void insert(Layer& layer) {
  TensorList list = list_input(layer);
  const Index place = place_in(list, layer.input_integer(1), std::ssize(list.items) + 1);
  list.items.insert(list.items.begin() + place, -1);
  set_item(layer, list, place, layer.input(2), layer.layout(2));
  emit_list(layer, std::move(list));
}

void erase(Layer& layer) {
  TensorList list = list_input(layer);
  list.items.erase(list.items.begin() + place_in(list, layer.input_integer(1), std::ssize(list.items)));
  emit_list(layer, std::move(list));
}

void list_gather(Layer& layer) {
  std::vector<ValueId> parts;
  for (const Index position : layer.input_integers(1)) parts.push_back(get_item(layer, list_input(layer), position));
  layer.emit(stack(layer.graph, parts, 0), list_input(layer).layout);
}

void scatter(Layer& layer) {
  TensorList list = list_input(layer);
  Index row = 0;
  for (const Index position : layer.input_integers(1)) {
    layer.tracer.steps.count();
    set_item(layer, list, position, element_at(layer.graph, layer.input(2), 0, row++), layer.layout(2));
  }
  emit_list(layer, std::move(list));
}

/// Input 2 is the length of each piece, or one length for all.
void list_split(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  const auto& parameters = layer.parameters_or_defaults<mnn::TensorArray>();
  const int axis = resolve_axis(parameters.axis(), layer.rank(1));
  const Index extent = layer.shape(1)[axis];
  const std::vector<Index> lengths = layer.input_integers(2);
  const bool uniform = lengths.size() == 1;
  require(!uniform || lengths[0] > 0, "its pieces must have a positive length");

  TensorList list;
  for (Index piece = 0, start = 0; uniform ? start < extent : piece < std::ssize(lengths); ++piece) {
    layer.tracer.steps.count();
    const Index length = uniform ? std::min(lengths[0], extent - start) : lengths[piece];
    const bool drops_axis = uniform && lengths[0] == 1 && !parameters.keep_axis();
    set_item(
        layer, list, piece,
        drops_axis ? element_at(graph, layer.input(1), axis, start) : graph.slice(layer.input(1), axis, start, length),
        layer.layout(1));
    start += length;
  }
  emit_list(layer, std::move(list));
}

void list_concat(Layer& layer) {
  const auto& parameters = layer.parameters_or_defaults<mnn::TensorArray>();
  const TensorList& list = list_input(layer);
  std::vector<ValueId> parts(list.items.size());
  for (Index position = 0; position < std::ssize(parts); ++position) parts[position] = get_item(layer, list, position);
  layer.emit(parameters.new_axis() ? stack(layer.graph, parts, parameters.axis())
                                   : layer.graph.concat(parts, parameters.axis()),
             list.layout);
}

constexpr Operator kTensorListOps[] = {
    {OpType::TensorArray, create, "A list can't be a model's input or output."},
    {OpType::TensorArraySize, size},
    {OpType::TensorArrayRead, read},
    {OpType::TensorArrayWrite, write},
    {OpType::TensorArrayInsert, insert},
    {OpType::TensorArrayErase, erase},
    {OpType::TensorArrayGather, list_gather},
    {OpType::TensorArrayScatter, scatter},
    {OpType::TensorArraySplit, list_split},
    {OpType::TensorArrayConcat, list_concat},
};

}  // namespace

Family tensor_list_family() {
  return {"Lists of tensors", kTensorListOps};
}

}  // namespace runner::from_mnn
