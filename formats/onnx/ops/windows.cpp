// Convolution and pooling.
#include "formats/onnx/ops/windows.h"

#include <algorithm>

#include "core/base/arithmetic.h"
#include "formats/common/indexing.h"
#include "formats/common/movement.h"
#include "formats/common/volumes.h"
#include "formats/onnx/operators.h"
#include "formats/onnx/ops/products.h"

namespace runner::from_onnx {
namespace {

enum class AutoPad : std::uint8_t { Stated, Valid, SameUpper, SameLower };

AutoPad auto_pad_of(const Layer& layer) {
  return static_cast<AutoPad>(layer.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"}));
}

/// Small enough for sums of their products to stay within 64 bits.
Index checked_extent(Index value, Index least) {
  require(value >= least && value <= Index{1} << 30, "a window's size, stride, dilation or padding is {}", value);
  return value;
}

std::vector<Index> list_of(const Layer& layer, std::string_view attribute, std::size_t count, Index otherwise) {
  std::vector<Index> list = layer.integers(attribute);
  require(list.empty() || list.size() == count, "it has {} {}, not {}", list.size(), attribute, count);
  list.resize(count, otherwise);
  return list;
}

/// All but the outputs and automatic padding.
Geometry stated_geometry(const Layer& layer, const Shape& input, const Shape& size) {
  const std::size_t count = size.size();
  if (count == 0 || input.size() != count + 2)
    fail(Fault::BadInput, "a window over {} axes doesn't suit shape {}", count, to_string(input));
  const std::vector<Index> strides = list_of(layer, "strides", count, 1),
                           dilations = list_of(layer, "dilations", count, 1);
  const std::vector<Index> pads =
      auto_pad_of(layer) == AutoPad::Stated ? list_of(layer, "pads", 2 * count, 0) : std::vector<Index>(2 * count);
  Geometry geometry;
  for (std::size_t i = 0; i < count; ++i) {
    geometry.push_back({checked_extent(size[i], 1), checked_extent(strides[i], 1), checked_extent(dilations[i], 1),
                        checked_extent(pads[i], 0), checked_extent(pads[count + i], 0),
                        checked_extent(input[2 + i], 0)});
  }
  return geometry;
}

void share_padding(WindowAxis& axis, Index total, bool more_after) {
  total = std::max<Index>(total, 0);
  axis.before = more_after ? total / 2 : total - total / 2;
  axis.after = total - axis.before;
}

Shape spatial(const Shape& shape) {
  require(shape.size() > 2, "shape {} has no spatial axes", to_string(shape));
  return {shape.begin() + 2, shape.end()};
}

Geometry transposed_geometry(const Layer& layer, const Shape& input, const Shape& size) {
  Geometry geometry = stated_geometry(layer, input, size);
  const AutoPad rule = auto_pad_of(layer);
  const std::vector<Index> extra = list_of(layer, "output_padding", size.size(), 0),
                           stated = layer.integers("output_shape");
  require(stated.empty() || stated.size() >= size.size(), "its output shape has only {} axes", stated.size());
  for (std::size_t i = 0; i < geometry.size(); ++i) {
    WindowAxis& axis = geometry[i];
    const Index full = (axis.input - 1) * axis.stride + axis.span() + extra[i];
    axis.output = full - axis.before - axis.after;
    if (stated.empty() && rule < AutoPad::SameUpper) continue;
    axis.output = stated.empty() ? axis.input * axis.stride : stated[stated.size() - size.size() + i];
    share_padding(axis, full - axis.output, rule == AutoPad::SameUpper);
  }
  return geometry;
}

Window window_over(const WindowAxis& rows, const WindowAxis& columns) {
  return {{rows.size, columns.size},
          {rows.stride, columns.stride},
          {rows.dilation, columns.dilation},
          {rows.before, columns.before}};
}

template <bool transposed>
ValueId convolve_volume(const Layer& layer, const Geometry& geometry) {
  if (geometry.size() > 3) fail(Fault::Unsupported, "a convolution over {} axes is not supported", geometry.size());
  const auto each = [&](Index WindowAxis::* field) {
    return Triple{geometry[0].*field, geometry[1].*field, geometry[2].*field};
  };
  const VolumeWindow window{each(&WindowAxis::stride), each(&WindowAxis::dilation), each(&WindowAxis::before),
                            layer.integer("group", 1)};
  return (transposed ? transposed_volume_convolution : volume_convolution)(
      layer.graph, layer.floats(0).value, layer.floats(1).value, window, each(&WindowAxis::output));
}

template <bool transposed>
void convolution(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  const Shape input = layer.shape(0), weights = layer.shape(1);
  const Geometry geometry = (transposed ? transposed_geometry : geometry_of)(layer, input, spatial(weights));
  const std::optional<ValueId> bias = layer.has_input(2) ? std::optional(layer.floats(2).value) : std::nullopt;
  if (geometry.size() > 2) {
    const ValueId y = convolve_volume<transposed>(layer, geometry);
    return layer.emit(bias ? graph.apply(ScalarOp::Add, {y, along_axis(graph, *bias, 1, 5)}) : y);
  }
  ConvolutionPlan plan = plan_of(layer, geometry, weights);
  plan.convolution.transposed = transposed;
  const ValueId y = convolve(layer, layer.operand(0), as_image(input), {layer.operand(1)}, plan, bias);
  layer.emit(graph.reshape(y, result_shape(input[0], graph.shape(y)[1], geometry)));
}

/// (x [B, C, L], weights [C, 1, K], bias, earlier samples) gives the result and the samples that the next call needs.
void causal_convolution(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  const Shape shape = layer.shape(0, 3);
  const WindowAxis axis{.size = checked_extent(layer.shape(1, 3)[2], 1),
                        .dilation = checked_extent(layer.integer("dilation", 1), 1)};
  const Shape history{shape[0], shape[1], axis.span() - 1};
  const ValueId past =
      layer.has_input(3) ? graph.reshape(layer.floats(3).value, history) : filled(graph, {DType::Float32, history});
  const ValueId samples = graph.concat({past, layer.floats(0).value}, 2);
  const ConvolutionPlan plan{{window_over(axis, {}), shape[1]}, {shape[2], 1}, as_image(layer.shape(1))};
  const std::optional<ValueId> bias = layer.has_input(2) ? std::optional(layer.floats(2).value) : std::nullopt;
  const Term y{
      graph,
      graph.reshape(convolve(layer, {samples}, as_image(graph.shape(samples)), {layer.operand(1)}, plan, bias), shape)};
  layer.emit(layer.choice("activation", {"none", "silu", "swish"}) == 0 ? y : y.apply(ScalarOp::Silu));
  layer.emit(graph.slice(samples, 2, shape[2], history[2]));
}

/// Samples the input under each moved tap, and convolves those samples as channels.
void deformable_convolution(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  const Shape input = layer.shape(0, 4), weights = layer.shape(1, 4);
  const Geometry geometry = geometry_of(layer, input, spatial(weights));
  const Index height = geometry[0].output, width = geometry[1].output, taps = weights[2] * weights[3];
  const Index sets = element_count({input[0], layer.integer("offset_group", 1)});
  const ValueId offsets = graph.reshape(layer.floats(2).value, {sets, taps, 2, height, width});
  const auto coordinate = [&](int which) {
    const WindowAxis& axis = geometry[which];
    const Term resting{
        graph, generate(graph, {DType::Float32, {taps, which == 0 ? height : 1, which == 0 ? 1 : width}}, [&](Index i) {
          const Index tap = which == 0 ? i / height / weights[3] : i / width % weights[3];
          return i % axis.output * axis.stride - axis.before + tap * axis.dilation;
        })};
    return ((resting + Term{graph, element_at(graph, offsets, 2, which)} + 0.5) *
                (2.0 / static_cast<double>(axis.input)) -
            1)
        .value;
  };
  const ValueId grid = graph.reshape(stack(graph, {coordinate(1), coordinate(0)}, -1), {sets, taps * height, width, 2});
  ValueId y = graph.grid_sample(reshape(graph, layer.floats(0).value, {sets, -1, input[2], input[3]}), grid, {});
  if (layer.has_input(4))
    y = graph.apply(ScalarOp::Multiply, {y, graph.reshape(layer.floats(4).value, {sets, 1, taps * height, width})});
  const ConvolutionPlan plan{
      {.groups = layer.integer("group", 1)}, {height, width}, {weights[0], weights[1] * taps, 1, 1}};
  const std::optional<ValueId> bias = layer.has_input(3) ? std::optional(layer.floats(3).value) : std::nullopt;
  layer.emit(convolve(layer, {y}, {input[0], input[1] * taps, height, width}, {layer.operand(1)}, plan, bias));
}

ValueId pool_image(GraphBuilder& graph, ValueId image, Pool::Kind kind, const WindowAxis& rows,
                   const WindowAxis& columns, bool counts_padding) {
  Pool pool{kind, window_over(rows, columns), {0, 0}, {rows.input, columns.input}};
  if (counts_padding) {
    pool.count_from = {-rows.before, -columns.before};
    pool.count_to = {rows.input + rows.after, columns.input + columns.after};
  }
  return graph.pool(image, pool, {rows.output, columns.output});
}

/// Pooling is separable, so anything but an image goes one axis at a time.
ValueId pooled(GraphBuilder& graph, ValueId x, Pool::Kind kind, const Geometry& geometry, bool counts_padding) {
  if (geometry.size() == 2) return pool_image(graph, x, kind, geometry[0], geometry[1], counts_padding);
  Shape shape = graph.shape(x);
  for (int axis = 2; axis < std::ssize(shape); ++axis) {
    const Index inner = extent_between(shape, axis + 1, graph.rank(x));
    x = graph.reshape(x, {shape[0], extent_between(shape, 1, axis), shape[axis], inner});
    x = pool_image(graph, x, kind, geometry[axis - 2], {.input = inner, .output = inner}, counts_padding);
    shape[axis] = geometry[axis - 2].output;
    x = graph.reshape(x, shape);
  }
  return x;
}

Geometry pool_geometry(const Layer& layer) {
  return geometry_of(layer, layer.shape(0), layer.integers("kernel_shape"));
}

void max_pool(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  const Geometry geometry = pool_geometry(layer);
  const ValueId y = pooled(graph, layer.input(0), Pool::Kind::Max, geometry, false);
  layer.emit(y);
  if (!layer.wants_output(1)) return;

  if (geometry.size() > 2) fail(Fault::Unsupported, "the positions of a volume's maxima are not supported");
  const Shape image = as_image(layer.shape(0));
  const WindowAxis rows = geometry[0], columns = geometry.size() > 1 ? geometry[1] : WindowAxis();
  const Term at{graph, maximum_positions(graph, graph.reshape(layer.floats(0).value, image), window_over(rows, columns),
                                         {rows.output, columns.output})};
  const Term within =
      layer.flag("storage_order") ? at.apply(ScalarOp::Remainder, image[3]) * image[2] + at / image[3] : at;
  const Term plane{graph, generate(graph, {DType::Int32, {image[0], image[1], 1, 1}},
                                   [&](Index i) { return i * image[2] * image[3]; })};
  layer.emit(graph.reshape((plane + within).value, graph.shape(y)), ElementType::Int64);
}

void average_pool(Layer& layer) {
  const Geometry geometry = pool_geometry(layer);
  const bool counts_padding = layer.flag("count_include_pad");
  // ONNX's own tests count such taps, and ONNX Runtime doesn't.
  const auto is_disputed = [](const WindowAxis& axis) {
    return axis.dilation > 1 && (axis.output - 1) * axis.stride + axis.span() > axis.before + axis.input + axis.after;
  };
  if (counts_padding && std::ranges::any_of(geometry, is_disputed)) {
    fail(Fault::Unsupported, "counting the padding of a dilated window that reaches past it is not supported");
  }
  layer.emit(pooled(layer.graph, layer.floats(0).value, Pool::Kind::Average, geometry, counts_padding));
}

Term powers_of(const Layer& layer) {
  return layer.floats(0).apply(ScalarOp::Abs).apply(ScalarOp::Power, layer.integer("p", 2));
}

void emit_root(Layer& layer, const Term& sums) {
  layer.emit(sums.apply(ScalarOp::Power, 1.0 / static_cast<double>(layer.integer("p", 2))));
}

void norm_pool(Layer& layer) {
  Geometry geometry = pool_geometry(layer);
  for (WindowAxis& axis : geometry) axis.after += axis.stride;  // Every tap counts, even past the padding.
  const Term mean{layer.graph, pooled(layer.graph, powers_of(layer).value, Pool::Kind::Average, geometry, true)};
  emit_root(layer, mean * element_count(layer.integers("kernel_shape")));
}

ValueId reduce_planes(GraphBuilder& graph, ValueId x, Reduce::Kind kind) {
  std::vector<int> axes = all_axes(graph.rank(x));
  std::erase_if(axes, [](int axis) { return axis < 2; });
  return graph.reduce(x, kind, axes);
}

template <Reduce::Kind kind>
void global_pool(Layer& layer) {
  layer.emit(reduce_planes(layer.graph, layer.input(0), kind));
}

void global_norm_pool(Layer& layer) {
  emit_root(layer, {layer.graph, reduce_planes(layer.graph, powers_of(layer).value, Reduce::Kind::Sum)});
}

void max_unpool(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  const Shape input = layer.shape(0);
  const Geometry geometry = transposed_geometry(layer, input, layer.integers("kernel_shape"));
  const Shape shape = layer.has_input(2) ? layer.input_integers(2) : result_shape(input[0], input[1], geometry);
  const Term places{graph, reshape(graph, layer.indices(1).value, {-1, 1})};
  const ValueId zeros = filled(graph, {graph.dtype(layer.input(0)), {element_count(shape)}});
  layer.emit(graph.reshape(scatter_at(zeros, places, layer.input(0), Scatter::Kind::Replace), shape));
}

void columns_to_image(Layer& layer) {
  Shape image = layer.input_integers(1);
  const Shape size = layer.input_integers(2);
  if (size.size() > 2) fail(Fault::Unsupported, "columns of a volume are not supported");
  image.insert(image.begin(), {layer.shape(0, 3)[0], 1});
  Geometry geometry = geometry_of(layer, image, size);
  geometry.resize(2);
  const ValueId y = fold_columns(layer.graph, layer.floats(0).value, window_over(geometry[0], geometry[1]),
                                 {geometry[0].output, geometry[1].output}, {geometry[0].input, geometry[1].input});
  image[1] = layer.graph.shape(y)[1];
  layer.emit(layer.graph.reshape(y, image));
}

constexpr Operator kWindowOps[] = {
    {"Conv", convolution<false>, "Over one to three axes."},
    {"ConvTranspose", convolution<true>, "Over one to three axes."},
    {"DeformConv", deformable_convolution, "Over two axes."},
    {"CausalConvWithState", causal_convolution},
    {"MaxPool", max_pool, "The maxima's positions only over one or two axes."},
    {"AveragePool", average_pool},
    {"LpPool", norm_pool},
    {"GlobalMaxPool", global_pool<Reduce::Kind::Max>},
    {"GlobalAveragePool", global_pool<Reduce::Kind::Mean>},
    {"GlobalLpPool", global_norm_pool},
    {"MaxUnpool", max_unpool},
    {"Col2Im", columns_to_image, "Over one or two axes."},
};

}  // namespace

Geometry geometry_of(const Layer& layer, const Shape& input, const Shape& size) {
  Geometry geometry = stated_geometry(layer, input, size);
  const AutoPad rule = auto_pad_of(layer);
  for (WindowAxis& axis : geometry) {
    if (rule >= AutoPad::SameUpper) {
      axis.output = divide_up(axis.input, axis.stride);
      share_padding(axis, (axis.output - 1) * axis.stride + axis.span() - axis.input, rule == AutoPad::SameUpper);
      continue;
    }
    const Index room =
        axis.input + axis.before + axis.after - axis.span() + (layer.flag("ceil_mode") ? axis.stride - 1 : 0);
    if (room < 0 && axis.input > 0)
      fail(Fault::BadInput, "its window of {} is larger than its input of shape {}", axis.span(), to_string(input));
    axis.output = room < 0 ? 0 : room / axis.stride + 1;
    // Rounding up adds no window that starts past the input.
    if (layer.flag("ceil_mode") && (axis.output - 1) * axis.stride >= axis.input + axis.before) axis.output -= 1;
  }
  return geometry;
}

ConvolutionPlan plan_of(const Layer& layer, const Geometry& geometry, const Shape& weights) {
  if (geometry.size() > 2) fail(Fault::Unsupported, "it is not supported over {} axes", geometry.size());
  const WindowAxis rows = geometry[0], columns = geometry.size() > 1 ? geometry[1] : WindowAxis();
  return {{window_over(rows, columns), layer.integer("group", 1)}, {rows.output, columns.output}, as_image(weights)};
}

Shape as_image(Shape shape) {
  shape.resize(4, 1);
  return shape;
}

Shape result_shape(Index batch, Index channels, const Geometry& geometry) {
  Shape shape{batch, channels};
  for (const WindowAxis& axis : geometry) shape.push_back(axis.output);
  return shape;
}

Family window_family() {
  return {"Convolution and pooling", kWindowOps};
}

}  // namespace runner::from_onnx
