#include <algorithm>
#include <numeric>

#include "formats/mnn/layouts.h"
#include "formats/mnn/operators.h"
#include "formats/mnn/ops/windows.h"

namespace runner::from_mnn {
namespace {

void global_pooling(Layer& layer, mnn::PoolKind kind) {
  std::vector<int> axes(std::max(layer.rank(0) - 2, 0));
  std::iota(axes.begin(), axes.end(), layer.layout(0) == Layout::Nhwc ? 1 : 2);
  layer.emit(
      layer.graph.reduce(layer.input(0), kind == mnn::PoolKind::Max ? Reduce::Kind::Max : Reduce::Kind::Mean, axes));
}

void pooling(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  const auto& parameters = layer.parameters<mnn::Pool>();
  if (parameters.global() && layer.output_count() == 1) return global_pooling(layer, parameters.kind());
  const ValueId x = image_input(layer, 0);
  const PoolPlan plan = plan_pool(pool_geometry(parameters, graph.shape(x)), graph.shape(x));
  layer.emit(like_image_input(layer, apply_pool(graph, x, plan)));
  if (layer.output_count() > 1)
    layer.emit(like_image_input(layer, maximum_positions(graph, x, plan.pool.window, plan.output_size)));
}

/// Pools each plane, then across planes.
void pooling_3d(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  const auto& parameters = layer.parameters<mnn::Pool3D>();
  if (parameters.global()) return global_pooling(layer, parameters.kind());
  ValueId x = convert_layout(graph, layer.input(0), layer.layout(0), Layout::Nchw);
  const Shape shape = graph.shape(x);
  require(shape.size() == 5, "its input has shape {}, not rank 5", to_string(shape));

  const auto pool_axes = [&](const Shape& image, int vertical, int horizontal) {
    const auto pair = [&](const List<int>* list, Index otherwise) {
      const auto entry = [&](int axis) { return axis >= 0 && axis < size_of(list) ? list->Get(axis) : otherwise; };
      return Pair{entry(vertical), entry(horizontal)};
    };
    // The file doesn't say whether padding counts. ONNX, its only source, leaves it out by default.
    const PoolGeometry geometry{.kind = parameters.kind() == mnn::PoolKind::Max ? Pool::Kind::Max : Pool::Kind::Average,
                                .size = pair(parameters.kernel(), 1),
                                .stride = pair(parameters.strides(), 1),
                                .before = pair(parameters.pads(), 0),
                                .after = pair(parameters.pads(), 0),
                                .rule = parameters.pad_rule()};
    x = apply_pool(graph, graph.reshape(x, image), plan_pool(geometry, image));
  };
  pool_axes({shape[0], shape[1] * shape[2], shape[3], shape[4]}, 1, 2);
  const Shape planes = graph.shape(x);
  pool_axes({shape[0], shape[1], shape[2], planes[2] * planes[3]}, 0, -1);
  x = reshape(graph, x, {shape[0], shape[1], -1, planes[2], planes[3]});
  layer.emit(convert_layout(graph, x, Layout::Nchw, layer.layout(0)));
}

constexpr Operator kPoolingOps[] = {
    {OpType::Pooling, pooling,
     "Max and average, with every padding rule. A second output holds the maxima's positions."},
    {OpType::Pooling3D, pooling_3d, "Global at any rank, or over three axes."},
};

}  // namespace

Family pooling_family() {
  return {"Pooling", kPoolingOps};
}

}  // namespace runner::from_mnn
