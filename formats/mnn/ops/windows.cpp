#include "formats/mnn/ops/windows.h"

#include <algorithm>

#include "core/base/arithmetic.h"

namespace runner::from_mnn {
namespace {

void check_positive(const Window& window, int axis) {
  require(window.size[axis] > 0 && window.stride[axis] > 0 && window.dilation[axis] > 0,
          "its kernel size, stride and dilation must be positive");
}

}  // namespace

ConvolutionPlan plan_convolution(const mnn::ConvolutionGeometry& geometry, const Shape& image, Index weight_count) {
  const Window window = window_of(geometry);
  const Index outputs = geometry.output_channels() > 0 ? geometry.output_channels() : image[1];
  return plan_convolution(geometry, window, image, outputs, weight_count);
}

ConvolutionPlan plan_convolution(const mnn::ConvolutionGeometry& geometry, const Window& window, const Shape& image,
                                 Index outputs, Index weight_count) {
  ConvolutionPlan plan{.convolution = {.window = window}};
  const Index taps = element_count({outputs, window.size[0], window.size[1]});
  const Index depth = taps > 0 ? weight_count / taps : 0;
  require(depth > 0 && depth * taps == weight_count && image[1] % depth == 0,
          "{} weights don't suit {} input channels, {} output channels and a {}x{} kernel", weight_count, image[1],
          outputs, window.size[0], window.size[1]);
  plan.convolution.groups = image[1] / depth;
  plan.weight_shape = {outputs, depth, window.size[0], window.size[1]};
  plan.output_size = place_window(geometry, image, plan.convolution.window);
  return plan;
}

Window window_of(const mnn::ConvolutionGeometry& geometry) {
  Window window{.size = {geometry.kernel_y(), geometry.kernel_x()},
                .stride = {geometry.stride_y(), geometry.stride_x()},
                .dilation = {geometry.dilation_y(), geometry.dilation_x()},
                .pad = {geometry.pad_y(), geometry.pad_x()}};
  if (size_of(geometry.pads()) >= 2) window.pad = {geometry.pads()->Get(0), geometry.pads()->Get(1)};
  for (const int axis : {0, 1}) check_positive(window, axis);
  return window;
}

Index total_padding(const mnn::ConvolutionGeometry& geometry, int axis) {
  const Index before = window_of(geometry).pad[axis];
  return before + (size_of(geometry.pads()) >= 4 ? geometry.pads()->Get(2 + axis) : before);
}

Index place_axis(mnn::PadRule rule, Index extent, Index padding, Window& window, int axis) {
  check_positive(window, axis);
  const Index span = span_of(window, axis), stride = window.stride[axis];
  if (rule == mnn::PadRule::Same) {
    const Index size = divide_up(extent, stride);
    // MNN would shift the image by a negative amount, where TensorFlow and ONNX don't pad.
    window.pad[axis] = std::max<Index>((size - 1) * stride + span - extent, 0) / 2;
    return size;
  }
  const Index padded = extent + (rule == mnn::PadRule::Valid ? 0 : padding);
  require(padded >= span, "its input, with an extent of {}, is smaller than its kernel", extent);
  return (padded - span) / stride + 1;
}

Pair place_window(const mnn::ConvolutionGeometry& geometry, const Shape& image, Window& window) {
  return {place_axis(geometry.pad_rule(), image[2], total_padding(geometry, 0), window, 0),
          place_axis(geometry.pad_rule(), image[3], total_padding(geometry, 1), window, 1)};
}

PoolGeometry pool_geometry(const mnn::Pool& parameters, const Shape& image) {
  PoolGeometry geometry{.kind = parameters.kind() == mnn::PoolKind::Max ? Pool::Kind::Max : Pool::Kind::Average};
  if (parameters.global()) {
    geometry.size = geometry.stride = {image[2], image[3]};
    return geometry;
  }
  geometry.size = {parameters.kernel_y(), parameters.kernel_x()};
  // The ONNX converter leaves a stride 0 when the attribute is absent.
  geometry.stride = {std::max(parameters.stride_y(), 1), std::max(parameters.stride_x(), 1)};
  geometry.before = geometry.after = {parameters.pad_y(), parameters.pad_x()};
  const std::vector<Index> pads = integers(parameters.pads());
  if (pads.size() == 2) {
    geometry.before = {pads[0], 0};
    geometry.after = {pads[1], 0};
  } else if (pads.size() == 4) {
    geometry.before = {pads[0], pads[1]};
    geometry.after = {pads[2], pads[3]};
  }
  geometry.rule = parameters.pad_rule();
  geometry.round_up = parameters.round_up();
  geometry.counts_padding = parameters.divisor() == mnn::PoolDivisor::ByPadRule
                                ? geometry.rule == mnn::PadRule::Explicit && parameters.pads() == nullptr
                                : parameters.divisor() == mnn::PoolDivisor::WithPadding;
  return geometry;
}

PoolPlan plan_pool(const PoolGeometry& geometry, const Shape& image) {
  PoolPlan plan{.pool = {.kind = geometry.kind, .window = {.size = geometry.size, .stride = geometry.stride}}};
  for (const int axis : {0, 1}) {
    const Index extent = image[2 + axis], kernel = geometry.size[axis], stride = geometry.stride[axis];
    require(kernel > 0 && stride > 0, "its kernel size and stride must be positive");
    Index before = 0, after = 0;
    if (geometry.rule == mnn::PadRule::Same) {
      plan.output_size[axis] = divide_up(extent, stride);
      const Index needed = std::max<Index>((plan.output_size[axis] - 1) * stride + kernel - extent, 0);
      before = needed / 2;
      after = needed - before;
    } else {
      const bool is_explicit = geometry.rule == mnn::PadRule::Explicit;
      before = is_explicit ? geometry.before[axis] : 0;
      after = is_explicit ? geometry.after[axis] : 0;
      const Index room = std::max<Index>(before + extent + after - kernel, 0);
      plan.output_size[axis] = (is_explicit && geometry.round_up ? divide_up(room, stride) : room / stride) + 1;
    }
    plan.pool.window.pad[axis] = before;
    plan.pool.count_from[axis] = geometry.counts_padding ? -before : 0;
    plan.pool.count_to[axis] = extent + (geometry.counts_padding ? after : 0);
  }
  return plan;
}

ValueId apply_pool(GraphBuilder& graph, ValueId image, const PoolPlan& plan) {
  Pool pool = plan.pool;
  for (const int axis : {0, 1}) {
    const Index extent = graph.shape(image)[2 + axis], pad = pool.window.pad[axis];
    const Index end = window_end(pool.window, plan.output_size, axis);
    if (pool.kind != Pool::Kind::Max || (pad < pool.window.size[axis] && end - pool.window.size[axis] < extent))
      continue;
    image = remap_axis(graph, image, 2 + axis, pad + end,
                       [&](Index i) { return std::max<Index>(std::min(i - pad, extent - 1), 0); });
    pool.window.pad[axis] = 0;
  }
  return graph.pool(image, pool, plan.output_size);
}

}  // namespace runner::from_mnn
