#include <algorithm>
#include <cmath>

#include "core/builder/idioms.h"
#include "core/builder/term.h"
#include "formats/common/resizing.h"
#include "formats/mnn/layouts.h"
#include "formats/mnn/operators.h"

namespace runner::from_mnn {
namespace {

using mnn::PixelMapping;
using mnn::ResizeFilter;

PixelMapping mapping_of(const mnn::Interp& parameters) {
  if (parameters.mapping() != PixelMapping::ByFlags) return parameters.mapping();
  if (parameters.half_pixel() && parameters.filter() != ResizeFilter::Floor) return PixelMapping::HalfPixel;
  return parameters.align_corners() ? PixelMapping::AlignCorners : PixelMapping::Asymmetric;
}

/// `factor` is 0 where the size was given instead.
AxisMapping map_axis(PixelMapping mapping, Index from, Index to, float factor) {
  require(to > 0, "it can't resize an extent of {} to {}", from, to);
  const float step = factor > 0 ? 1 / factor : static_cast<float>(from) / static_cast<float>(to);
  switch (mapping) {
    case PixelMapping::AlignCorners:
      return {to, to == 1 ? 0 : static_cast<float>(from - 1) / static_cast<float>(to - 1)};
    case PixelMapping::HalfPixel: return {to, step, 0.5F * step - 0.5F};
    case PixelMapping::PyTorchHalfPixel: return {to, step, to == 1 ? 0 : 0.5F * step - 0.5F};
    case PixelMapping::TensorFlowHalfPixel: return {to, step, 0.5F * step};
    default: return {to, step};
  }
}

Index scaled(Index extent, float factor) {
  return truncated(static_cast<float>(extent) * factor);
}

/// One mapping for each axis of the input in channels-first order.
std::vector<AxisMapping> plan_resize(const Layer& layer, const Shape& shape) {
  const auto& parameters = layer.parameters<mnn::Interp>();
  const int rank = static_cast<int>(shape.size());
  Shape sizes = shape;
  std::vector<float> factors(rank);

  if (!layer.has_input(1)) {
    const bool volume = rank == 5;
    const bool stated = parameters.height() != 0 && parameters.width() != 0 && (!volume || parameters.depth() != 0);
    const auto set = [&](int axis, Index size, float factor) {
      if (axis < rank) sizes[axis] = stated ? size : scaled(shape[axis], factor);
    };
    if (volume) set(2, parameters.depth(), parameters.depth_scale());
    set(volume ? 3 : 2, parameters.height(), parameters.height_scale());
    set(volume ? 4 : 3, parameters.width(), parameters.width_scale());
  } else if (const Tensor given = layer.host_input(1); given.size() == rank) {
    for (int axis = 0; axis < rank; ++axis) {
      const bool moved = layer.layout(0) == Layout::Nhwc && axis > 0;
      const double value = given.number(!moved ? axis : axis == 1 ? rank - 1 : axis - 1);
      if (!is_integer(given.dtype())) factors[axis] = static_cast<float>(value);
      sizes[axis] = is_integer(given.dtype()) ? truncated(value) : scaled(shape[axis], factors[axis]);
    }
  } else {
    require(given.size() == 2 && rank == 4, "{} sizes don't suit shape {}", given.size(), to_string(shape));
    sizes[2] = truncated(given.number(0));
    sizes[3] = truncated(given.number(1));
  }

  std::vector<AxisMapping> axes;
  for (int axis = 0; axis < rank; ++axis) {
    const bool untouched = axis < 2 && sizes[axis] == shape[axis];
    axes.push_back(untouched ? AxisMapping{shape[axis]}
                             : map_axis(mapping_of(parameters), shape[axis], sizes[axis], factors[axis]));
  }
  return axes;
}

/// A static model holds the mappings themselves, and its output's shape.
std::vector<AxisMapping> stored_mappings(const Layer& layer) {
  const auto& parameters = layer.parameters<mnn::Interp>();
  const Shape shape = type_of(frozen_blob(layer, 0)).shape;
  require(std::ssize(shape) == layer.rank(0) && shape.size() <= 4, "its output's shape doesn't suit its input");
  std::vector<AxisMapping> axes;
  for (const Index extent : shape) axes.push_back({extent});
  if (shape.size() > 2) axes[2] = {shape[2], parameters.height_scale(), parameters.height_offset()};
  if (shape.size() > 3) axes[3] = {shape[3], parameters.width_scale(), parameters.width_offset()};
  return axes;
}

ValueId resize_with(GraphBuilder& graph, ValueId x, ResizeFilter filter, std::vector<AxisMapping> axes) {
  for (AxisMapping& axis : axes) {
    if (filter == ResizeFilter::Round && (axis.step != 1 || axis.offset != 0)) axis.offset += 0.499F;
  }
  return resize_axes(graph, x,
                     filter == ResizeFilter::Linear  ? Resize::Filter::Linear
                     : filter == ResizeFilter::Cubic ? Resize::Filter::Cubic
                                                     : Resize::Filter::Floor,
                     axes);
}

void interpolate(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  const auto& parameters = layer.parameters<mnn::Interp>();
  ValueId x = convert_layout(graph, layer.input(0), layer.layout(0), Layout::Nchw);
  const bool is_static = layer.file.net.purpose() == mnn::Purpose::Static;
  const std::vector<AxisMapping> axes = is_static ? stored_mappings(layer) : plan_resize(layer, graph.shape(x));
  const float coefficient = parameters.cubic_coefficient();
  if (parameters.filter() == ResizeFilter::Cubic && coefficient != kUsualCubicCoefficient) {
    for (int axis = 0; axis < std::ssize(axes); ++axis)
      x = filter_axis(graph, x, axis, axes[axis], {.cubic = coefficient});
  } else {
    x = resize_with(graph, x, parameters.filter(), axes);
  }
  layer.emit(convert_layout(graph, x, Layout::Nchw, layer.layout(0)));
}

std::string unsupported_interpolation(const mnn::Op& op) {
  const auto& parameters = or_defaults(op.parameters_as_Interp());
  if (parameters.filter() < ResizeFilter::Floor || parameters.filter() > ResizeFilter::Round) {
    return format("filter {}", static_cast<int>(parameters.filter()));
  }
  if (parameters.mapping() == PixelMapping::CropAndResize) return "tf_crop_and_resize";
  const bool known =
      parameters.mapping() >= PixelMapping::ByFlags && parameters.mapping() < PixelMapping::CropAndResize;
  return known ? "" : format("coordinate mapping {}", static_cast<int>(parameters.mapping()));
}

void resize(Layer& layer) {
  const auto& parameters = layer.parameters<mnn::Resize>();
  const ValueId x = image_input(layer, 0);
  const auto axis = [&](int index, float factor) {
    const Index extent = layer.graph.shape(x)[index];
    return map_axis(PixelMapping::Asymmetric, extent, scaled(extent, factor), 0);
  };
  const Shape shape = layer.graph.shape(x);
  layer.emit(like_image_input(
      layer,
      resize_with(layer.graph, x, ResizeFilter::Linear,
                  {{shape[0]}, {shape[1]}, axis(2, parameters.height_scale()), axis(3, parameters.width_scale())})));
}

void grid_sample(Layer& layer) {
  const auto& parameters = layer.parameters<mnn::GridSample>();
  using enum GridSample::Padding;
  const auto padding = parameters.border() == mnn::Border::Zeros     ? Zeros
                       : parameters.border() == mnn::Border::Reflect ? Reflection
                                                                     : Border;
  layer.emit(
      layer.graph.grid_sample(layer.float_input(0), layer.float_input(1),
                              {parameters.filter() == mnn::GridFilter::Nearest, padding, parameters.align_corners()}));
}

std::string unsupported_grid_sample(const mnn::Op& op) {
  const auto& parameters = or_defaults(op.parameters_as_GridSample());
  if (parameters.gradient()) return "gradient";
  const bool known = parameters.filter() == mnn::GridFilter::Linear || parameters.filter() == mnn::GridFilter::Nearest;
  return known && parameters.border() <= mnn::Border::Reflect ? "" : "cubic";
}

/// Boxes come with their images' numbers in a first column, or in an input of their own.
void pool_regions(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  const auto& parameters = layer.parameters<mnn::RegionPool>();
  const bool separate = layer.has_input(2);
  const ValueId rows = reshape(graph, layer.float_input(1), {-1, separate ? 4 : 5});
  const ValueId boxes = graph.slice(rows, 1, separate ? 0 : 1, 4);
  const ValueId images =
      graph.cast(separate ? reshape(graph, layer.input(2), {-1}) : element_at(graph, rows, 1, 0), DType::Int32);
  const ValueId x = image_input(layer, 0);
  const Pair size{parameters.height(), parameters.width()};
  const RoiAlign align{parameters.kind() == mnn::PoolKind::Max ? Pool::Kind::Max : Pool::Kind::Average,
                       parameters.scale(), std::max(parameters.samples(), 0), parameters.aligned()};
  layer.emit(like_image_input(layer, layer.op.type() == OpType::ROIAlign
                                         ? graph.roi_align(x, boxes, images, align, size)
                                         : graph.roi_pool(x, boxes, images, {parameters.scale()}, size)));
}

std::string unsupported_region_pool(const mnn::Op& op) {
  return or_defaults(op.parameters_as_RegionPool()).gradient() ? "gradient" : "";
}

/// Reads an N,H,W,C image as rows of channels, and blends the rows around each sample.
void crop_and_resize(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  const auto& parameters = layer.parameters_or_defaults<mnn::CropAndResize>();
  const Shape image = layer.shape(0);
  const std::vector<Index> size = layer.input_integers(3);
  require(image.size() == 4 && size.size() == 2, "it needs an image of rank 4, and a height and width");
  const ValueId boxes = reshape(graph, layer.float_input(1), {-1, 4, 1, 1, 1});

  const auto coordinate = [&](int axis) {
    const Term from{graph, element_at(graph, boxes, 1, axis)}, to{graph, element_at(graph, boxes, 1, 2 + axis)};
    const Index last = image[1 + axis] - 1;
    if (size[axis] == 1) return (from + to) * (0.5 * last);
    return from * last +
           (to - from) * last / (size[axis] - 1) * Term{graph, positions_along(graph, size[axis], 1 + axis, 4)};
  };
  const Term y = coordinate(0), x = coordinate(1);
  const Term first_row = Term{graph, along_axis(graph, graph.cast(layer.input(2), DType::Int32), 0, 4)} * image[1];
  const ValueId pixels = reshape(graph, layer.float_input(0), {-1, image[3]});
  const auto read = [&](ScalarOp round_y, ScalarOp round_x) {
    const Term rows =
        (first_row + y.apply(round_y).apply(ScalarOp::ToInt)) * image[2] + x.apply(round_x).apply(ScalarOp::ToInt);
    return Term{graph, graph.take(pixels, element_at(graph, rows.value, 3, 0), 0)};
  };
  const auto blend = [](const Term& low, const Term& high, const Term& at) {
    return low + (high - low) * (at - at.apply(ScalarOp::Floor));
  };
  using enum ScalarOp;
  const Term sample = parameters.nearest() ? read(Round, Round)
                                           : blend(blend(read(Floor, Floor), read(Floor, Ceil), x),
                                                   blend(read(Ceil, Floor), read(Ceil, Ceil), x), y);
  const auto within = [](const Term& at, Index extent) {
    return at.number(0).apply(LessEqual, at) * at.apply(LessEqual, extent - 1);
  };
  layer.emit((within(y, image[1]) * within(x, image[2])).select(sample, sample.number(parameters.outside())).value);
}

constexpr Operator kSamplingOps[] = {
    {OpType::Interp, interpolate,
     "Nearest, linear and cubic, on any axes. Every coordinate mapping but tf_crop_and_resize.",
     unsupported_interpolation},
    {OpType::Interp3D, interpolate, {}, unsupported_interpolation},
    {OpType::Resize, resize},
    {OpType::GridSample, grid_sample, "Nearest and linear, on images and volumes.", unsupported_grid_sample},
    {OpType::ROIAlign, pool_regions, {}, unsupported_region_pool},
    {OpType::ROIPooling, pool_regions, {}, unsupported_region_pool},
    {OpType::CropAndResize, crop_and_resize},
};

}  // namespace

Family sampling_family() {
  return {"Resizing and sampling", kSamplingOps};
}

}  // namespace runner::from_mnn
