// The two ops that MNN lowers others to, and that reach a file in static models. Both address tensors as flat arrays.
#include "formats/mnn/ops/lowered.h"

#include <algorithm>

#include "core/builder/term.h"
#include "core/model/limits.h"
#include "formats/mnn/layouts.h"
#include "formats/mnn/operators.h"
#include "formats/mnn/ops/arithmetic.h"

namespace runner::from_mnn {
namespace {

std::vector<Index> triple(const List<int>* list, std::string_view what) {
  require(size_of(list) == 3, "{} must have three entries", what);
  return integers(list);
}

Strided strided_of(const mnn::View* view) {
  return {present(view, "a view").offset(), triple(view->strides(), "a view's strides")};
}

struct Block {
  ValueId values = -1;
  Strided where;  ///< In the output.
};

/// Orders a block's axes as the output has them, and merges those that are adjacent there.
Block normalised(GraphBuilder& graph, const Block& block) {
  const Shape shape = graph.shape(block.values);
  std::vector<int> order(shape.size());
  for (int axis = 0; axis < std::ssize(order); ++axis) order[axis] = axis;
  const auto weight = [&](int axis) { return shape[axis] == 1 ? kMaxElements : block.where.strides[axis]; };
  std::ranges::stable_sort(order, std::greater(), weight);

  Shape merged;
  Strided where{block.where.offset, {}};
  for (const int axis : order) {
    const Index stride = block.where.strides[axis];
    if (shape[axis] == 1) continue;
    if (!merged.empty() && where.strides.back() == stride * shape[axis]) {
      merged.back() *= shape[axis];
      where.strides.back() = stride;
    } else {
      merged.push_back(shape[axis]);
      where.strides.push_back(stride);
    }
  }
  if (merged.empty() || where.strides.back() != 1) {
    merged.push_back(1);
    where.strides.push_back(1);
  }
  return {graph.reshape(graph.permute(block.values, order), merged), where};
}

/// If the blocks lie side by side and fill a flat output, their concatenation. That needs no zeros and few copies.
std::optional<ValueId> side_by_side(GraphBuilder& graph, std::span<const Block> blocks, Index size) {
  std::vector<ValueId> parts;
  Index rows = 0, width = 0;
  for (const Block& block : blocks) {
    const Shape shape = graph.shape(block.values);
    const Index height = shape.size() == 2 ? shape[0] : 1;
    const bool fits = shape.size() <= 2 && block.where.offset == width && (parts.empty() || height == rows) &&
                      (shape.size() == 1 || block.where.strides[0] * height == size);
    if (!fits) return std::nullopt;
    rows = height;
    width += shape.back();
    parts.push_back(graph.reshape(block.values, {rows, shape.back()}));
  }
  if (parts.empty() || rows * width != size) return std::nullopt;
  return graph.reshape(graph.concat(parts, 1), {size});
}

/// Writes blocks, in order, over a tensor.
ValueId write_blocks(GraphBuilder& graph, ValueId base, std::vector<Block> blocks) {
  std::erase_if(blocks, [&](const Block& block) { return element_count(graph.shape(block.values)) == 0; });
  for (Block& block : blocks) block = normalised(graph, {graph.cast(block.values, graph.dtype(base)), block.where});
  if (const auto joined = side_by_side(graph, blocks, element_count(graph.shape(base)))) {
    return graph.reshape(*joined, graph.shape(base));
  }
  for (const Block& block : blocks) base = graph.overlay(base, block.values, block.where);
  return base;
}

const mnn::Attribute* find_attribute(const mnn::Attributes& attributes, std::string_view name) {
  for (const mnn::Attribute* entry : each(attributes.entries())) {
    if (text(entry->name()) == name) return entry;
  }
  return nullptr;
}

/// The form that MNN's expression API writes: a shape, and eleven integers for each input.
void raster_from_attributes(Layer& layer, const mnn::Attributes& attributes) {
  GraphBuilder& graph = layer.graph;
  const auto list = [&](std::string_view name) {
    return integers(or_defaults(or_defaults(find_attribute(attributes, name)).list()).integers());
  };
  const std::vector<Index> numbers = list("region");
  require(std::ssize(numbers) == Index{11} * layer.input_count(), "it needs one region for each input");
  std::vector<Block> blocks;
  for (int input = 0; input < layer.input_count(); ++input) {
    const Index* n = &numbers[Index{11} * input];
    blocks.push_back({graph.strided(layer.input(input), {n[0], {n[1], n[2], n[3]}}, {n[8], n[9], n[10]}),
                      {n[4], {n[5], n[6], n[7]}}});
  }
  const ValueId zeros =
      filled(graph, {layer.has_input(0) ? graph.dtype(layer.input(0)) : DType::Float32, list("shape")});
  layer.emit(write_blocks(graph, zeros, std::move(blocks)));
  if (const auto* layout = find_attribute(attributes, "format"))
    layer.outputs[0].layout = static_cast<Layout>(layout->integer());
}

void raster(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  if (const auto* attributes = layer.op.parameters_as_Attributes()) return raster_from_attributes(layer, *attributes);
  const ValueId zeros = filled(graph, type_of(frozen_blob(layer, 0)));
  const int placeholder = layer.scope.placeholder_of(layer.op);
  const auto* regions = layer.scope.facts[placeholder >= 0 ? placeholder : layer.op.outputs()->Get(0)]->regions();
  std::vector<Block> blocks;
  for (int index = 0; index < size_of(regions); ++index) {
    const mnn::Region& region = *regions->Get(index);
    blocks.push_back(
        {graph.strided(layer.input(index), strided_of(region.source()), triple(region.size(), "a region's size")),
         strided_of(region.destination())});
  }
  layer.emit(write_blocks(graph, zeros, std::move(blocks)));
}

/// Runs commands on a loop's slots, for a range of trips at once.
class CommandRunner {
 public:
  /// `slots` point to the tensors themselves, since several may be the same one. Unused slots are null.
  CommandRunner(GraphBuilder& graph, std::vector<ValueId*> slots) : graph_(graph), slots_(std::move(slots)) {}

