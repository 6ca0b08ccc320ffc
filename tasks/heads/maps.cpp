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

bool holds_probabilities(const Planes& planes) {
  for (Index channel = 0; channel < planes.channels(); ++channel) {
    for (Index i = 0; i < planes.height() * planes.width(); ++i) {
      if (!is_probability(planes.at(channel, 0, i))) return false;
    }
  }
  return true;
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
  const bool is_pair = planes.channels() == 2, is_unsaid = head.scores == HeadSettings::Scores::Unknown;
  const bool are_logits = is_unsaid ? !holds_probabilities(planes) : head.scores != HeadSettings::Scores::Probabilities;
  const Index front = is_pair ? foreground_of(planes, context) : 0;
  return over_picture(framing, planes, [&](Index y, Index x) {
    const float value = planes.at(front, y, x);
    if (planes.holds_integers()) return std::clamp(are_logits ? value / 255 : value, 0.0F, 1.0F);
    return are_logits ? sigmoid(value - (is_pair ? planes.at(1 - front, y, x) : 0)) : std::clamp(value, 0.0F, 1.0F);
  });
}

ValueMap read_depth(const Inference& inference) {
  const Framing& framing = framing_for("depth", inference);
  const Planes planes = find_map(inference, 1, "a map of one channel");
  return over_picture(framing, planes, [&](Index y, Index x) { return planes.at(0, y, x); });
}

}  // namespace runner
