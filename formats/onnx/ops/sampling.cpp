// Resizing, and sampling at positions that are data.
#include <algorithm>
#include <cmath>
#include <utility>

#include "formats/common/movement.h"
#include "formats/common/resizing.h"
#include "formats/onnx/operators.h"

namespace runner::from_onnx {
namespace {

enum class Placement : std::uint8_t { HalfPixel, Symmetric, PyTorch, Corners, Asymmetric, TensorFlowNearest, Crop };
enum class Rounding : std::uint8_t { HalfDown, HalfUp, Down, Up };

struct ResizedAxis {
  Index input = 0, output = 0;
  float scale = 1;
  float from = 0, to = 1;  ///< The part that a crop takes.

  /// In floats, which settle ties as in ONNX Runtime. In doubles, for the mapping.
  template <typename T>
  T source(Placement placement, Index position) const {
    const auto p = static_cast<T>(position), last = static_cast<T>(input - 1), steps = static_cast<T>(output - 1);
    const T half = 0.5, centred = (p + half) / scale - half;
    switch (placement) {
      case Placement::HalfPixel: return centred;
      case Placement::Symmetric: return (last + 1 - (steps + 1) / scale) * half + centred;
      case Placement::PyTorch: return output > 1 ? centred : 0;
      case Placement::Corners: return output > 1 ? p * last / steps : 0;
      case Placement::Asymmetric: return p / scale;
      case Placement::TensorFlowNearest: return (p + half) / scale;
      case Placement::Crop:
        return output > 1 ? from * last + p * (to - from) * last / steps : (from + to) * half * last;
    }
    return 0;
  }

  AxisMapping mapping(Placement placement) const {
    const auto offset = source<double>(placement, 0);
    return {output, output > 1 ? static_cast<float>(source<double>(placement, 1) - offset) : 1,
            static_cast<float>(offset)};
  }
};

std::vector<float> floats_on_host(const Layer& layer, int input) {
  if (!layer.has_input(input)) return {};
  const Tensor values = layer.on_host(layer.floats(input).value);
  return {values.floats().begin(), values.floats().end()};
}

bool is_early_resize(const Layer& layer) {
  return layer.node.type == "Upsample" || layer.node.opset < 11;
}

std::vector<ResizedAxis> resized_axes(const Layer& layer, Placement placement) {
  std::vector<ResizedAxis> axes;
  for (const Index extent : layer.shape(0)) axes.push_back({extent, extent});
  const std::vector<int> chosen =
      layer.has("axes") ? resolve_axes(layer.integers("axes"), layer.rank(0)) : all_axes(layer.rank(0));
  const std::size_t count = chosen.size();
  const std::vector<float> scales =
      layer.has("scales") ? layer.find("scales")->numbers : floats_on_host(layer, is_early_resize(layer) ? 1 : 2);
  const std::vector<Index> sizes = layer.has_input(3) ? layer.input_integers(3) : std::vector<Index>();
  const std::vector<float> crop = placement == Placement::Crop ? floats_on_host(layer, 1) : std::vector<float>();
  require((sizes.empty() ? scales.size() : sizes.size()) == count &&
              (placement != Placement::Crop || crop.size() == 2 * count),
          "its scales, sizes or region don't suit {} axes", count);

  std::vector<float> ratios;
  for (std::size_t i = 0; i < count; ++i) {
    ResizedAxis& axis = axes[chosen[i]];
    const auto extent = static_cast<float>(axis.input);
    axis.scale = !sizes.empty() ? (axis.input > 0 ? static_cast<float>(sizes[i]) / extent : 1) : scales[i];
    axis.output = !sizes.empty() ? sizes[i] : truncated(axis.scale * extent);
    require(axis.output >= 0 && (axis.output == 0 || axis.scale > 0) && (axis.input > 0 || axis.output == 0),
            "it can't resize {} elements by {}", axis.input, axis.scale);
    if (!crop.empty()) std::tie(axis.from, axis.to) = std::pair(crop[i], crop[count + i]);
    ratios.push_back(axis.scale);
  }
  const int policy = layer.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  for (std::size_t i = 0; i < count && policy != 0 && !sizes.empty(); ++i) {
    ResizedAxis& axis = axes[chosen[i]];
    axis.scale = policy == 1 ? std::ranges::min(ratios) : std::ranges::max(ratios);
    axis.output = truncated(std::round(axis.scale * static_cast<float>(axis.input)));
  }
  return axes;
}

Index nearest_pixel(float source, Rounding rounding) {
  const bool up = rounding == Rounding::HalfDown || rounding == Rounding::Up;
  const double shifted = source + (rounding == Rounding::HalfDown ? -0.5 : rounding == Rounding::HalfUp ? 0.5 : 0);
  return truncated(up ? std::ceil(shifted) : std::floor(shifted));
}

/// The kernel rounds down. Its offset is chosen so that no position comes near a pixel's edge, where devices could
/// differ. If there is none such, the pixels are gathered.
ValueId resize_nearest(const Layer& layer, const std::vector<ResizedAxis>& axes, Placement placement) {
  GraphBuilder& graph = layer.graph;
  const auto stated =
      static_cast<Rounding>(layer.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}));
  ValueId x = layer.input(0);
  std::vector<AxisMapping> mappings;
  for (const ResizedAxis& axis : axes) {
    const Rounding rounding = !is_early_resize(layer) ? stated : axis.scale < 1 ? Rounding::Up : Rounding::Down;
    const auto pixel = [&](Index p) { return nearest_pixel(axis.source<float>(placement, p), rounding); };
    AxisMapping& mapping = mappings.emplace_back(AxisMapping{axis.output});
    if (axis.scale == 1 && axis.input == axis.output && placement != Placement::Crop) continue;
    graph.spend(axis.output);
    const float step = axis.mapping(placement).step;
    double lowest = -kMaxElements, highest = kMaxElements;
    for (Index p = 0; p < axis.output; ++p) {
      const double needed = static_cast<double>(pixel(p)) - static_cast<double>(p) * step;
      lowest = std::max(lowest, needed);
      highest = std::min(highest, needed + 1);
    }
    if (highest - lowest > static_cast<double>(axis.input) * 0x1p-20) {
      mapping = {axis.output, step, static_cast<float>((lowest + highest) / 2)};
    } else {
      x = remap_axis(graph, x, static_cast<int>(mappings.size()) - 1, axis.output,
                     [&](Index p) { return std::clamp<Index>(pixel(p), 0, axis.input - 1); });
    }
  }
  return resize_axes(graph, x, Resize::Filter::Floor, mappings);
}

