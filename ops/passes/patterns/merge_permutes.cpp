#include <algorithm>
#include <numeric>

#include "ops/passes/patterns/patterns.h"
#include "ops/passes/patterns/rewriter.h"

namespace runner {
namespace {

/// Follows a value's elements through reshapes and permutes, as factors of its axes. They are cut but never joined.
class Factors {
 public:
  explicit Factors(const Shape& source) {
    const Strides strides = row_major_strides(source);
    for (std::size_t axis = 0; axis < source.size(); ++axis) {
      if (source[axis] > 1) factors_.push_back({source[axis], strides[axis]});
    }
  }

  /// False if an axis of `shape` is no product of factors.
  bool permute(const Shape& shape, const std::vector<int>& order) {
    std::vector<std::vector<Factor>> axes(shape.size());
    auto next = factors_.begin();
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      for (Index left = shape[axis]; left > 1; left /= axes[axis].back().extent) {
        const Index taken = std::min(left, next->extent);
        if (left % taken != 0 || next->extent % taken != 0) return false;
        next->extent /= taken;
        axes[axis].push_back({taken, next->stride * next->extent});
        if (next->extent == 1) ++next;
      }
    }
    has_merged_ |= std::ranges::any_of(axes, [](const std::vector<Factor>& axis) { return axis.size() > 1; });
    factors_.clear();
    for (const int axis : order) factors_.insert(factors_.end(), axes[axis].begin(), axes[axis].end());
    return true;
  }

  /// Whether a permute has moved an axis of several factors.
  bool has_merged() const { return has_merged_; }

  /// Splits the source into the factors, and puts those in their present order.
  std::optional<ValueId> add_to(Rewriter& rewriter, ValueId source) const {
    if (std::ssize(factors_) > kMaxRank) return std::nullopt;
    std::vector<int> at_source(factors_.size()), order(factors_.size());
    std::iota(at_source.begin(), at_source.end(), 0);
    std::ranges::sort(at_source, std::greater{}, [&](int i) { return factors_[i].stride; });
    Shape split;
    for (const int i : at_source) {
      order[i] = static_cast<int>(split.size());
      split.push_back(factors_[i].extent);
    }
    return rewriter.permute(rewriter.reshape(source, split), order);
  }

 private:
  struct Factor {
    Index extent, stride;  ///< In the source's row-major elements.
  };
  std::vector<Factor> factors_;
  bool has_merged_ = false;
};

std::optional<ValueId> merge_permutes_at(Rewriter& rewriter, const Node& node) {
  if (!is_one_of<Reshape, Permute>(node.op)) return std::nullopt;
  if (rewriter.is_private(node.output) &&
      is_one_of<Reshape, Permute>(rewriter.nodes()[rewriter.readers(node.output)[0]].op)) {
    return std::nullopt;
  }
  ValueId source = node.inputs[0];
  std::vector<const Node*> views = rewriter.skip_views(source);
  views.insert(views.begin(), &node);
  // Attention writes its heads side by side, so merging those is free.
  if (rewriter.made_by<Attention>(source) != nullptr && views.size() > 2 && is_one_of<Permute>(views.back()->op)) {
    views.pop_back();
    source = views.back()->output;
    views.pop_back();
  }
  const auto is_permute = [](const Node* view) { return is_one_of<Permute>(view->op); };
  // With fewer, there is at most one reshape that may copy.
  const auto reshapes = std::ssize(views) - std::ranges::count_if(views, is_permute);
  if (reshapes < 2 || reshapes == std::ssize(views) || element_count(rewriter.shape(source)) < 2) return std::nullopt;

  Factors factors(rewriter.shape(source));
  for (auto view = views.rbegin(); view != views.rend(); ++view) {
    const auto* permute = std::get_if<Permute>(&(*view)->op);
    if (permute != nullptr && !factors.permute(rewriter.shape((*view)->inputs[0]), permute->order)) return std::nullopt;
  }
  const std::optional<ValueId> permuted = factors.has_merged() ? factors.add_to(rewriter, source) : std::nullopt;
  return permuted ? std::optional(rewriter.reshape(*permuted, rewriter.shape(node.output))) : std::nullopt;
}

}  // namespace

void merge_permutes(Graph& graph) {
  Rewriter::apply(graph, merge_permutes_at);
}

}  // namespace runner
