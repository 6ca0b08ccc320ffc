// Heads that give a number for each pixel.
#include <algorithm>

#include "core/base/format.h"
#include "tasks/heads/planes.h"

namespace runner {
namespace {

/// The first output that is a map of at most this many channels.
Planes find_map(const Inference& inference, Index most_channels, std::string_view expected) {
  for (std::size_t output = 0; output < inference.outputs.size(); ++output) {
    const auto planes = Planes::of(inference, output);
    if (planes && planes->channels() <= most_channels && planes->height() > 1 && planes->width() > 1) return *planes;
  }
  fail_to_interpret(inference.signature, expected);
}

template <typename Value>
ValueMap over_picture(const Framing& framing, const Planes& planes, Value value) {
  std::vector<float> cells;
  cells.reserve(planes.height() * planes.width());
  for (Index y = 0; y < planes.height(); ++y) {
    for (Index x = 0; x < planes.width(); ++x) cells.push_back(value(y, x));
  }
  const auto cell = [&](Index y, Index x) { return cells[y * planes.width() + x]; };
  const Projection projection(framing, planes.height(), planes.width());
  ValueMap map{framing.width(), framing.height()};
  map.values.reserve(Index{map.width} * map.height);
  for (const std::optional<Between>& y : projection.rows) {
    for (const std::optional<Between>& x : projection.columns)
      map.values.push_back(y && x ? interpolate(*y, *x, cell) : NAN);
  }
  return map;
}

/// Which of two channels it is. Publishers differ, but a subject seldom covers the top of its picture.
Index foreground_of(const Planes& planes, const HeadContext& context) {
  const HeadSettings::Background said = context.head.background;
  if (said != HeadSettings::Background::Unknown) return said == HeadSettings::Background::Last ? 0 : 1;
  Index votes = 0;
  for (Index x = 0; x < planes.width(); ++x) votes += planes.at(0, 0, x) >= planes.at(1, 0, x) ? 1 : -1;
  if (context.settings.warn) {
    context.settings.warn(format("the matte has two channels, so background={} is assumed, which leads at the top edge",
                                 votes >= 0 ? "first" : "last"));
  }
  return votes >= 0 ? 1 : 0;
}

}  // namespace

ValueMap read_matte(const Inference& inference, const HeadContext& context) {
  const Framing& framing = framing_for("matte", inference);
  const Planes planes = find_map(inference, 2, "a matte of one channel, or of a background and a foreground");
  const HeadSettings& head = context.head;
  const bool is_pair = planes.channels() == 2;
  Coverage coverage = coverage_of(planes);
  if (head.scores == HeadSettings::Scores::Probabilities) {
    coverage = Coverage::Shares;
  } else if (head.scores != HeadSettings::Scores::Unknown) {
    coverage = Coverage::Logits;
  } else if (context.settings.explain) {
    constexpr std::array kWords{"from 0 to 1", "from 0 to 255", "logits"};
    context.settings.explain(format("matte: its values are {}", kWords[static_cast<std::size_t>(coverage)]));
  }
  const Index front = is_pair ? foreground_of(planes, context) : 0;
  return over_picture(framing, planes, [&](Index y, Index x) {
    const float value = planes.at(front, y, x);
    if (coverage == Coverage::Logits) return sigmoid(value - (is_pair ? planes.at(1 - front, y, x) : 0));
    return std::clamp(coverage == Coverage::Levels ? value / 255 : value, 0.0F, 1.0F);
  });
}

ValueMap read_depth(const Inference& inference) {
  const Framing& framing = framing_for("depth", inference);
  const Planes planes = find_map(inference, 1, "a map of one channel");
  return over_picture(framing, planes, [&](Index y, Index x) { return planes.at(0, y, x); });
}

}  // namespace runner
