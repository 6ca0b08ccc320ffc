#include <algorithm>
#include <cctype>

#include "core/base/error.h"
#include "core/base/text.h"
#include "core/builder/idioms.h"
#include "formats/common/movement.h"
#include "formats/common/products.h"

namespace runner {
namespace {

/// A tensor with a letter for each axis. Axes under an ellipsis have digits, which count down to 0.
struct Lettered {
  ValueId value = -1;
  std::string letters;
};

bool has_letter(std::string_view letters, char letter) {
  return letters.find(letter) != std::string_view::npos;
}

std::string with_ellipsis_spelt(std::string_view term, Index count) {
  std::string letters(term);
  const std::size_t dots = letters.find("...");
  if (dots != std::string::npos) letters.erase(dots, 3);
  require(std::ranges::all_of(letters, [](unsigned char c) { return std::isalpha(c) != 0; }),
          "its equation is malformed");
  if (dots != std::string::npos)
    letters.insert(dots, std::string_view("76543210").substr(kMaxRank - std::max<Index>(count, 0)));
  return letters;
}

/// Takes the diagonal of axes that share a letter, and sums over those that aren't `needed`.
Lettered simplified(GraphBuilder& graph, const Lettered& x, std::string_view needed) {
  const Shape shape = graph.shape(x.value);
  const Strides strides = row_major_strides(shape);
  std::string letters, kept;
  Strided where;
  Shape extents;
  std::vector<int> summed;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const char letter = x.letters[axis];
    if (const std::size_t earlier = letters.find(letter); earlier != std::string::npos) {
      require(extents[earlier] == shape[axis], "its axes '{}' differ in extent", letter);
      where.strides[earlier] += strides[axis];
      continue;
    }
    has_letter(needed, letter) ? kept.push_back(letter) : summed.push_back(static_cast<int>(letters.size()));
    letters += letter;
    extents.push_back(shape[axis]);
    where.strides.push_back(strides[axis]);
  }
  const ValueId distinct = letters == x.letters ? x.value : graph.strided(x.value, where, extents);
  return {drop_axes(graph, graph.reduce(distinct, Reduce::Kind::Sum, summed), summed), kept};
}

ValueId arranged(GraphBuilder& graph, const Lettered& x, std::string_view letters) {
  std::vector<int> order;
  for (const char letter : letters) order.push_back(static_cast<int>(x.letters.find(letter)));
  return graph.permute(x.value, order);
}

/// As a stack of matrix products. Each letter is in both operands, or is `needed`.
Lettered contracted(GraphBuilder& graph, const Lettered& a, const Lettered& b, std::string_view needed) {
  std::string stacked, inner, rows, columns;
  for (const char letter : a.letters)
    (!has_letter(b.letters, letter) ? rows : has_letter(needed, letter) ? stacked : inner) += letter;
  for (const char letter : b.letters) {
    if (!has_letter(a.letters, letter)) columns += letter;
  }
  const auto extents = [&](const Lettered& x, std::string_view letters, Shape shape = {}) {
    for (const char letter : letters) shape.push_back(graph.shape(x.value)[x.letters.find(letter)]);
    return shape;
  };
  const auto matrices = [&](const Lettered& x, const std::string& first, const std::string& second) {
    Shape shape = extents(x, stacked);
    shape.insert(shape.end(), {element_count(extents(x, first)), element_count(extents(x, second))});
    return graph.reshape(arranged(graph, x, stacked + first + second), shape);
  };
  const ValueId left = matrices(a, rows, inner), y = matrix_product_of(graph, left, matrices(b, inner, columns));
  Shape batch = graph.shape(y);
  batch.resize(stacked.size());
  return {graph.reshape(y, extents(b, columns, extents(a, rows, batch))), stacked + rows + columns};
}

}  // namespace

ValueId einsum(GraphBuilder& graph, std::string_view equation, std::span<const ValueId> operands) {
  constexpr std::size_t kLongestEquation = 1024;
  require(equation.size() <= kLongestEquation, "its equation is past the limit of {} characters", kLongestEquation);
  std::string text(equation);
  std::erase(text, ' ');
  const std::size_t arrow = text.find("->");
  const std::vector<std::string_view> terms = split(std::string_view(text).substr(0, arrow), ',');
  require(terms.size() == operands.size(), "its equation has {} terms for {} inputs", terms.size(), operands.size());

  std::vector<Lettered> factors;
  std::string all;
  Index broadcast_axes = 0;
  for (const ValueId x : operands) {
    const std::string_view term = terms[factors.size()];
    const Index hidden = has_letter(term, '.') ? std::min<Index>(graph.rank(x) + 3 - std::ssize(term), kMaxRank) : 0;
    broadcast_axes = std::max(broadcast_axes, hidden);
    all += factors.emplace_back(Lettered{x, with_ellipsis_spelt(term, hidden)}).letters;
    require(std::ssize(factors.back().letters) == graph.rank(x), "'{}' doesn't suit rank {}", term, graph.rank(x));
  }
  std::string result = with_ellipsis_spelt(arrow == std::string::npos ? "..." : text.substr(arrow + 2), broadcast_axes);
  for (char letter = 'A'; arrow == std::string::npos && letter <= 'z'; ++letter) {
    if (std::ranges::count(all, letter) == 1) result += letter;
  }

  std::string_view later = std::string_view(all).substr(factors[0].letters.size());
  Lettered y = simplified(graph, factors[0], result + std::string(later));
  for (const Lettered& factor : std::span(factors).subspan(1)) {
    later.remove_prefix(factor.letters.size());
    const std::string needed = result + std::string(later);
    y = contracted(graph, y, simplified(graph, factor, needed + y.letters), needed);
  }
  require(std::ranges::is_permutation(result, y.letters), "its result '{}' doesn't suit its inputs", result);
  return arranged(graph, y, result);
}

}  // namespace runner
