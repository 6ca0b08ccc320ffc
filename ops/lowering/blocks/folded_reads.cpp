#include "ops/lowering/blocks/folded_reads.h"

#include <algorithm>

#include "ops/lowering/blocks/folded_gate.h"
#include "ops/lowering/gemm/few_rows.h"
#include "ops/lowering/primitives.h"
#include "ops/lowering/quads.h"
#include "ops/lowering/windows/window.h"

namespace runner {
namespace {

/// The order that puts a product's depth, or its columns, last.
Order rows_first(const Graph& graph, const Node& product) {
  return is_one_of<Convolution>(product.op) ? kChannelsLast : row_major(graph.shape(product.output).size());
}

bool takes_few_rows(const Lowering& lowering, const Node& product, Index channels) {
  const Shape& y = lowering.graph().shape(product.output);
  const Index columns = y[rows_first(lowering.graph(), product).back()];
  return columns > 0 && are_few_rows(lowering.device(), element_count(y) / columns, channels);
}

}  // namespace

std::optional<FoldedReads::Read> FoldedReads::Read::after(const Graph& graph, const Node& move) const {
  std::optional<RowSource> moved = rows.after(graph, move), moved_gate = gate ? gate->after(graph, move) : std::nullopt;
  if (!moved || (gate && (!moved_gate || moved_gate->needs_table()))) return std::nullopt;
  return Read{std::move(*moved), norm, std::move(moved_gate), suits_tiles};
}

/// None unless the node would take a dispatch that its readers might save.
std::optional<FoldedReads::Read> FoldedReads::read_through(Lowering& lowering, const Node& node) {
  const View x = lowering.view(node.inputs[0]);
  const auto* normalize = std::get_if<Normalize>(&node.op);
  const int axis = normalize != nullptr ? normalize->first_axis : x.rank() - 1;
  const bool suits_tiles = quads::take_floats(lowering.target()) && x.storage == operand_storage(lowering.target());
  if ((!suits_tiles && normalize == nullptr) || axis < 0 || axis >= x.rank() || element_count(x.shape) == 0 ||
      x.shape[axis] % 8 != 0 || !x.has_vectors(axis, 8)) {
    return std::nullopt;
  }
  const RowSource rows(x, x.shape[axis]);
  if (normalize != nullptr) {
    std::optional<FoldedNorm> norm = FoldedNorm::of(lowering, node);
    return norm ? std::optional(Read{.rows = rows, .norm = std::move(norm), .suits_tiles = suits_tiles}) : std::nullopt;
  }
  std::optional<RowSource> moved = rows.after(lowering.graph(), node);
  return moved && moved->needs_table() ? std::optional(Read{.rows = std::move(*moved), .suits_tiles = true})
                                       : std::nullopt;
}

bool FoldedReads::can_fold(const Lowering& lowering, const Node& product, const Read& read) const {
  constexpr Index kOffsetSteps = 2;
  if ((!is_pointwise(graph_, product) && !is_one_of<MatMul>(product.op)) || !is_alone_(product)) return false;
  const ConstantPtr& weights = graph_.constant(product.inputs[1]);
  const Shape& y = graph_.shape(product.output);
  const int axis = rows_first(graph_, product).back();
  const Index channels = read.rows.row_length();
  const Index added_tensors = (read.norm || read.gate ? 1 : 0) + (read.rows.needs_table() ? 1 : 0);
  if (!weights || !read.rows.has_rows_along(axis) || element_count(weights->type().shape) != channels * y[axis] ||
      element_count(y) == 0 ||
      std::ssize(product.epilogue.operands) + added_tensors > room_for_operands(graph_, product, lowering.device())) {
    return false;
  }
  if (takes_few_rows(lowering, product, channels)) {
    return !read.rows.needs_table() && (!read.norm || read.norm->suits_few_rows());
  }
  return read.suits_tiles && !lowering.need(product.output).fp32_product &&
         (!read.norm || read.norm->suits(*weights)) &&
         product.epilogue.expression.size() + kOffsetSteps <= kMaxEpilogueSteps;
}

void FoldedReads::find_readers(const Lowering& lowering, ValueId value, const Read& read, Readers& readers) const {
  constexpr std::size_t kMostMoves = 32;
  readers.are_all &= !uses_.is_output[value];
  for (const int position : uses_.readers(value)) {
    const Node& reader = graph_.nodes[position];
    const bool is_first_input = reader.inputs[0] == value && std::ranges::count(values_read(reader), value) == 1;
    const std::optional<Read> moved =
        is_first_input && readers.moves.size() < kMostMoves ? read.after(graph_, reader) : std::nullopt;
    if (moved) {
      readers.moves.insert(&reader);
      find_readers(lowering, reader.output, *moved, readers);
    } else if (is_first_input && can_fold(lowering, reader, read)) {
      readers.products.emplace(&reader, read);
    } else {
      readers.are_all = false;
    }
  }
}

/// Every tile of columns gathers the moments anew, which slows a large product by a sixth. That is set against a wait
/// for the norm, and against its pass through memory if it need not run at all.
bool FoldedReads::is_worth_folding(const Lowering& lowering, const Node& norm, const Readers& readers) const {
  constexpr double kWaitInProductsForAUnit = 12e6, kPassInColumns = 1500;
  double columns = readers.are_all ? -kPassInColumns : 0;
  for (const auto& [product, read] : readers.products) {
    columns += static_cast<double>(graph_.shape(product->output)[rows_first(graph_, *product).back()]);
  }
  return static_cast<double>(element_count(graph_.shape(norm.output))) * columns <=
         kWaitInProductsForAUnit * lowering.device().compute_units;
}

void FoldedReads::fold(const Lowering& lowering, const Node& first, const Read& read) {
  Readers readers;
  find_readers(lowering, first.output, read, readers);
  if (read.norm ? !is_worth_folding(lowering, first, readers) : !readers.are_all) return;
  reads_.merge(readers.products);
  if (!readers.are_all) return;
  unneeded_.insert(&first);
  unneeded_.merge(readers.moves);
}

/// The product without its gate, if its readers will apply that.
std::optional<Node> FoldedReads::pass_on_gate(Lowering& lowering, const Node& node) {
  std::optional<GatedProduct> split = split_off_gate(graph_, uses_, node);
  if (!split) return std::nullopt;
  const Order order = rows_first(graph_, node);
  const View gate = lowering.view(split->gate);
  const Index length = gate.shape[order.back()];
  if (length % 8 != 0 || !takes_few_rows(lowering, node, length)) return std::nullopt;
  // The precision's plan has judged the range only of the gated values.
  const View ungated = lowering.scratch(gate.shape, Storage::Fp32, order);
  Readers readers;
  find_readers(lowering, node.output, {.rows = {ungated, length}, .gate = RowSource(gate, length)}, readers);
  if (!readers.are_all) return std::nullopt;
  reads_.merge(readers.products);
  unneeded_.merge(readers.moves);
  lowering.set_view(node.output, ungated);
  return std::move(split->ungated);
}

void FoldedReads::add_folded(Lowering& lowering, const Node& node, const Read& read) {
  const Order order = rows_first(lowering.graph(), node);
  const auto [x, origins] = read.rows.bind(lowering, order);
  const Result result = lowering.result(node, order).permuted(order);
  const Index channels = x.shape.back(), columns = result.output().shape.back();
  const View weights = lowering.view(node.inputs[1]);
  const View w = is_one_of<Convolution>(node.op) ? weights.reshaped({columns, channels}).value()
                                                 : weights.reshaped({channels, columns}).value().permuted({1, 0});
  Product product{.x = x, .w = w, .result = result, .origins = origins};
  if (read.gate) product.gate = read.gate->bind(lowering, order).x;
  if (read.norm && takes_few_rows(lowering, node, channels)) {
    read.norm->fold_into_few_rows(lowering, product);
  } else if (read.norm) {
    read.norm->fold_into(lowering, product);
  }
  add_plain_product(lowering, product, 0);
}

bool FoldedReads::lower(Lowering& lowering, const Node& node) {
  if (!lowering.target().fuse) return false;
  const std::optional<Node> ungated = pass_on_gate(lowering, node);
  if (const auto found = reads_.find(&node); found != reads_.end()) {
    add_folded(lowering, ungated ? *ungated : node, found->second);
    return true;
  }
  if (ungated) {
    if (const auto* convolution = std::get_if<Convolution>(&node.op)) {
      runner::lower(lowering, *ungated, *convolution);
    } else {
      runner::lower(lowering, *ungated, MatMul{});
    }
    return true;
  }
  if (!unneeded_.contains(&node) && is_one_of<Normalize, Reshape, Gather>(node.op)) {
    if (const std::optional<Read> read = read_through(lowering, node)) fold(lowering, node, *read);
  }
  return unneeded_.contains(&node);
}

}  // namespace runner
