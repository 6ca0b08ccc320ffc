#include "tasks/heads/shortlist.h"

#include "core/builder/idioms.h"
#include "core/builder/term.h"

namespace runner {
namespace {

/// A detector proposes about ten boxes for each object. A picture with more than this runs again, for its outputs.
constexpr Index kShortlistLength = 1024;
/// A threshold below this is for measuring recall, and lets most candidates through.
constexpr double kLeastSelectiveConfidence = 0.05;
/// The host decides about scores near the threshold, as the device may round them differently.
constexpr double kThresholdSlack = 0.999;

/// The columns of the table, which has a row for each candidate. A field that is absent takes none.
constexpr std::array kTableFields{&Level::classes, &Level::objectness, &Level::box, &Level::label, &Level::extras};
/// The tail's results, if it picks. Otherwise there is only the whole table.
enum TailResult : std::uint8_t { kRows, kPositions, kBestScores, kResultCount };

Index width_in_table(const Level& level, Field Level::* field) {
  if (field == &Level::classes || field == &Level::label) return 1;
  return field == &Level::box ? 4 : (level.*field).width;
}

bool suits_a_tail(const DetectorLayout& layout, const Signature& signature) {
  Index numbers = 0;
  for (const OutputType& output : signature.outputs) numbers += element_count(output.type.shape);
  return numbers >= kLeastNumbersForTail && layout.class_count > 0 &&
         layout.head.scores != HeadSettings::Scores::Softmax &&
         layout.head.background == HeadSettings::Background::None && !find_prototypes(signature);
}

/// A distance with bins is the mean of the distribution that they are the logits of.
ValueId decode_bins(GraphBuilder& builder, ValueId box) {
  const Shape shape = builder.shape(box);
  const Index bins = shape[2] / 4;
  if (bins == 1) return box;
  const Term shares{builder, builder.softmax(builder.reshape(box, {shape[0], shape[1], 4, bins}), 3)};
  const Term weighted = shares * Term{builder, positions_along(builder, bins, 3, 4)};
  return builder.reshape(builder.reduce(weighted.value, Reduce::Kind::Sum, {3}), {shape[0], shape[1], 4});
}

/// Items x candidates x columns.
ValueId table_of(GraphBuilder& builder, const Level& level, std::span<const ValueId> outputs,
                 const Signature& signature) {
  const auto view = [&](const Field& field) {
    const Index size = element_count(signature.outputs[field.tensor].type.shape);
    const Index items = element_count(builder.shape(outputs[field.tensor])) / size;
    const Strided where{field.offset, {size, field.anchor_step, field.cell_step, field.column_step}};
    const ValueId grid =
        builder.strided(outputs[field.tensor], where, {items, level.anchors, level.cells, field.width});
    return builder.reshape(grid, {items, level.anchors * level.cells, field.width});
  };
  const ValueId classes = view(level.classes);
  const auto columns_of = [&](Field Level::* field) {
    if (field == &Level::classes) return builder.reduce(classes, Reduce::Kind::Max, {2});
    if (field == &Level::label) return builder.cast(builder.arg_reduce(classes, 2, true), DType::Float32);
    return field == &Level::box ? decode_bins(builder, view(level.box)) : view(level.*field);
  };
  std::vector<ValueId> columns;
  for (const auto field : kTableFields) {
    if (width_in_table(level, field) > 0) columns.push_back(columns_of(field));
  }
  return builder.concat(columns, 2);
}

/// As the host will score each candidate, from its class's score and any objectness.
ValueId scores_of(GraphBuilder& builder, ValueId factors, const HeadSettings& head) {
  const auto product = [&](const Term& all) {
    const Term first{builder, builder.slice(all.value, 2, 0, 1)};
    if (builder.shape(factors)[2] == 1) return first;
    return first * Term{builder, builder.slice(all.value, 2, 1, 1)}.apply(ScalarOp::Minimum, 1);
  };
  const Term stored{builder, factors};
  if (head.scores == HeadSettings::Scores::Sigmoid) return product(stored.apply(ScalarOp::Sigmoid)).value;
  if (head.scores == HeadSettings::Scores::Probabilities || !head.needs_grids()) return product(stored).value;
  const Term strays = stored.apply(ScalarOp::Less, -kProbabilitySlack) +
                      stored.number(1 + kProbabilitySlack).apply(ScalarOp::Less, stored);
  const Term are_logits{builder, builder.reduce(strays.value, Reduce::Kind::Max, {1, 2})};
  return are_logits.select(product(stored.apply(ScalarOp::Sigmoid)), product(stored)).value;
}

/// The best candidates, best first, and then those that the host's survey of all would have turned on.
std::vector<ValueId> pick_rows(GraphBuilder& builder, ValueId table, const DetectorLayout& layout) {
  const Level& finest = layout.levels.front();
  const Shape shape = builder.shape(table);
  const Index items = shape[0], factors = 1 + finest.objectness.width;
  const ValueId scores = scores_of(builder, builder.slice(table, 2, 0, factors), layout.head);
  const ValueId best = builder.top_k_positions(scores, 1, kShortlistLength, true);

  const ValueId surveyed = builder.slice(table, 2, 0, factors + 4);
  const auto extremes = [&](bool largest) { return transpose(builder, builder.arg_reduce(surveyed, 1, largest)); };
  const ValueId ends = builder.reshape(integer_vector(builder, {0, finest.cells - 1}), {1, 2, 1});
  const ValueId positions =
      builder.concat({best, extremes(false), extremes(true), builder.broadcast(ends, {items, 2, 1})}, 1);
  const ValueId of_columns = builder.broadcast(positions, {items, builder.shape(positions)[1], shape[2]});
  return {builder.take_along(table, of_columns, 1), positions, builder.take_along(scores, best, 1)};
}

bool is_out_of_reach(float score, double confidence) {
  return score < confidence * kThresholdSlack;
}

}  // namespace

std::vector<ValueId> add_detection_tail(GraphBuilder& builder, std::span<const ValueId> outputs,
                                        const Signature& signature, const HeadContext& context) {
  const std::optional<DetectorLayout> layout = find_layout(signature, {}, context);
  if (!layout || !suits_a_tail(*layout, signature)) return {};
  std::vector<ValueId> tables;
  tables.reserve(layout->levels.size());
  for (const Level& level : layout->levels) tables.push_back(table_of(builder, level, outputs, signature));
  const ValueId table = builder.concat(tables, 1);
  // Telling corners from centres takes every box.
  const bool picks = layout->head.boxes != HeadSettings::Boxes::Unknown &&
                     context.settings.confidence >= kLeastSelectiveConfidence &&
                     builder.shape(table)[1] >= 2 * kShortlistLength;
  if (picks) return pick_rows(builder, table, *layout);
  const Level& finest = layout->levels.front();
  const bool halves_the_download = finest.classes.width + finest.box.width >= 2 * builder.shape(table)[2];
  return halves_the_download ? std::vector{table} : std::vector<ValueId>();
}

bool holds_all_detections(std::span<const Tensor> reduced, double confidence) {
  return reduced.size() < kResultCount || is_out_of_reach(reduced[kBestScores].floats().back(), confidence);
}

void follow_tail(DetectorLayout& layout, std::span<const Tensor> reduced, double confidence) {
  const Index row_width = reduced[kRows].shape().back();
  const bool picked = reduced.size() == kResultCount;
  Index first = 0;
  for (Level& level : layout.levels) {
    Index column = 0;
    for (const auto field : kTableFields) {
      const Index width = width_in_table(level, field);
      level.*field = picked ? Field{kRows, column, 0, 0, 1, width}
                            : Field{kRows, first * row_width + column, row_width, level.cells * row_width, 1, width};
      column += width;
    }
    const Index count = level.anchors * level.cells;
    if (picked) level.shortlist.emplace();
    for (Index row = 0; picked && row < reduced[kPositions].size(); ++row) {
      if (row < kShortlistLength && is_out_of_reach(reduced[kBestScores].floats()[row], confidence)) continue;
      const Index number = reduced[kPositions].ints()[row] - first;
      if (number >= 0 && number < count) level.shortlist->emplace(number, row * row_width);
    }
    first += count;
  }
}

}  // namespace runner
