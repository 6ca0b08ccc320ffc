// Primitives that treat each plane of an image alike. Positions are computed in single precision, as kernels do.
#include <algorithm>
#include <cmath>
#include <limits>

#include "core/base/arithmetic.h"
#include "core/reference/compute.h"
#include "core/reference/reference.h"
#include "core/reference/scalar.h"

namespace runner::host {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
/// Positions are clamped to this, far outside any image but still a whole number of pixels.
constexpr float kFarAway = 1 << 28;

struct Plane {
  const Tensor& image;
  Index index;
  Index height = image.shape()[2];
  Index width = image.shape()[3];

  double at(Index row, Index column) const { return image.number((index * height + row) * width + column); }
};

/// Sets each element of `y` to `pixel(plane, row, column)`.
template <typename Pixel>
void map_pixels(Tensor& y, Pixel pixel) {
  const Index height = y.shape()[2];
  const Index width = y.shape()[3];
  for_each_index(y.size() / width, 32 * width, [&](Index line) {
    for (Index column = 0; column < width; ++column) {
      y.words()[line * width + column] = to_word(pixel(line / height, line % height, column), y.dtype());
    }
  });
}

double larger(double a, double b) {
  return a > b || std::isnan(a) ? a : b;
}

/// Coordinates take this before they are scaled too, since drivers differ on infinity times zero.
float nearby(float position) {
  return std::isnan(position) ? -kFarAway : std::clamp(position, -kFarAway, kFarAway);
}

/// Evenly spaced coordinates.
struct Run {
  Index first = 0, count = 0, step = 1;
};

/// The taps of a window at `position` that lie in [from, to).
Run taps_within(const Window& window, int axis, Index position, Index from, Index to) {
  const Index start = position * window.stride[axis] - window.pad[axis];
  const Index step = window.dilation[axis];
  const auto taps_before = [&](Index bound) {
    return std::min(divide_up(std::max<Index>(bound - start, 0), step), window.size[axis]);
  };
  return {start + taps_before(from) * step, std::max<Index>(taps_before(to) - taps_before(from), 0), step};
}

/// The largest or the sum of some pixels, or 0 if there are none.
double pool_pixels(const Plane& plane, const Run& rows, const Run& columns, Pool::Kind kind) {
  double result = kind == Pool::Kind::Max && rows.count > 0 && columns.count > 0 ? -kInfinity : 0;
  for (Index i = 0; i < rows.count; ++i) {
    for (Index j = 0; j < columns.count; ++j) {
      const double value = plane.at(rows.first + i * rows.step, columns.first + j * columns.step);
      result = kind == Pool::Kind::Max ? larger(result, value) : result + value;
    }
  }
  return result;
}

/// An interpolation along one axis.
struct Taps {
  int count = 1;
  std::array<Index, 4> sources{};
  std::array<double, 4> weights{1};
};

double cubic_weight(double distance) {
  constexpr double a = -0.75;
  const double d = std::abs(distance);
  return d <= 1 ? ((a + 2) * d - (a + 3)) * d * d + 1 : ((d - 5) * d + 8) * d * a - 4 * a;
}

Taps taps_at(float position, Resize::Filter filter, Index extent) {
  const auto whole = static_cast<Index>(std::floor(position));
  const double fraction = position - std::floor(position);
  Taps taps;
  if (filter == Resize::Filter::Linear) taps = {2, {0, 1}, {1 - fraction, fraction}};
  if (filter == Resize::Filter::Cubic) {
    taps = {4, {-1, 0, 1, 2}};
    for (int i = 0; i < 4; ++i) taps.weights[i] = cubic_weight(fraction - static_cast<double>(taps.sources[i]));
  }
  for (Index& source : taps.sources) source = std::clamp<Index>(whole + source, 0, extent - 1);
  return taps;
}

double interpolate(const Plane& plane, float row, float column, Resize::Filter filter) {
  const Taps rows = taps_at(row, filter, plane.height);
  const Taps columns = taps_at(column, filter, plane.width);
  double sum = 0;
  for (int i = 0; i < rows.count; ++i) {
    for (int j = 0; j < columns.count; ++j) {
      sum += rows.weights[i] * columns.weights[j] * plane.at(rows.sources[i], columns.sources[j]);
    }
  }
  return sum;
}

/// A grid coordinate in pixels, after padding.
float grid_position(const GridSample& op, float coordinate, Index extent) {
  const auto last = static_cast<float>(extent - 1);
  const float span = op.align_corners ? last : last + 1;
  float position = nearby(nearby(coordinate) * (span / 2) + last / 2);
  if (op.padding == GridSample::Padding::Reflection && span > 0) {
    const float low = (last - span) / 2;
    position = low + span - std::abs(std::fmod(std::abs(position - low), 2 * span) - span);
  }
  if (op.padding != GridSample::Padding::Zeros) position = std::clamp(position, 0.0F, last);
  return op.nearest ? std::floor(position + 0.5F) : position;
}

/// Sets each element of `y` to `bin(plane, box, row, column)`.
template <typename Bin>
void map_bins(Inputs inputs, Tensor& y, Bin bin) {
  const Index channels = y.shape()[1];
  map_pixels(y, [&](Index plane, Index row, Index column) {
    const Index box = plane / channels;
    const Index image = inputs[2].ints()[box];
    if (image < 0 || image >= inputs[0].shape()[0]) return 0.0;
    return bin(Plane{inputs[0], image * channels + plane % channels}, &inputs[1].floats()[box * 4], row, column);
  });
}

/// Where one bin of a box is sampled, along one axis.
std::vector<float> bin_samples(const RoiAlign& op, float low, float high, Index bin, Index bins, Index extent) {
  const float shift = op.aligned ? 0.5F : 0.0F;
  const float start = nearby(nearby(low) * op.scale - shift);
  const float size = nearby(nearby(high) * op.scale - shift) - start;
  const float bin_size = (op.aligned ? size : std::max(size, 1.0F)) / static_cast<float>(bins);
  const Index adaptive = std::clamp<Index>(static_cast<Index>(std::ceil(bin_size)), 0, 4 * extent);
  std::vector<float> positions(op.samples > 0 ? op.samples : adaptive);
  for (std::size_t i = 0; i < positions.size(); ++i) {
    const float within_bin = (static_cast<float>(i) + 0.5F) / static_cast<float>(positions.size());
    positions[i] = start + (static_cast<float>(bin) + within_bin) * bin_size;
  }
  return positions;
}

Run bin_pixels(const RoiPool& op, float low, float high, Index bin, Index bins, Index extent) {
  const Index start = std::lround(nearby(nearby(low) * op.scale));
  const Index size = std::max<Index>(std::lround(nearby(nearby(high) * op.scale)) - start + 1, 1);
  const Index first = std::clamp<Index>(start + bin * size / bins, 0, extent);
  return {first, std::clamp<Index>(start + divide_up((bin + 1) * size, bins), 0, extent) - first};
}

}  // namespace

