#include "tasks/heads/geometry.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace runner {
namespace {

float area_of(const Box& box) {
  return std::max(0.0F, box[2] - box[0]) * std::max(0.0F, box[3] - box[1]);
}

Point turned(Point point, float angle) {
  const float cos = std::cos(angle), sin = std::sin(angle);
  return {point.x * cos - point.y * sin, point.x * sin + point.y * cos};
}

/// Andrew's monotone chain: one side on the way out, and the other on the way back.
std::vector<Point> convex_hull(std::vector<Point> points) {
  std::ranges::sort(points, [](Point a, Point b) { return std::pair(a.x, a.y) < std::pair(b.x, b.y); });
  const auto bends_in = [](Point a, Point b, Point c) {
    return (b.x - a.x) * (c.y - a.y) <= (b.y - a.y) * (c.x - a.x);
  };
  std::vector<Point> hull;
  for (int side = 0; side < 2; ++side) {
    const std::size_t start = hull.size();
    for (const Point point : points) {
      while (hull.size() >= start + 2 && bends_in(hull[hull.size() - 2], hull.back(), point)) hull.pop_back();
      hull.push_back(point);
    }
    std::ranges::reverse(points);
  }
  return hull;
}

struct Covariance {
  double xx, yy, xy;

  static Covariance of(const TurnedBox& box) {
    const double along = box.width * box.width / 12.0, across = box.height * box.height / 12.0;
    const double cos = std::cos(box.angle), sin = std::sin(box.angle);
    return {along * cos * cos + across * sin * sin, along * sin * sin + across * cos * cos,
            (along - across) * cos * sin};
  }
  double determinant() const { return std::max(xx * yy - xy * xy, 1e-12); }
};

}  // namespace

TurnedBox TurnedBox::of(const Box& box, float angle) {
  return {{(box[0] + box[2]) / 2, (box[1] + box[3]) / 2}, box[2] - box[0], box[3] - box[1], angle};
}

Box TurnedBox::unturned() const {
  return {centre.x - width / 2, centre.y - height / 2, centre.x + width / 2, centre.y + height / 2};
}

Quad TurnedBox::corners() const {
  Quad quad{{{-1, -1}, {1, -1}, {1, 1}, {-1, 1}}};
  for (Point& corner : quad) {
    const Point offset = turned({corner.x * width / 2, corner.y * height / 2}, angle);
    corner = {centre.x + offset.x, centre.y + offset.y};
  }
  return quad;
}

float distance(Point a, Point b) {
  return std::hypot(a.x - b.x, a.y - b.y);
}

Box bounds_of(std::span<const Point> points) {
  Box box{INFINITY, INFINITY, -INFINITY, -INFINITY};
  for (const auto [x, y] : points)
    box = {std::min(box[0], x), std::min(box[1], y), std::max(box[2], x), std::max(box[3], y)};
  return box;
}

/// The smallest box has a side along an edge of the hull.
TurnedBox smallest_box_around(std::vector<Point> points) {
  const std::vector<Point> hull = convex_hull(std::move(points));
  std::vector<Point> levelled(hull.size());
  TurnedBox best{.width = INFINITY, .height = INFINITY};
  for (std::size_t i = 0; i + 1 < hull.size(); ++i) {
    const double direction = std::atan2<double>(hull[i + 1].y - hull[i].y, hull[i + 1].x - hull[i].x);
    const auto angle = static_cast<float>(std::remainder(direction, std::numbers::pi / 2));
    std::ranges::transform(hull, levelled.begin(), [&](Point point) { return turned(point, -angle); });
    TurnedBox box = TurnedBox::of(bounds_of(levelled), angle);
    box.centre = turned(box.centre, angle);
    if (box.width * box.height < best.width * best.height) best = box;
  }
  return best;
}

float intersection_over_union(const Box& a, const Box& b) {
  const float shared =
      area_of({std::max(a[0], b[0]), std::max(a[1], b[1]), std::min(a[2], b[2]), std::min(a[3], b[3])});
  return shared / (area_of(a) + area_of(b) - shared);
}

float gaussian_overlap(const TurnedBox& a, const TurnedBox& b) {
  const Covariance first = Covariance::of(a), second = Covariance::of(b);
  const Covariance mean{(first.xx + second.xx) / 2, (first.yy + second.yy) / 2, (first.xy + second.xy) / 2};
  const double x = a.centre.x - b.centre.x, y = a.centre.y - b.centre.y;
  const double bhattacharyya = (mean.yy * x * x - 2 * mean.xy * x * y + mean.xx * y * y) / (8 * mean.determinant()) +
                               std::log(mean.determinant() / std::sqrt(first.determinant() * second.determinant())) / 2;
  return static_cast<float>(1 - std::sqrt(std::max(0.0, 1 - std::exp(-bhattacharyya))));
}

}  // namespace runner
