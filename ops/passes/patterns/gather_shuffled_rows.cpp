#include <algorithm>
#include <numeric>
#include <set>

#include "core/reference/reference.h"
#include "ops/passes/patterns/patterns.h"
#include "ops/passes/patterns/rewriter.h"

// A row is a line along the last axis.
namespace runner {
namespace {

constexpr std::size_t kMostMoves = 32;
constexpr Index kShortestRow = 16, kMostRows = Index{1} << 20;

bool moves_whole_rows(const Graph& graph, const Node& node) {
  if (!is_one_of<Reshape, Permute, Slice, Concat>(node.op)) return false;
  const Shape &from = graph.shape(node.inputs[0]), &to = graph.shape(node.output);
  if (from.empty() || to.empty() || from.back() != to.back()) return false;
  if (const auto* permute = std::get_if<Permute>(&node.op)) return permute->order.back() + 1 == std::ssize(to);
  if (const auto* concat = std::get_if<Concat>(&node.op)) return concat->axis + 1 < std::ssize(to);
  const auto* slice = std::get_if<Slice>(&node.op);
  return slice == nullptr || slice->steps.back() == 1;
}

struct Shuffle {
  ValueId source = -1;
  std::set<const Node*> moves;  ///< In the graph's order.
};

/// None unless all the rows of `x` come from one value.
std::optional<Shuffle> shuffle_behind(const Rewriter& rewriter, ValueId x) {
  Shuffle shuffle;
  for (std::vector<ValueId> pending{x}; !pending.empty();) {
    const ValueId value = pending.back();
    pending.pop_back();
    const Node* node = rewriter.producer(value);
    if (node == nullptr || !moves_whole_rows(rewriter.graph(), *node)) {
      if (shuffle.source >= 0 && shuffle.source != value) return std::nullopt;
      shuffle.source = value;
    } else if (shuffle.moves.insert(node).second) {
      if (shuffle.moves.size() > kMostMoves) return std::nullopt;
      pending.insert(pending.end(), node->inputs.begin(), node->inputs.end());
    }
  }
  return shuffle;
}

/// Makes the same moves on the host, with each row's number in its place.
Tensor origins_of_rows(const Rewriter& rewriter, const Shuffle& shuffle) {
  const auto numbers_for = [&](ValueId x) {
    TensorType type{DType::Int32, rewriter.shape(x)};
    type.shape.back() = 1;
    return type;
  };
  const Tensor numbers(numbers_for(shuffle.source));
  std::iota(numbers.ints().begin(), numbers.ints().end(), 0);
  Graph moves{.values = {{numbers.type()}}, .inputs = {0}};
  std::map<ValueId, ValueId> twins{{shuffle.source, 0}};
  for (const Node* node : shuffle.moves) {
    std::vector<ValueId> inputs = node->inputs;
    for (ValueId& input : inputs) input = twins.at(input);
    twins[node->output] = append_node(moves, node->op, std::move(inputs), numbers_for(node->output), node->name);
  }
  moves.outputs = {moves.nodes.back().output};
  return HostEvaluator().evaluate(moves, {&numbers, 1}).front();
}

std::optional<ValueId> gather_shuffled_rows_at(Rewriter& rewriter, const Node& node) {
  const auto moves_on = [&](int reader) { return moves_whole_rows(rewriter.graph(), rewriter.nodes()[reader]); };
  const std::span<const int> readers = rewriter.readers(node.output);
  if (!moves_whole_rows(rewriter.graph(), node) || (!readers.empty() && std::ranges::all_of(readers, moves_on))) {
    return std::nullopt;
  }
  const Shape shape = rewriter.shape(node.output);
  const std::optional<Shuffle> shuffle =
      shape.back() >= kShortestRow ? shuffle_behind(rewriter, node.output) : std::nullopt;
  if (!shuffle || element_count(rewriter.shape(shuffle->source)) != element_count(shape)) return std::nullopt;

  // Views alone are free, and one concatenation alone is a single wave of copies.
  const auto joins =
      std::ranges::count_if(shuffle->moves, [](const Node* move) { return is_one_of<Concat>(move->op); });
  const bool permutes =
      std::ranges::any_of(shuffle->moves, [](const Node* move) { return is_one_of<Permute>(move->op); });
  const Shape matrix{element_count(shape) / shape.back(), shape.back()};
  if (joins < (permutes ? 1 : 2) || matrix[0] == 0 || matrix[0] > kMostRows) return std::nullopt;
  const auto origins = std::make_shared<Constant>(origins_of_rows(rewriter, *shuffle));
  const ValueId indices = append_constant(rewriter.graph(), origins, {matrix[0], 1});
  return rewriter.reshape(rewriter.add(Gather{0}, {rewriter.reshape(shuffle->source, matrix), indices}, matrix), shape);
}

}  // namespace

void gather_shuffled_rows(Graph& graph) {
  Rewriter::apply(graph, gather_shuffled_rows_at);
}

}  // namespace runner
