#include "ops/passes/recurrence/roll.h"

#include <algorithm>
#include <utility>

#include "ops/passes/recurrence/cell.h"

namespace runner {
namespace {

constexpr std::size_t kLeastSteps = 3, kMostStates = 2;

/// How a leaf of one step follows from the step before.
struct Role {
  enum class Kind : std::uint8_t { Product, State, Fixed, Sequence } kind = Kind::Product;
  Index detail = 0;  ///< The cell's step that makes a state, or the elements from one slice of a sequence to the next.
  bool operator==(const Role&) const = default;
};

/// Consecutive steps that are alike.
struct Chain {
  RecurrenceSize size;
  std::vector<const Node*> products;
  std::vector<Cell> cells;
  std::vector<Role> roles;  ///< One for each leaf.
  std::vector<int> states;  ///< As in `Recurrence`.
  ValueId result = -1;
};

/// Where a state lies in a chain's result.
struct Slot {
  std::size_t chain = 0;
  Index time = 0, part = 0;
};

class Roller {
 public:
  Roller(Rewriter& rewriter, const std::function<bool(const RecurrenceSize&)>& is_worth_rolling)
      : rewriter_(rewriter), is_worth_rolling_(is_worth_rolling) {
    // Each trip of a loop has a value of its own for the same constant.
    std::map<std::pair<const Constant*, ValueId>, std::vector<const Node*>> by_weights;
    for (const Node& node : rewriter.nodes()) {
      if (!as_state_product(rewriter, node)) continue;
      const Constant* weights = rewriter.graph().constant(node.inputs[1]).get();
      by_weights[{weights, weights != nullptr ? -1 : node.inputs[1]}].push_back(&node);
    }
    for (const auto& [weights, products] : by_weights) {
      if (products.size() >= kLeastSteps) find_chains(products);
    }
    std::ranges::sort(chains_, {}, [](const Chain& chain) { return chain.products[0]; });
    for (std::size_t i = 0; i < chains_.size(); ++i) note_slots(i);
  }

  std::optional<ValueId> rewrite(const Node& node) {
    if (added_ < chains_.size() && chains_[added_].products[0] == &node) add_recurrence(chains_[added_++]);
    if (const auto slot = slots_.find(node.output); slot != slots_.end()) {
      return add_states(slot->second, 1, 1, rewriter_.shape(node.output));
    }
    return is_one_of<Concat>(node.op) && !slots_.empty() ? join_stacked_states(node) : std::nullopt;
  }

 private:
  ValueId state_of(const Node& product) const { return matrix_behind(rewriter_, product.inputs[0]); }

  void find_chains(const std::vector<const Node*>& products) {
    Chain chain;
    for (std::size_t i = 0; i < products.size(); ++i) {
      const Node& product = *products[i];
      const RecurrenceSize size = *as_state_product(rewriter_, product);
      const auto trace = [&](ValueId next) { return trace_cell(rewriter_, product, next, size); };
      std::optional<Cell> cell = i + 1 < products.size() ? trace(state_of(*products[i + 1])) : std::nullopt;
      if (!cell && !chain.products.empty()) {
        // No product reads the last state. It is likely to come as far after this product as the one before did.
        const auto position = &product - chain.products.back() + rewriter_.position(state_of(product));
        if (position >= 0 && position < std::ssize(rewriter_.nodes())) cell = trace(rewriter_.nodes()[position].output);
      }
      if (!cell || !extends(chain, product, *cell, size)) keep(std::exchange(chain, {.size = size}));
      if (!cell) continue;
      chain.products.push_back(&product);
      chain.cells.push_back(std::move(*cell));
    }
    keep(std::move(chain));
  }

  /// The step of `cell` that makes all of `x`, if any does.
  std::optional<int> step_making(const Cell& cell, ValueId x, const RecurrenceSize& size) const {
    const auto found = cell.steps.find({x, 0});
    const Shape shape = rewriter_.shape(x);
    if (found == cell.steps.end() || cell.expression[found->second].op == ScalarOp::Input ||
        columns_of(shape) != size.units || element_count(shape) != size.rows * size.units) {
      return std::nullopt;
    }
    return found->second;
  }