ValueId resize_smoothly(const Layer& layer, const std::vector<ResizedAxis>& axes, Placement placement, bool cubic) {
  GraphBuilder& graph = layer.graph;
  AxisFilter filter{.excludes_outside = layer.flag("exclude_outside")};
  if (cubic) filter.cubic = layer.number("cubic_coeff_a", kUsualCubicCoefficient);
  const bool kernel_has_filter = !cubic || (filter.cubic == kUsualCubicCoefficient && !filter.excludes_outside);
  ValueId x = layer.floats(0).value;
  std::vector<AxisMapping> mappings;
  for (const ResizedAxis& axis : axes) {
    AxisMapping& mapping = mappings.emplace_back(axis.output > 0 ? axis.mapping(placement) : AxisMapping());
    filter.stretch = layer.flag("antialias") && axis.output > 0 ? std::max(1.0 / axis.scale, 1.0) : 1;
    if (kernel_has_filter && filter.stretch == 1) continue;
    x = filter_axis(graph, x, static_cast<int>(mappings.size()) - 1, std::exchange(mapping, {axis.output}), filter);
  }
  x = resize_axes(graph, x, cubic ? Resize::Filter::Cubic : Resize::Filter::Linear, mappings);
  return is_integer(held_as(layer.type(0))) ? graph.apply(ScalarOp::RoundEven, {x}) : x;
}

void resize(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  const Placement placement = is_early_resize(layer)
                                  ? Placement::Asymmetric
                                  : static_cast<Placement>(layer.choice(
                                        "coordinate_transformation_mode",
                                        {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                                         "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"}));
  const std::vector<ResizedAxis> axes = resized_axes(layer, placement);
  const int mode = layer.choice("mode", {"nearest", "cubic", "linear", "bilinear"});
  ValueId y = mode == 0 ? resize_nearest(layer, axes, placement) : resize_smoothly(layer, axes, placement, mode == 1);
  for (int index = 0; index < std::ssize(axes) && placement == Placement::Crop; ++index) {
    const ResizedAxis& axis = axes[index];
    const ValueId inside = generate(graph, {DType::Int32, {axis.output}}, [&](Index p) {
      const auto source = axis.source<float>(placement, p);
      return source >= 0 && source <= static_cast<float>(axis.input - 1);
    });
    y = graph.apply(ScalarOp::Select, {along_axis(graph, inside, index, layer.rank(0)), y,
                                       graph.scalar(layer.number("extrapolation_value", 0))});
  }
  layer.emit(y);
}

/// Keys' kernel, at distances up to 1 and from 1 to 2.
Term cubic_weight(const Term& distance, bool near) {
  constexpr double a = kUsualCubicCoefficient;
  return near ? (distance * (a + 2) - (a + 3)) * distance * distance + 1
              : (((distance - 5) * distance + 8) * distance - 4) * a;
}