  /// Whether no trip of a command reads or overwrites what another wrote.
  bool runs_at_once(const mnn::Command& command) {
    command_ = &command;
    for (int index = 1; index < size_of(command.slots()); ++index) {
      if (&operand(index) == &operand(0)) return false;
    }
    return command.accumulate() >= 0 || counter_slot(0) >= 0 || step(0) != 0;
  }

  void run(const mnn::Command& command, Index first, Index count) {
    command_ = &command;
    first_ = first;
    count_ = count;
    if (command.op() == nullptr) {
      const ValueId old = operand(0);
      operand(0) = filled(graph_, {graph_.dtype(old), graph_.shape(old)});
      return;
    }
    const Shape size = triple(command.size(), "a command's size");
    const mnn::Op& op = *command.op();
    if (op.type() == OpType::MatMul) return multiply(or_defaults(op.parameters_as_MatMul()), size);
    ValueId result = read(1, size, view(1));
    if (op.type() == OpType::BinaryOp) {
      result = apply_binary(graph_, present(op.parameters_as_Binary(), "an operation").kind(), result,
                            read(2, size, view(2)));
    } else if (op.type() != OpType::UnaryOp) {
      fail(Fault::Unsupported, "{} is not supported inside a loop", type_name(op));
    } else if (const auto* unary = op.parameters_as_Unary()) {
      result = apply_unary(graph_, unary->kind(), result);
    }
    write(result, size, view(0));
  }

 private:
  ValueId& slot(Index number) {
    require(number >= 0 && number < std::ssize(slots_) && slots_[number] != nullptr, "nothing is in its slot {}",
            number);
    return *slots_[number];
  }
  ValueId& operand(int index) { return slot(item(command_->slots(), index, "a command's list of slots")); }
  Strided view(int index) const { return strided_of(item(command_->views(), index, "a command's list of views")); }
  Index step(int index) const { return index < size_of(command_->steps()) ? command_->steps()->Get(index) : 0; }
  int counter_slot(int index) const {
    return index < size_of(command_->counter_slots()) ? command_->counter_slots()->Get(index) : -1;
  }

  Shape with_trips(Shape size) const {
    size.insert(size.begin(), count_);
    return size;
  }
  Strided with_trips(int index, Strided where) const {
    where.offset += first_ * step(index);
    where.strides.insert(where.strides.begin(), step(index));
    return where;
  }

  /// The flat position of each element of an operand. A trip that starts outside the operand gets -1 throughout.
  ValueId positions(int index, const Shape& size, const Strided& where) {
    const ValueId counters = counter_slot(index) >= 0 ? reshape(graph_, slot(counter_slot(index)), {-1})
                                                      : positions_along(graph_, first_ + count_, 0, 1);
    const int rank = static_cast<int>(size.size()) + 1;
    const Term trip{graph_,
                    along_axis(graph_, graph_.slice(graph_.cast(counters, DType::Int32), 0, first_, count_), 0, rank)};
    const Term start = trip * step(index) + where.offset;
    ValueId at = start.value;
    for (int axis = 0; axis < rank - 1; ++axis) {
      at = (Term{graph_, positions_along(graph_, size[axis], axis + 1, rank)} * where.strides[axis] + Term{graph_, at})
               .value;
    }
    return start.apply(ScalarOp::Less, 0).select(start.number(-1), {graph_, at}).value;
  }

  ValueId read(int index, const Shape& size, const Strided& where) {
    if (counter_slot(index) < 0) return graph_.strided(operand(index), with_trips(index, where), with_trips(size));
    const ValueId at = positions(index, size, where);
    return graph_.take(reshape(graph_, operand(index), {-1}), at, 0);
  }