  /// A slice as a matrix in the row-major elements of its source.
  std::optional<View> region_of(ValueId x) const {
    const Node* node = rewriter_.made_by<Slice>(x);
    if (node == nullptr) return std::nullopt;
    const auto& [starts, steps] = std::get<Slice>(node->op);
    const Shape shape = rewriter_.shape(x);
    View view = lay_out(rewriter_.shape(node->inputs[0]), Storage::Fp32, row_major(shape.size()));
    for (int axis = 0; axis < view.rank(); ++axis) view = view.sliced(axis, starts[axis], shape[axis], steps[axis]);
    return view.reshaped({element_count(shape) / columns_of(shape), columns_of(shape)});
  }

  std::optional<Role> role_of(const Cell& before, ValueId was, ValueId is, const RecurrenceSize& size) const {
    const Graph& graph = rewriter_.graph();
    if (const std::optional<int> step = step_making(before, is, size)) return Role{Role::Kind::State, *step};
    if (was == is || (graph.constant(was) && graph.constant(is) && graph.shape(was) == graph.shape(is) &&
                      graph.constant(was)->digest() == graph.constant(is)->digest())) {
      return Role{Role::Kind::Fixed};
    }
    const std::optional<View> first = region_of(was), second = region_of(is);
    if (!first || !second || rewriter_.producer(was)->inputs != rewriter_.producer(is)->inputs ||
        first->shape != second->shape || first->strides != second->strides) {
      return std::nullopt;
    }
    return Role{Role::Kind::Sequence, second->offset - first->offset};
  }

  /// Whether this is the chain's next step. The second step settles the roles.
  bool extends(Chain& chain, const Node& product, const Cell& cell, const RecurrenceSize& size) const {
    if (chain.cells.empty()) return false;
    const Cell& before = chain.cells.back();
    if (size != chain.size || product.op.index() != chain.products[0]->op.index() ||
        cell.expression != before.expression ||
        step_making(before, state_of(product), size) != std::ssize(before.expression) - 1) {
      return false;
    }
    std::vector<Role> roles(1);
    for (std::size_t leaf = 1; leaf < cell.leaves.size(); ++leaf) {
      const std::optional<Role> role = role_of(before, before.leaves[leaf], cell.leaves[leaf], size);
      if (!role) return false;
      roles.push_back(*role);
    }
    if (chain.roles.empty()) chain.roles = roles;
    return roles == chain.roles;
  }

  /// Keeps a chain that the kernel can take, and whose inputs are all there when its first step starts.
  void keep(Chain chain) {
    if (chain.cells.size() < kLeastSteps) return;
    const Cell& first = chain.cells[0];
    const Node& product = *chain.products[0];
    chain.states = {static_cast<int>(first.expression.size()) - 1};
    for (std::size_t leaf = 1; leaf < first.leaves.size(); ++leaf) {
      const auto [kind, detail] = chain.roles[leaf];
      ValueId x = first.leaves[leaf];
      if (kind != Role::Kind::State) {
        ++chain.size.operands;
      } else if (detail != chain.states[0]) {
        if (columns_of(rewriter_.shape(x)) != chain.size.units) return;
        chain.states.push_back(static_cast<int>(detail));
      } else if (x != state_of(product)) {
        return;
      }
      if (kind == Role::Kind::Sequence) x = rewriter_.producer(x)->inputs[0];
      if (rewriter_.position(x) >= rewriter_.position(product.output)) return;
    }
    chain.size.states = std::ssize(chain.states);
    if (chain.states.size() <= kMostStates && is_worth_rolling_(chain.size)) chains_.push_back(std::move(chain));
  }

  void note_slots(std::size_t index) {
    const Chain& chain = chains_[index];
    for (Index time = 0; time < std::ssize(chain.cells); ++time) {
      for (const auto& [place, step] : chain.cells[time].steps) {
        const Index part = std::ranges::find(chain.states, step) - chain.states.begin();
        // What comes before the first product can't read the result, and stays as it is.
        if (part < chain.size.states && step_making(chain.cells[time], place.first, chain.size) == step &&
            rewriter_.position(place.first) > rewriter_.position(chain.products[0]->output)) {
          slots_.try_emplace(place.first, Slot{index, time, part});
        }
      }
    }
  }

  ValueId add_one_step(ValueId x) {
    const Shape shape = rewriter_.shape(x);
    return rewriter_.reshape(x, {1, element_count(shape) / columns_of(shape), columns_of(shape)});
  }

  ValueId add_sequence(ValueId first, Index steps, Index stride) {
    const View region = *region_of(first);
    return rewriter_.add(Strided{region.offset, {stride, region.strides[0], region.strides[1]}},
                         rewriter_.producer(first)->inputs, {steps, region.shape[0], region.shape[1]});
  }