void grid_sample(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  const int mode = layer.choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"});
  const GridSample sample{
      mode >= 2, static_cast<GridSample::Padding>(layer.choice("padding_mode", {"zeros", "border", "reflection"})),
      layer.flag("align_corners")};
  const ValueId x = layer.floats(0).value;
  if (!sample.nearest) return layer.emit(graph.grid_sample(x, layer.floats(1).value, sample));

  // The others take whole pixels, by their centres. The grid lists the last axis first.
  const Shape shape = layer.shape(0, layer.rank(0) == 5 && mode == 2 ? 5 : 4);
  const auto for_each_axis = [&](const auto& of_extent) {
    return Term{graph, generate(graph, {DType::Float32, {std::ssize(shape) - 2}},
                                [&](Index i) { return of_extent(static_cast<double>(shape.rbegin()[i])); })};
  };
  const Term reach = for_each_axis([&](double extent) { return (sample.align_corners ? extent - 1 : extent) / 2; });
  const Term centre = for_each_axis([](double extent) { return (extent - 1) / 2; }),
             position = layer.floats(1) * reach + centre;
  const auto pixels = [&](const Term& at) {
    return Term{graph, graph.grid_sample(x, ((at - centre) / reach.apply(ScalarOp::Maximum, 0.5)).value, sample)};
  };
  if (mode == 2) return layer.emit(pixels(position.apply(ScalarOp::RoundEven)));

  const Term corner = position.apply(ScalarOp::Floor);
  std::optional<ValueId> sum;
  for (int tap = 0; tap < 16; ++tap) {
    const std::array<Index, 2> steps{tap % 4 - 1, tap / 4 - 1};
    const Term at = corner + Term{graph, integer_vector(graph, {steps[0], steps[1]})},
               distances = (at - position).apply(ScalarOp::Abs);
    const auto weight = [&](int axis) {
      return cubic_weight({graph, insert_axis(graph, element_at(graph, distances.value, 3, axis), 1)},
                          steps[axis] == 0 || steps[axis] == 1);
    };
    const Term part = pixels(at) * weight(0) * weight(1);
    sum = (sum ? part + Term{graph, *sum} : part).value;
  }
  layer.emit(*sum);
}

void affine_grid(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  Shape shape = layer.input_integers(1);
  require(shape.size() == 4 || shape.size() == 5, "its size has {} axes, not 4 or 5", shape.size());
  const Shape extents(shape.begin() + 2, shape.end());
  const Index axes = std::ssize(extents), points = element_count(extents);
  const Strides strides = row_major_strides(extents);
  const bool corners = layer.flag("align_corners");
  const ValueId base = generate(graph, {DType::Float32, {points, axes + 1}}, [&](Index i) {
    const Index axis = axes - 1 - i % (axes + 1);
    if (axis < 0) return 1.0;
    const auto p = static_cast<double>(i / (axes + 1) / strides[axis] % extents[axis]),
               extent = static_cast<double>(extents[axis]);
    return corners ? 2 * p / std::max(extent - 1, 1.0) - 1 : (2 * p + 1) / extent - 1;
  });
  shape.erase(shape.begin() + 1);
  shape.push_back(axes);
  layer.emit(graph.reshape(graph.matmul(base, transpose(graph, layer.floats(0).value)), shape));
}

void roi_align(Layer& layer) {
  const bool aligned = layer.node.opset >= 16 &&
                       layer.choice("coordinate_transformation_mode", {"half_pixel", "output_half_pixel"}) == 0;
  layer.choice("mode", {"avg"});
  const RoiAlign align{Pool::Kind::Average, layer.number("spatial_scale", 1),
                       static_cast<int>(std::max<Index>(layer.integer("sampling_ratio", 0), 0)), aligned};
  layer.emit(layer.graph.roi_align(layer.floats(0).value, layer.floats(1).value, layer.indices(2).value, align,
                                   {layer.integer("output_height", 1), layer.integer("output_width", 1)}));
}

/// ONNX takes the largest of each sample's four weighted pixels, which the kernel doesn't.
std::string unsupported_roi_align(const FileNode& node) {
  const Attribute* mode = node.find("mode");
  return mode != nullptr && std::ranges::count(mode->texts, "max") > 0 ? "max" : "";
}

void roi_pool(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  const std::vector<Index> size = layer.integers("pooled_shape");
  require(size.size() == 2, "its pooled shape has {} axes, not 2", size.size());
  const ValueId boxes = layer.floats(1).value, images = graph.cast(element_at(graph, boxes, 1, 0), DType::Int32);
  layer.emit(graph.roi_pool(layer.floats(0).value, graph.slice(boxes, 1, 1, 4), images,
                            {layer.number("spatial_scale", 1)}, {size[0], size[1]}));
}

constexpr Operator kSamplingOps[] = {
    {"Resize", resize},
    {"Upsample", resize},
    {"GridSample", grid_sample, "Over two or three axes, and cubic over two."},
    {"AffineGrid", affine_grid},
    {"RoiAlign", roi_align, "Averages only.", unsupported_roi_align},
    {"MaxRoiPool", roi_pool},
    {"com.microsoft.GridSample", grid_sample},
};

}  // namespace

Family sampling_family() {
  return {"Resizing and sampling", kSamplingOps};
}

}  // namespace runner::from_onnx