  void write(ValueId values, const Shape& size, const Strided& where) {
    const ValueId base = operand(0);
    const auto kind = static_cast<mnn::BinaryKind>(command_->accumulate());
    if (command_->accumulate() < 0 && counter_slot(0) < 0) {
      operand(0) = write_blocks(graph_, base, {{values, with_trips(0, where)}});
      return;
    }
    if (kind == mnn::BinaryKind::Subtract) values = graph_.apply(ScalarOp::Negate, {values});
    const ValueId rows = reshape(graph_, positions(0, size, where), {-1});
    values = reshape(graph_, graph_.cast(values, graph_.dtype(base)), {-1, 1});
    const Scatter::Kind combine = scatter_kind(kind == mnn::BinaryKind::Subtract ? mnn::BinaryKind::Add : kind);
    operand(0) =
        graph_.reshape(graph_.scatter_rows(reshape(graph_, base, {-1, 1}), rows, values, combine), graph_.shape(base));
  }

  /// `size` is rows, depth and columns. Matrices are dense from their views' offsets.
  void multiply(const mnn::MatMul& parameters, const Shape& size) {
    const auto dense = [&](int index, Index rows, Index columns, bool transposed) {
      return Strided{view(index).offset, transposed ? Strides{1, rows} : Strides{columns, 1}};
    };
    const auto matrix = [&](int index, Index rows, Index columns, bool transposed) {
      return read(index, {rows, columns}, dense(index, rows, columns, transposed));
    };
    const ValueId a = matrix(1, size[0], size[1], parameters.transpose_a());
    ValueId product = graph_.matmul(a, matrix(2, size[1], size[2], parameters.transpose_b()));
    if (size_of(command_->slots()) > 3) product = graph_.apply(ScalarOp::Add, {product, matrix(3, 1, size[2], false)});
    write(product, {size[0], size[2]}, dense(0, size[0], size[2], view(0).strides[0] == 1));
  }

  GraphBuilder& graph_;
  std::vector<ValueId*> slots_;
  const mnn::Command* command_ = nullptr;
  Index first_ = 0, count_ = 1;
};

constexpr Operator kLoweredOps[] = {
    {OpType::Raster, raster, "Strided copies. With counted While loops of commands, it makes up static models."},
};

}  // namespace

void command_loop(Layer& layer) {
  constexpr int kMaxSlots = 1024;
  GraphBuilder& graph = layer.graph;
  const auto& loop = layer.parameters<mnn::Loop>();
  require(loop.slot_count() >= 0 && loop.slot_count() <= kMaxSlots, "it has {} slots", loop.slot_count());

  // Loops work in place: one may go on with another's output, or keep its state in an input.
  std::vector<ValueId*> slots(loop.slot_count());
  const auto bind = [&](const List<int>* tensors, const List<int>* numbers, int index) -> ValueId& {
    const int number = item(numbers, index, "its list of slots");
    require(number >= 0 && number < loop.slot_count() && tensors->Get(index) >= 0, "it can't bind slot {}", number);
    slots[number] = &layer.tracer.tensor(tensors->Get(index)).value;
    return *slots[number];
  };
  for (int index = 0; index < layer.input_count(); ++index) bind(layer.op.inputs(), loop.input_slots(), index);
  std::vector<Layout> layouts;
  for (int index = 0; index < layer.output_count(); ++index) {
    const mnn::Blob& type = index < size_of(loop.output_types())
                                ? present(loop.output_types()->Get(index)->type(), "an output's type")
                                : frozen_blob(layer, index);
    ValueId& output = bind(layer.op.outputs(), loop.output_slots(), index);
    if (output < 0) output = filled(graph, type_of(type));
    layouts.push_back(type.layout());
  }

  CommandRunner runner(graph, std::move(slots));
  const auto run_all = [&](const auto* commands, Index first, Index count) {
    for (const mnn::Command* command : each(commands)) {
      layer.tracer.steps.count();
      runner.run(*command, first, count);
    }
  };
  run_all(loop.preparation(), 0, 1);
  if (loop.trips() > 0 && size_of(loop.commands()) == 1 && runner.runs_at_once(*loop.commands()->Get(0))) {
    run_all(loop.commands(), 0, loop.trips());
  } else {
    require(loop.trips() <= kMaxLoopTrips, "{} trips are past the limit of {}", loop.trips(), kMaxLoopTrips);
    for (Index trip = 0; trip < loop.trips(); ++trip) run_all(loop.commands(), trip, 1);
  }

  for (int index = 0; index < layer.output_count(); ++index) {
    layer.emit(layer.tracer.tensor(layer.op.outputs()->Get(index)).value, layouts[index]);
  }
}

Family lowered_family() {
  return {"Static models", kLoweredOps};
}

}  // namespace runner::from_mnn
