#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "core/reference/compute.h"

namespace runner::host {
namespace {

using Filter = Resample::Filter;

/// The upright picture of a frame.
class Picture {
 public:
  Picture(const PictureFrame& frame, std::span<const std::byte> bytes) : frame_(frame), bytes_(bytes) {}

  bool valid() const {
    const auto is_side = [](std::int32_t side) { return side > 0 && side <= PictureFrame::kMaxSide; };
    return is_side(frame_.width) && is_side(frame_.height) && is_side(frame_.resized_width) &&
           is_side(frame_.resized_height) && (frame_.channels == 1 || frame_.channels == 3) && frame_.first_byte >= 0 &&
           frame_.first_byte + Index{frame_.width} * frame_.height * frame_.channels <= std::ssize(bytes_);
  }
  Index width() const { return sideways() ? frame_.height : frame_.width; }
  Index height() const { return sideways() ? frame_.width : frame_.height; }

  double level(Index row, Index column, Resample::Color color, Index channel) const {
    const int turn = frame_.orientation;
    if (sideways()) std::swap(row, column);
    if (turn == 2 || turn == 3 || turn == 7 || turn == 8) column = frame_.width - 1 - column;
    if (turn == 3 || turn == 4 || turn == 6 || turn == 7) row = frame_.height - 1 - row;
    const Index pixel = frame_.first_byte + (row * frame_.width + column) * frame_.channels;
    const auto stored = [&](Index i) { return std::to_integer<int>(bytes_[pixel + i % frame_.channels]); };
    if (color != Resample::Color::Gray) return stored(color == Resample::Color::Bgr ? 2 - channel : channel);
    return (stored(0) * 19595 + stored(1) * 38470 + stored(2) * 7471 + 32768) >> 16;  // ITU-R 601 luma.
  }

 private:
  bool sideways() const { return frame_.orientation >= 5 && frame_.orientation <= 8; }

  PictureFrame frame_;
  std::span<const std::byte> bytes_;
};

double filter_weight(Filter filter, double distance) {
  const double d = std::abs(distance);
  if (filter != Filter::Bicubic) return std::max(1 - d, 0.0);
  if (d >= 2) return 0;
  return d < 1 ? (1.5 * d - 2.5) * d * d + 1 : ((2.5 - 0.5 * d) * d - 4) * d + 2;
}

/// Pixel `position` of a line that is resized from `extent` to `resized` pixels, with Pillow's fixed-point weights.
template <typename Source>
double resample_line(Filter filter, Index position, Index extent, Index resized, Source source) {
  if (filter == Filter::Nearest) return source((2 * position + 1) * extent / (2 * resized));
  const double scale = static_cast<double>(extent) / static_cast<double>(resized);
  const double centre = (static_cast<double>(position) + 0.5) * scale;
  const double spread = std::max(scale, 1.0);
  const double reach = filter == Filter::Bicubic ? 2 * spread : spread;
  const Index end = std::min<Index>(std::lround(centre + reach), extent);
  const Index first = std::max<Index>(std::lround(centre - reach), 0);
  const auto height = [&](Index i) { return filter_weight(filter, (static_cast<double>(i) + 0.5 - centre) / spread); };
  double total = 0;
  for (Index i = first; i < end; ++i) total += height(i);
  constexpr double kWholeWeight = 1 << 22;
  double sum = 0;
  for (Index i = first; i < end; ++i) sum += std::round(height(i) / total * kWholeWeight) * source(i);
  return sum / kWholeWeight;
}

struct Axis {
  Index position, extent, resized;
};

/// The two pixels that OpenCV mixes along an axis, with their weights in 2048ths.
std::array<std::pair<Index, int>, 2> linear_taps(const Axis& axis, bool is_across) {
  const double scale = static_cast<double>(axis.extent) / static_cast<double>(axis.resized);
  const auto position = static_cast<float>((static_cast<double>(axis.position) + 0.5) * scale - 0.5);
  const auto first = static_cast<Index>(std::floor(position));
  const float fraction = is_across && (first < 0 || first >= axis.extent - 1) ? 0 : position - std::floor(position);
  const auto tap = [&](Index pixel, float weight) {
    return std::pair{std::clamp<Index>(pixel, 0, axis.extent - 1), static_cast<int>(std::nearbyint(weight * 2048))};
  };
  return {tap(first, 1 - fraction), tap(first + 1, fraction)};
}

/// In OpenCV's fixed-point arithmetic.
template <typename Source>
int interpolate(const Axis& across, const Axis& down, Source source) {
  int sum = 2;
  for (const auto& [row, row_weight] : linear_taps(down, false)) {
    int line = 0;
    for (const auto& [column, weight] : linear_taps(across, true))
      line += static_cast<int>(source(row, column)) * weight;
    sum += (line >> 4) * row_weight >> 16;
  }
  return sum >> 2;
}

double whole_level(double level) {
  return std::clamp(std::floor(level + 0.5), 0.0, 255.0);
}

}  // namespace

void compute(const Resample& op, Inputs inputs, Tensor& y) {
  const Index channels = y.shape()[1];
  const Index height = y.shape()[2];
  const Index width = y.shape()[3];
  for_each_index(y.size(), 256, [&](Index element) {
    const Index plane = element / (height * width);
    PictureFrame frame;
    std::memcpy(&frame, &inputs[1].bytes()[plane / channels * sizeof frame], sizeof frame);
    const Picture picture(frame, inputs[0].bytes());
    const Index row = element / width % height + frame.top;
    const Index column = element % width + frame.left;
    if (!picture.valid() || row < 0 || row >= frame.resized_height || column < 0 || column >= frame.resized_width) {
      y.floats()[element] = op.border;
      return;
    }
    Axis first{column, picture.width(), frame.resized_width};
    Axis second{row, picture.height(), frame.resized_height};
    if (op.filter == Filter::Linear) {
      const auto level = [&](Index down, Index across) {
        return picture.level(down, across, op.color, plane % channels);
      };
      y.floats()[element] = static_cast<float>(interpolate(first, second, level));
      return;
    }
    // Pillow resizes along one axis, keeps that as bytes, and then resizes along the other.
    const bool columns_first = second.extent - second.resized > std::max<Index>(2 * (first.extent - first.resized), 0);
    if (columns_first) std::swap(first, second);
    const auto resized_line = [&](Index line) {
      const double level = resample_line(op.filter, first.position, first.extent, first.resized, [&](Index i) {
        return picture.level(columns_first ? i : line, columns_first ? line : i, op.color, plane % channels);
      });
      return whole_level(level);
    };
    const double level = resample_line(op.filter, second.position, second.extent, second.resized, resized_line);
    y.floats()[element] = static_cast<float>(whole_level(level));
  });
}

}  // namespace runner::host
