// Differentiable Binarization (Liao and others, 2019) marks a shrunken core of each line of text. As in PaddleOCR,
// boxes here join the centres of pixels, and have whole coordinates.
#include <algorithm>
#include <numbers>

#include "tasks/heads/planes.h"

namespace runner {
namespace {

constexpr float kThinnestCore = 3;

/// The ends of the rows of each region above the threshold. Pixels that touch at a corner are joined.
std::vector<std::vector<Point>> find_regions(const Planes& map, float threshold) {
  const Index height = map.height(), width = map.width();
  std::vector<bool> waiting(height * width);
  for (Index i = 0; i < height * width; ++i) waiting[i] = map.at(0, 0, i) > threshold;
  const auto is_inside = [&](Index y, Index x) { return x >= 0 && x < width && map.at(0, y, x) > threshold; };

  std::vector<std::vector<Point>> regions;
  std::vector<Index> frontier;
  const auto visit = [&](Index pixel) {
    if (waiting[pixel]) frontier.push_back(pixel);
    waiting[pixel] = false;
  };
  for (Index seed = 0; seed < height * width; ++seed) {
    if (!waiting[seed]) continue;
    std::vector<Point>& ends = regions.emplace_back();
    for (visit(seed); !frontier.empty();) {
      const Index y = frontier.back() / width, x = frontier.back() % width;
      frontier.pop_back();
      if (!is_inside(y, x - 1) || !is_inside(y, x + 1)) ends.push_back({static_cast<float>(x), static_cast<float>(y)});
      for (Index row = std::max<Index>(y - 1, 0); row < std::min(y + 2, height); ++row) {
        for (Index column = std::max<Index>(x - 1, 0); column < std::min(x + 2, width); ++column)
          visit(row * width + column);
      }
    }
  }
  return regions;
}

/// Of the pixels inside the corners, or on the lines between them.
float mean_inside(const Planes& map, const Quad& corners) {
  std::array<float, 4> slack{};
  for (std::size_t i = 0; i < 4; ++i) {
    const Point from = corners[i], to = corners[(i + 1) % 4];
    slack[i] = std::max(std::abs(to.x - from.x), std::abs(to.y - from.y)) / 2;
  }
  const auto is_inside = [&](float x, float y) {
    for (std::size_t i = 0; i < 4; ++i) {
      const Point from = corners[i], to = corners[(i + 1) % 4];
      if ((to.x - from.x) * (y - from.y) - (to.y - from.y) * (x - from.x) < -slack[i]) return false;
    }
    return true;
  };
  const Box bounds = bounds_of(corners);
  double total = 0, count = 0;
  for (Index y = std::max(0L, std::lround(bounds[1])); y <= std::min(map.height() - 1, std::lround(bounds[3])); ++y) {
    for (Index x = std::max(0L, std::lround(bounds[0])); x <= std::min(map.width() - 1, std::lround(bounds[2])); ++x) {
      if (!is_inside(x, y)) continue;
      total += map.at(0, y, x);
      ++count;
    }
  }
  return static_cast<float>(total / std::max(count, 1.0));
}

/// The pixels on the rounded corners of an outline that runs at a distance around a box.
std::vector<Point> grown(const Quad& corners, float margin) {
  constexpr float kTurn = 2 * std::numbers::pi_v<float>, kSag = 0.25F;  // How far a chord may lie from its arc.
  const float step = 2 * std::acos(1 - kSag / std::max(margin, 1.0F));
  const auto outwards = [&](std::size_t edge) {
    const Point from = corners[edge % 4], to = corners[(edge + 1) % 4];
    return std::atan2(from.x - to.x, to.y - from.y);
  };
  std::vector<Point> outline;
  for (std::size_t i = 0; i < corners.size(); ++i) {
    const float first = outwards(i + 3), sweep = std::remainder(outwards(i) - first, kTurn);
    const long steps = std::max(std::lround(std::abs(sweep) / step), 1L);
    for (long k = 0; k <= steps; ++k) {
      const float angle = first + (k < steps ? k * step : sweep);
      outline.push_back(
          {std::round(corners[i].x + margin * std::cos(angle)), std::round(corners[i].y + margin * std::sin(angle))});
    }
  }
  return outline;
}

/// The median of the lines' angles, by their lengths, so that a stamp or a caption at another angle doesn't count.
float slant_of(std::span<const TextLine> lines) {
  std::vector<std::pair<float, float>> angles;
  float rest = 0;
  for (const TextLine& line : lines) {
    const Point from = line.corners[0], to = line.corners[1];
    rest += angles.emplace_back(std::atan2(to.y - from.y, to.x - from.x), distance(from, to)).second / 2;
  }
  std::ranges::sort(angles);
  for (const auto& [angle, length] : angles) {
    rest -= length;
    if (rest <= 0) return angle;
  }
  return 0;
}

/// Top to bottom, and left to right among lines that lie side by side, along the page's own slant.
void sort_for_reading(std::vector<TextLine>& lines) {
  const float slant = slant_of(lines);
  const auto depth = [&](const TextLine& line) {
    const Point centre = TurnedBox::of(bounds_of(line.corners), 0).centre;
    return centre.y * std::cos(slant) - centre.x * std::sin(slant);
  };
  const auto height = [](const TextLine& line) { return distance(line.corners[0], line.corners[3]); };
  std::ranges::stable_sort(lines, {}, depth);
  for (auto row = lines.begin(); row != lines.end();) {
    const auto end = std::find_if(row + 1, lines.end(), [&](const TextLine& line) {
      return depth(line) - depth(*row) > std::min(height(line), height(*row)) / 2;
    });
    std::ranges::stable_sort(row, end, {}, [](const TextLine& line) { return line.corners[0].x; });
    row = end;
  }
}

}  // namespace

std::vector<TextLine> find_text(const Inference& inference, const HeadContext& context) {
  const Framing& framing = framing_for("text", inference);
  const auto map = Planes::of(inference);
  const auto is_map = [&] { return std::ranges::all_of(inference.outputs.front().tensor.floats(), is_probability); };
  if (!map || map->channels() != 1 || map->holds_integers() || !is_map())
    fail_to_interpret(inference.signature, "a map from 0 to 1 of where text is, or scores for letters at each step");
  const HeadSettings& head = context.head;
  const float zoom_y = static_cast<float>(framing.input_size[0]) / map->height();
  const float zoom_x = static_cast<float>(framing.input_size[1]) / map->width();

  std::vector<TextLine> lines;
  for (std::vector<Point>& region : find_regions(*map, static_cast<float>(head.pixel_score))) {
    const TurnedBox core = smallest_box_around(std::move(region));
    if (std::min(core.width, core.height) < kThinnestCore - 1e-3F) continue;
    Quad corners = core.corners();
    for (Point& corner : corners) corner = {std::floor(corner.x + 1e-3F), std::floor(corner.y + 1e-3F)};
    const float score = mean_inside(*map, corners);
    if (score < head.box_score) continue;

    const auto margin = static_cast<float>(head.grow) * core.width * core.height / (2 * (core.width + core.height));
    corners = smallest_box_around(grown(corners, margin)).corners();
    for (Point& corner : corners) {
      const auto [x, y] = inside_picture({corner.x * zoom_x, corner.y * zoom_y}, framing);
      corner = {std::round(x), std::round(y)};
    }
    // One that lies in a letterbox's bar has shrunk to nothing.
    if (std::min(distance(corners[0], corners[1]), distance(corners[0], corners[3])) > kThinnestCore)
      lines.push_back({corners, score});
  }
  sort_for_reading(lines);
  return lines;
}

}  // namespace runner
