#include "tasks/input/probe.h"

#include <algorithm>

#include "core/builder/builder.h"
#include "tasks/heads/layout.h"

namespace runner {

std::optional<Probe> probe(const Model& model, const PictureConversion& conversion, Pair size) {
  try {
    GraphBuilder builder;
    const std::array inputs{builder.input({conversion.dtype, conversion.shape(size)})};
    Trace trace = model.trace(builder, inputs);
    return Probe{builder.finish(trace.outputs), std::move(trace.output_orders)};
  } catch (const Error&) {
    return std::nullopt;
  }
}

Index needed_multiple(const Model& model, const Preprocessing& preprocessing) {
  if (model.summary().inputs.size() != 1) return 1;
  const auto fails = [&](Index multiple) {
    // An odd number of them, which is just past a multiple of anything larger, so that halving goes wrong at once.
    Pair size = preprocessing.size;
    std::ranges::replace(size, -1, 256 + multiple);
    return !probe(model, preprocessing, size);
  };
  constexpr std::array<Index, 7> kMultiples{2, 4, 8, 16, 32, 64, kLargestMultiple};
  try {
    if (!fails(1)) return 1;
    const auto* found = std::ranges::partition_point(kMultiples, fails);
    return found == kMultiples.end() ? 1 : *found;
  } catch (const NeedsRunTimeValues&) {
    return 1;
  }
}

std::string likeliest_detector(const Model& model) try {
  constexpr Index kUsualSide = 640, kQueriesOfDetr = 100;
  const ModelSummary& summary = model.summary();
  // These families keep scores and boxes apart.
  if (summary.inputs.size() != 1 || summary.outputs.size() < 2 || !takes_pictures(summary.inputs.front())) return "";
  const ModelNotes none;
  const Preprocessing plain = choose_preprocessing(summary.inputs.front(), false, std::span(&none, 1));
  Pair size = plain.size;
  std::ranges::replace(size, -1, kUsualSide);
  const std::optional<Probe> traced = probe(model, plain, size);
  if (!traced) return "";
  Signature signature{{{plain.dtype, plain.shape(size)}}};
  for (std::size_t i = 0; i < summary.outputs.size(); ++i)
    signature.outputs.push_back({summary.outputs[i], traced->graph.type(traced->graph.outputs[i]), traced->orders[i]});

  const std::optional<DetectorLayout> layout = find_layout(signature, {}, {{}, {}});
  if (!layout || layout->levels.front().box.tensor == layout->levels.front().classes.tensor) return "";
  if (layout->head.boxes == HeadSettings::Boxes::Distances) return layout->head.bins > 1 ? "nanodet" : "scrfd";
  if (layout->priors_are_assumed) return "ultraface";
  if (layout->may_be_queries) return layout->levels.front().cells <= kQueriesOfDetr ? "detr" : "rt-detr";
  return "";
} catch (const Error&) {
  return "";
} catch (const NeedsRunTimeValues&) {
  return "";
}

}  // namespace runner
