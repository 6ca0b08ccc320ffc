#include <algorithm>
#include <cmath>
#include <ranges>

#include "ops/lowering/gemm/product.h"
#include "ops/lowering/primitives.h"
#include "ops/lowering/windows/window.h"

namespace runner {
namespace {

/// N,C,H,W as (1, group, N, H, W, channel of the group).
View grouped(const View& view, Index groups) {
  const Shape& shape = view.shape;
  return view.reshaped({1, shape[0], groups, shape[1] / groups, shape[2], shape[3]})
      .value()
      .permuted({0, 2, 1, 4, 5, 3});
}

View grouped_weights(const View& w, const Convolution& convolution) {
  const Shape& shape = w.shape;
  const View split =
      w.reshaped({1, convolution.groups, shape[0] / convolution.groups, shape[1], shape[2], shape[3]}).value();
  return split.permuted(convolution.transposed ? Order{0, 1, 3, 4, 5, 2} : Order{0, 1, 2, 4, 5, 3});
}

/// Convolutions of one input start together.
Index company_of(const Lowering& lowering, const Node& node) {
  const Graph& graph = lowering.graph();
  const auto products_in = [&](const Node& layer) {
    const Shape& w = graph.shape(layer.inputs[1]);
    return static_cast<double>(element_count(graph.shape(layer.output))) * static_cast<double>(w[1] * w[2] * w[3]);
  };
  // The first few stand for all, so that an input with very many readers doesn't take quadratic time.
  constexpr std::size_t kMostReaders = 64;
  double all = 0;
  for (const int reader : lowering.uses().readers(node.inputs[0]) | std::views::take(kMostReaders)) {
    const Node& other = graph.nodes[reader];
    if (is_one_of<Convolution>(other.op) && other.inputs[0] == node.inputs[0]) all += products_in(other);
  }
  constexpr double kMostCompany = 8;
  return std::lround(std::clamp(all / std::max(products_in(node), 1.0), 1.0, kMostCompany));
}

View take_last(std::vector<View>& views) {
  View last = std::move(views.back());
  views.pop_back();
  return last;
}

}  // namespace

void add_plain_product(Lowering& lowering, const Product& product, int group_axes) {
  std::vector<View> views = product.result.views;
  views.insert(views.end(),
               {product.origins.value_or(product.x), product.gate.value_or(product.x), product.x, product.w});
  for (std::vector<View>& piece : fit_axes(views, 0, group_axes, 2)) {
    View w = take_last(piece);
    w = w.reshaped({w.shape[0], w.shape[1], w.shape[2], 1, 1, w.shape[3]}).value();
    for (std::vector<View>& part : fit_axes(piece, 2, piece[0].rank() - 1, 3)) {
      const View x = take_last(part);
      const View gate = take_last(part);
      const View origins = take_last(part);
      add_product(lowering, {.x = x,
                             .w = w,
                             .result = {part, product.result.expression},
                             .gate = product.gate ? std::optional(gate) : std::nullopt,
                             .origins = product.origins ? std::optional(origins) : std::nullopt,
                             .company = product.company,
                             .norm = product.norm});
    }
  }
}

Product as_product(Lowering& lowering, const Node& node, Result result) {
  const auto& convolution = std::get<Convolution>(node.op);
  for (View& view : result.views) view = grouped(view, convolution.groups);
  return {grouped(lowering.view(node.inputs[0]), convolution.groups),
          grouped_weights(lowering.view(node.inputs[1]), convolution), std::move(result), convolution};
}

void lower(Lowering& lowering, const Node& node, const Convolution& convolution) {
  const View x = lowering.view(node.inputs[0]);
  const View w = lowering.view(node.inputs[1]);
  Result result = lowering.result(node, kChannelsLast);
  const Shape y = result.output().shape;
  if (convolution.groups == x.shape[1] && convolution.groups == y[1]) {
    const View taps = w.reshaped({y[1], w.shape[2], w.shape[3]}).value().permuted({1, 2, 0});
    add_depthwise(lowering, convolution, x.permuted(kChannelsLast), taps, result.permuted(kChannelsLast));
    return;
  }

  Product product = as_product(lowering, node, std::move(result));
  product.company = company_of(lowering, node);
  if (convolution.window == Window{} && x.shape[2] == y[2] && x.shape[3] == y[3]) {
    if (node.inputs.size() > 2) product.gate = grouped(lowering.view(node.inputs[2]).broadcast(x.shape), 1);
    product.w = product.w.reshaped({1, convolution.groups, product.columns(), product.channels()}).value();
    add_plain_product(lowering, product, 2);
  } else {
    add_product(lowering, product);
  }
}

void lower(Lowering& lowering, const Node& node, const MatMul& /*matmul*/) {
  const Shape y = lowering.graph().shape(node.output);
  const int rank = static_cast<int>(y.size());
  const auto over_batch = [&](ValueId operand) {
    const View view = lowering.view(operand);
    Shape shape = y;
    shape[rank - 2] = view.shape[rank - 2];
    shape[rank - 1] = view.shape[rank - 1];
    return view.broadcast(shape);
  };
  const View a = over_batch(node.inputs[0]);
  View b = over_batch(node.inputs[1]).permuted(axis_last(rank, rank - 2));

  // Batch axes along which b repeats are just more rows.
  int group_axes = rank - 2;
  while (group_axes > 0 && (y[group_axes - 1] == 1 || b.strides[group_axes - 1] == 0)) --group_axes;
  b.shape.erase(b.shape.begin() + group_axes, b.shape.end() - 2);
  b.strides.erase(b.strides.begin() + group_axes, b.strides.end() - 2);
  add_plain_product(lowering, {a, b, lowering.result(node, row_major(rank))}, group_axes);
}

}  // namespace runner