  void add_recurrence(Chain& chain) {
    const auto [rows, units, gates, states, operands] = chain.size;
    const Node& product = *chain.products[0];
    const Cell& first = chain.cells[0];
    const ValueId weights =
        is_one_of<MatMul>(product.op)
            ? rewriter_.permute(rewriter_.reshape(product.inputs[1], {1, units, gates * units}), {0, 2, 1})
            : rewriter_.reshape(product.inputs[1], {1, gates * units, units});
    std::vector<ValueId> inputs{weights, add_one_step(product.inputs[0])};
    inputs.resize(1 + states);
    std::vector<std::uint8_t> positions(first.leaves.size());
    for (std::size_t leaf = 1; leaf < first.leaves.size(); ++leaf) {
      const auto [kind, detail] = chain.roles[leaf];
      const ValueId x = first.leaves[leaf];
      if (kind == Role::Kind::State) {
        positions[leaf] = detail == chain.states[0] ? 1 : 2;
        inputs[positions[leaf]] = add_one_step(x);
      } else {
        positions[leaf] = inputs.size();
        inputs.push_back(kind == Role::Kind::Fixed ? add_one_step(x)
                                                   : add_sequence(x, std::ssize(chain.cells), detail));
      }
    }
    Recurrence recurrence{first.expression, chain.states};
    for (Step& step : recurrence.cell) {
      if (step.op == ScalarOp::Input) step.a = positions[step.a];
    }
    chain.result =
        rewriter_.add(std::move(recurrence), std::move(inputs), {std::ssize(chain.cells), rows, states * units});
  }

  /// One part of the state at `count` times, forwards or backwards.
  ValueId add_states(const Slot& first, Index count, Index direction, Shape shape) {
    const Chain& chain = chains_[first.chain];
    const Slice slice{{first.time, 0, first.part * chain.size.units}, {direction, 1, 1}};
    return rewriter_.reshape(rewriter_.add(slice, {chain.result}, {count, chain.size.rows, chain.size.units}),
                             std::move(shape));
  }

  /// A stack of consecutive states is one slice, and so one copy.
  std::optional<ValueId> join_stacked_states(const Node& node) {
    const int axis = std::get<Concat>(node.op).axis;
    Shape shape = rewriter_.shape(node.output);
    if (element_count({shape.begin(), shape.begin() + axis}) != 1) return std::nullopt;
    const auto slot_at = [&](std::size_t i) {
      const auto found = i < node.inputs.size() ? slots_.find(matrix_behind(rewriter_, node.inputs[i])) : slots_.end();
      return found == slots_.end() ? nullptr : &found->second;
    };
    std::vector<ValueId> parts;
    for (std::size_t i = 0, count = 0; i < node.inputs.size(); i += count) {
      const Slot *first = slot_at(i), *second = slot_at(i + 1);
      const Index direction = first != nullptr && second != nullptr && second->time < first->time ? -1 : 1;
      const auto continues = [&](const Slot* slot) {
        return first != nullptr && slot != nullptr && slot->chain == first->chain && slot->part == first->part &&
               slot->time == first->time + direction * static_cast<Index>(count);
      };
      for (count = 1; continues(slot_at(i + count));) ++count;
      shape[axis] = static_cast<Index>(count) * rewriter_.shape(node.inputs[i])[axis];
      parts.push_back(count == 1 ? node.inputs[i] : add_states(*first, static_cast<Index>(count), direction, shape));
    }
    if (parts.size() == node.inputs.size()) return std::nullopt;
    return parts.size() == 1 ? parts[0] : rewriter_.add(node.op, std::move(parts), rewriter_.shape(node.output));
  }

  Rewriter& rewriter_;
  const std::function<bool(const RecurrenceSize&)>& is_worth_rolling_;
  std::vector<Chain> chains_;  ///< In the graph's order.
  std::size_t added_ = 0;
  std::map<ValueId, Slot> slots_;
};

}  // namespace

void roll_recurrences(Graph& graph, const std::function<bool(const RecurrenceSize&)>& is_worth_rolling) {
  std::optional<Roller> roller;
  Rewriter::apply(graph, [&](Rewriter& rewriter, const Node& node) {
    if (!roller) roller.emplace(rewriter, is_worth_rolling);
    return roller->rewrite(node);
  });
}

}  // namespace runner
