#include <algorithm>
#include <cmath>
#include <limits>

#include "formats/common/volumes.h"
#include "formats/mnn/layouts.h"
#include "formats/mnn/operators.h"
#include "formats/mnn/ops/windows.h"
#include "formats/mnn/weights.h"

namespace runner::from_mnn {
namespace {

const mnn::ConvolutionGeometry& geometry_of(const Layer& layer) {
  return present(layer.parameters<mnn::Convolution>().geometry(), "its geometry");
}

bool is_transposed(const Layer& layer) {
  return layer.op.type() == OpType::Deconvolution || layer.op.type() == OpType::DeconvolutionDepthwise;
}

/// Inputs other than a deconvolution's output shape.
int tensor_inputs(const Layer& layer) {
  return layer.input_count() - (is_transposed(layer) && geometry_of(layer).has_output_shape() ? 1 : 0);
}

/// Weights in any shape, with what they say about the layer.
struct Filters {
  ValueId weights = -1;
  Window window;
  Index outputs = 0;
};

Filters read_filters(const Layer& layer, Index channels) {
  const auto& geometry = geometry_of(layer);
  const OpType type = layer.op.type();
  const bool depthwise = type == OpType::ConvolutionDepthwise || type == OpType::DeconvolutionDepthwise;
  const Index groups = depthwise ? channels : geometry.groups();
  Filters filters{.window = window_of(geometry), .outputs = geometry.output_channels()};

  if (tensor_inputs(layer) > 1) {
    filters.weights = layer.float_input(1);
    if (filters.outputs == 0) {
      const Shape shape = layer.shape(1);
      require(shape.size() == 4, "its weights have shape {}, not rank 4", to_string(shape));
      filters.window.size = {shape[2], shape[3]};
      filters.outputs = is_transposed(layer) ? shape[1] * groups : shape[0];
    }
    return filters;
  }

  if (filters.outputs == 0 && depthwise) filters.outputs = channels;
  ConstantPtr stored = layer_weights(layer.file, layer.op);
  if (!stored) {
    // A gain of 1 keeps activations in range through any depth.
    const Index fan_in =
        element_count({channels / std::max<Index>(groups, 1), filters.window.size[0], filters.window.size[1]});
    stored = random_weights(layer.file, layer.op, element_count({filters.outputs, fan_in}), 0,
                            std::sqrt(3.0F / static_cast<float>(fan_in)));
  }
  filters.weights = layer.graph.constant(stored);
  return filters;
}

template <typename Geometry>
ValueId activate(GraphBuilder& graph, const Geometry& geometry, ValueId x) {
  return geometry.relu6() ? graph.clamp(x, 0, 6) : geometry.relu() ? graph.apply(ScalarOp::Relu, {x}) : x;
}

void emit_with_bias(Layer& layer, ValueId image) {
  GraphBuilder& graph = layer.graph;
  const auto& geometry = geometry_of(layer);
  std::optional<ValueId> bias;
  if (tensor_inputs(layer) > 2) {
    bias = layer.float_input(2);
  } else if (Bytes stored = convolution_bias(layer.file, layer.op, layer.parameters<mnn::Convolution>());
             !stored.empty()) {
    stored.view = stored.view.first(std::min(stored.size(), 4 * graph.shape(image)[1]));
    bias = layer.floats(stored);
  }
  if (bias) image = graph.apply(ScalarOp::Add, {image, along_axis(graph, *bias, 1, 4)});
  layer.emit(like_image_input(layer, activate(graph, geometry, image)));
}

void convolution(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  const ValueId x = graph.cast(image_input(layer, 0), DType::Float32);
  const Filters filters = read_filters(layer, graph.shape(x)[1]);
  const ConvolutionPlan plan = plan_convolution(geometry_of(layer), filters.window, graph.shape(x), filters.outputs,
                                                element_count(graph.shape(filters.weights)));
  // Groups follow from the weights, so an input with a multiple of the right channels would otherwise pass.
  const int stated = geometry_of(layer).groups();
  require(layer.op.type() != OpType::Convolution || layer.input_count() > 1 ||
              plan.convolution.groups == std::max(stated, 1),
          "it takes {} channels, but its input has shape {}", plan.weight_shape[1] * stated, to_string(graph.shape(x)));
  emit_with_bias(layer, graph.convolution(x, graph.reshape(filters.weights, plan.weight_shape), plan.convolution,
                                          plan.output_size));
}

void deconvolution(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  const auto& geometry = geometry_of(layer);
  const ValueId x = graph.cast(image_input(layer, 0), DType::Float32);
  const Shape image = graph.shape(x);
  const Filters filters = read_filters(layer, image[1]);
  Window window = filters.window;
  const ValueId weights = reshape(graph, filters.weights, {image[1], -1, window.size[0], window.size[1]});
  const Index per_group = graph.shape(weights)[1];
  require(per_group > 0 && filters.outputs % per_group == 0, "its weights don't suit {} output channels",
          filters.outputs);

  const std::vector<Index> stated =
      geometry.has_output_shape() ? layer.input_integers(layer.input_count() - 1) : std::vector<Index>();
  Pair size{};
  for (const int axis : {0, 1}) {
    const Index full =
        (image[2 + axis] - 1) * window.stride[axis] + window.dilation[axis] * (window.size[axis] - 1) + 1;
    const bool same = geometry.pad_rule() == mnn::PadRule::Same;
    if (stated.size() >= 3 && stated[1] > 0 && stated[2] > 0) {
      size[axis] = stated[1 + axis];
    } else if (same) {
      size[axis] = image[2 + axis] * window.stride[axis];
    } else {
      size[axis] = full - total_padding(geometry, axis);
      if (axis < size_of(geometry.output_pads())) size[axis] += geometry.output_pads()->Get(axis);
    }
    if (same) window.pad[axis] = std::max<Index>(full - size[axis], 0) / 2;
  }
  emit_with_bias(layer, graph.convolution(x, weights, {window, filters.outputs / per_group, true}, size));
}

Index entry(const List<int>* list, int index, Index otherwise) {
  return index < size_of(list) ? list->Get(index) : otherwise;
}

void convolution_3d(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  const auto& parameters = layer.parameters<mnn::VolumeConvolution>();
  const auto& geometry = present(parameters.geometry(), "its geometry");
  const ValueId x = convert_layout(graph, layer.float_input(0), layer.layout(0), Layout::Nchw);
  const Shape shape = graph.shape(x);
  require(shape.size() == 5 && layer.input_count() == 1, "it needs one input, of rank 5");

  VolumeWindow volume;
  Triple kernel{}, size{};
  for (int axis = 0; axis < 3; ++axis) {
    Window window;
    window.size[0] = kernel[axis] = item(geometry.kernel(), axis, "its kernel");
    window.stride[0] = volume.stride[axis] = entry(geometry.strides(), axis, 1);
    window.dilation[0] = volume.dilation[axis] = entry(geometry.dilations(), axis, 1);
    window.pad[0] = entry(geometry.pads(), axis, 0);
    const Index padding = window.pad[0] + entry(geometry.pads(), 3 + axis, window.pad[0]);
    size[axis] = place_axis(geometry.pad_rule(), shape[2 + axis], padding, window, 0);
    volume.pad[axis] = window.pad[0];
  }

  const Index outputs = geometry.output_channels();
  const ValueId weights = layer.floats(parameters.weights(), {outputs, -1, kernel[0], kernel[1], kernel[2]});
  volume.groups = shape[1] / std::max<Index>(graph.shape(weights)[1], 1);
  ValueId y = volume_convolution(graph, x, weights, volume, size);
  if (size_of(parameters.bias()) > 0)
    y = graph.apply(ScalarOp::Add, {y, layer.floats(parameters.bias(), {outputs, 1, 1, 1})});
  layer.emit(convert_layout(graph, activate(graph, geometry, y), Layout::Nchw, layer.layout(0)));
}

void volume_deconvolution(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  const auto& parameters = layer.parameters<mnn::VolumeConvolution>();
  const auto& geometry = present(parameters.geometry(), "its geometry");
  const ValueId x = convert_layout(graph, layer.float_input(0), layer.layout(0), Layout::Nchw);
  const Shape shape = graph.shape(x);
  require(shape.size() == 5 && layer.input_count() == 1, "it needs one input, of rank 5");

  VolumeWindow window;
  Triple kernel{}, size{};
  for (int axis = 0; axis < 3; ++axis) {
    kernel[axis] = item(geometry.kernel(), axis, "its kernel");
    const Index stride = window.stride[axis] = entry(geometry.strides(), axis, 1);
    const Index dilation = window.dilation[axis] = entry(geometry.dilations(), axis, 1);
    require(kernel[axis] > 0 && stride > 0 && dilation > 0, "its kernel size, stride and dilation must be positive");
    const Index full = (shape[2 + axis] - 1) * stride + dilation * (kernel[axis] - 1) + 1;
    if (geometry.pad_rule() == mnn::PadRule::Same) {
      size[axis] = shape[2 + axis] * stride;
      window.pad[axis] = std::max<Index>(full - size[axis], 0) / 2;
    } else {
      const Index before = window.pad[axis] = entry(geometry.pads(), axis, 0);
      size[axis] = full - before - entry(geometry.pads(), 3 + axis, before) + entry(geometry.output_pads(), axis, 0);
    }
  }

  const ValueId weights = layer.floats(parameters.weights(), {shape[1], -1, kernel[0], kernel[1], kernel[2]});
  const Index outputs = geometry.output_channels(), per_group = graph.shape(weights)[1];
  require(per_group > 0 && outputs % per_group == 0, "its weights don't suit {} output channels", outputs);
  window.groups = outputs / per_group;
  ValueId y = transposed_volume_convolution(graph, x, weights, window, size);
  if (size_of(parameters.bias()) > 0)
    y = graph.apply(ScalarOp::Add, {y, layer.floats(parameters.bias(), {outputs, 1, 1, 1})});
  layer.emit(convert_layout(graph, activate(graph, geometry, y), Layout::Nchw, layer.layout(0)));
}

ValueId input_windows(const Layer& layer, double padding) {
  const ValueId x = image_input(layer, 0);
  Window window = window_of(geometry_of(layer));
  const Pair size = place_window(geometry_of(layer), layer.graph.shape(x), window);
  return unfold(layer.graph, x, window, size, padding);
}

void image_to_columns(Layer& layer) {
  const ValueId windows = move_axis(layer.graph, input_windows(layer, 0), 0, 3);
  layer.emit(reshape(layer.graph, windows, {extent_between(layer.graph.shape(windows), 0, 3), -1}));
}

void columns_to_image(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  const std::vector<Index> size = layer.input_integers(1);
  if (size.size() != 2) fail(Fault::Unsupported, "only images with two axes are supported");
  require(layer.rank(0) == 2 || layer.rank(0) == 3, "its input has rank {}, not 2 or 3", layer.rank(0));
  Window window = window_of(geometry_of(layer));
  const Pair windows = place_window(geometry_of(layer), {1, 1, size[0], size[1]}, window);
  layer.emit(fold_columns(graph, layer.float_input(0), window, windows, {size[0], size[1]}));
}

void dilation(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  const ValueId windows = input_windows(layer, -std::numeric_limits<double>::infinity());
  const Shape shape = graph.shape(windows);
  const ValueId heights =
      layer.floats(layer.parameters<mnn::Convolution>().weights(), {shape[1], shape[2], shape[3], 1, 1});
  const ValueId highest = graph.reduce(graph.apply(ScalarOp::Add, {windows, heights}), Reduce::Kind::Max, {2, 3});
  layer.emit(like_image_input(layer, graph.reshape(highest, {shape[0], shape[1], shape[4], shape[5]})));
}

constexpr Operator kConvolutionOps[] = {
    {OpType::Convolution, convolution, "Any groups and padding. Weights and bias may be run-time inputs."},
    {OpType::ConvolutionDepthwise, convolution},
    {OpType::Deconvolution, deconvolution, "As Convolution. The output's shape may be an input."},
    {OpType::DeconvolutionDepthwise, deconvolution},
    {OpType::Convolution3D, convolution_3d, "Newer converters write both 3-D convolutions as 2-D ops."},
    {OpType::ConvTranspose3D, volume_deconvolution},
    {OpType::Im2Col, image_to_columns},
    {OpType::Col2Im, columns_to_image, "Two spatial axes."},
    {OpType::Dilation2D, dilation},
};

}  // namespace

Family convolution_family() {
  return {"Convolution", kConvolutionOps};
}

}  // namespace runner::from_mnn