void compute(const Pool& op, Inputs inputs, Tensor& y) {
  map_pixels(y, [&](Index index, Index row, Index column) {
    const Plane plane{inputs[0], index};
    const double result = pool_pixels(plane, taps_within(op.window, 0, row, 0, plane.height),
                                      taps_within(op.window, 1, column, 0, plane.width), op.kind);
    if (op.kind == Pool::Kind::Max) return result;
    const Index counted = taps_within(op.window, 0, row, op.count_from[0], op.count_to[0]).count *
                          taps_within(op.window, 1, column, op.count_from[1], op.count_to[1]).count;
    return counted == 0 ? 0.0 : result / static_cast<double>(counted);
  });
}

void compute(const Resize& op, Inputs inputs, Tensor& y) {
  map_pixels(y, [&](Index plane, Index row, Index column) {
    return interpolate({inputs[0], plane}, source_position(op, 0, row), source_position(op, 1, column), op.filter);
  });
}

void compute(const GridSample& op, Inputs inputs, Tensor& y) {
  const Shape& shape = inputs[0].shape();
  const Strides strides = row_major_strides(shape);
  const int axes = static_cast<int>(shape.size()) - 2;
  const Index points = y.size() / (shape[0] * shape[1]);
  for_each_index(y.size(), 64, [&](Index element) {
    const Index plane = element / points;
    const float* point = &inputs[1].floats()[(plane / shape[1] * points + element % points) * axes];
    double sum = 0;
    for (int corner = 0; corner < 1 << axes; ++corner) {
      double weight = 1;
      Index source = plane * strides[1];
      for (int i = 0; i < axes; ++i) {
        const int axis = axes + 1 - i;
        const float position = grid_position(op, point[i], shape[axis]);
        const Index coordinate = static_cast<Index>(std::floor(position)) + ((corner >> i) & 1);
        const bool inside = coordinate >= 0 && coordinate < shape[axis];
        weight *= inside ? 1 - std::abs(position - static_cast<double>(coordinate)) : 0;
        source += inside ? coordinate * strides[axis] : 0;
      }
      if (weight != 0) sum += weight * inputs[0].floats()[source];
    }
    y.floats()[element] = static_cast<float>(sum);
  });
}

void compute(const RoiAlign& op, Inputs inputs, Tensor& y) {
  map_bins(inputs, y, [&](const Plane& plane, const float* box, Index bin_row, Index bin_column) {
    const auto rows = bin_samples(op, box[1], box[3], bin_row, y.shape()[2], plane.height);
    const auto columns = bin_samples(op, box[0], box[2], bin_column, y.shape()[3], plane.width);
    if (rows.empty() || columns.empty()) return 0.0;
    double sum = 0;
    double largest = -kInfinity;
    for (const float row : rows) {
      for (const float column : columns) {
        const bool inside = row >= -1 && row <= static_cast<float>(plane.height) && column >= -1 &&
                            column <= static_cast<float>(plane.width);
        const double value = inside ? interpolate(plane, row, column, Resize::Filter::Linear) : 0;
        sum += value;
        largest = larger(largest, value);
      }
    }
    return op.kind == Pool::Kind::Max ? largest : sum / static_cast<double>(rows.size() * columns.size());
  });
}

void compute(const RoiPool& op, Inputs inputs, Tensor& y) {
  map_bins(inputs, y, [&](const Plane& plane, const float* box, Index row, Index column) {
    return pool_pixels(plane, bin_pixels(op, box[1], box[3], row, y.shape()[2], plane.height),
                       bin_pixels(op, box[0], box[2], column, y.shape()[3], plane.width), Pool::Kind::Max);
  });
}

}  // namespace runner::host

float runner::source_position(const Resize& resize, int axis, Index position) {
  const float scaled = static_cast<float>(position) * resize.step[axis];
  return host::nearby(scaled + resize.offset[axis]);
}
