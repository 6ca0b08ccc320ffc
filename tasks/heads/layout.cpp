#include "tasks/heads/layout.h"

#include <algorithm>

#include "core/base/arithmetic.h"
#include "core/base/error.h"
#include "tasks/input/presets.h"

namespace runner {
namespace {

using Boxes = HeadSettings::Boxes;

constexpr Index kCoarsestStride = 128, kMostQueries = 1000;

/// An output as rows of numbers.
struct Sheet {
  Field row;  ///< Its `cell_step` leads from one row to the next.
  Index rows = 0;
  Index stride = 0, anchors = 1;  ///< If its shape is that of a grid.
};

/// The levels that the rows of a sheet run through.
struct Grids {
  std::vector<Index> strides;
  Index anchors = 1;
};

class LayoutFinder {
 public:
  LayoutFinder(const Signature& signature, std::span<const Tensor> outputs, const HeadContext& context)
      : signature_(signature),
        outputs_(outputs),
        label_count_(std::ssize(context.settings.labels)),
        warn_(context.settings.warn),
        size_(*signature.input_size()),
        prototypes_(find_prototypes(signature)),
        layout_{.head = context.head} {}

  std::optional<DetectorLayout> find() {
    for (const OutputType& output : signature_.outputs) {
      if (output.type.dtype != DType::Float32) give_up();
    }
    const Shape& first = shape(0);
    if (first.size() == 4 && first[0] == 1 && first[1] == 1 && first[3] == 6) {
      read_detection_output();
    } else if (!read_scores_beside_boxes()) {
      std::size_t table = 0;
      while (table < signature_.outputs.size() && !is_table(table)) ++table;
      if (table == signature_.outputs.size()) {
        read_grids();
      } else if (!read_table(table)) {
        return std::nullopt;
      }
    }
    finish();
    return std::move(layout_);
  }

 private:
  [[noreturn]] void give_up() const {
    fail_to_find_boxes(signature_, "these are not the outputs of any known kind of detector");
  }

  const Shape& shape(std::size_t output) const { return signature_.outputs[output].type.shape; }
  Index cells_at(Index stride) const { return divide_up(size_[0], stride) * divide_up(size_[1], stride); }
  Index extra_width() const {
    return head_.keypoints * head_.keypoint_width + (head_.angle ? 1 : 0) + (prototypes_ ? shape(*prototypes_)[1] : 0);
  }

  bool is_table(std::size_t output) const {
    return shape(output).size() == 2 || (shape(output).size() == 3 && shape(output)[0] == 1);
  }

  Sheet as_table(std::size_t output, bool transposed) const {
    const Index first = shape(output).end()[-2], second = shape(output).back();
    if (transposed) return {{.tensor = output, .cell_step = 1, .column_step = second, .width = first}, second};
    return {{.tensor = output, .cell_step = second, .column_step = 1, .width = second}, first};
  }

  /// The stride at which a grid of this height and width covers the input, or 0.
  Index stride_of(Index height, Index width) const {
    for (Index stride = 2; stride <= kCoarsestStride; stride *= 2) {
      if (divide_up(size_[0], stride) == height && divide_up(size_[1], stride) == width) return stride;
    }
    return 0;
  }

  /// Takes 1 x anchors x H x W x K, 1 x K x H x W or 1 x H x W x K.
  std::optional<Sheet> as_grid(std::size_t output) const {
    const Shape& s = shape(output);
    if (s.size() < 4 || s.size() > 5 || s[0] != 1) return std::nullopt;
    const Field interleaved{.tensor = output, .cell_step = s.back(), .column_step = 1, .width = s.back()};
    if (const Index stride = stride_of(s[2], s[3]); stride > 0) {
      if (s.size() == 5) return Sheet{interleaved, s[1] * s[2] * s[3], stride, s[1]};
      return Sheet{{.tensor = output, .cell_step = 1, .column_step = s[2] * s[3], .width = s[1]}, s[2] * s[3], stride};
    }
    if (s.size() == 5 || stride_of(s[1], s[2]) == 0) return std::nullopt;
    return Sheet{interleaved, s[1] * s[2], stride_of(s[1], s[2])};
  }

  /// The grids that have this many candidates: `least` or more of them, each half as fine as the one before.
  std::optional<Grids> grids_of(Index rows, std::size_t least) const {
    std::vector<Index> all = head_.strides;
    for (Index stride = 4; head_.strides.empty() && stride <= kCoarsestStride; stride *= 2) all.push_back(stride);
    for (Index anchors = 1; anchors <= (head_.strides.empty() ? 3 : 16); ++anchors) {
      for (auto first = all.begin(); first != all.end(); ++first) {
        Index cells = 0;
        for (auto last = first; last != all.end(); ++last) {
          cells += cells_at(*last);
          if (cells * anchors == rows && last + 1 - first >= static_cast<Index>(std::min(least, all.size())))
            return Grids{{first, last + 1}, anchors};
        }
      }
    }
    return std::nullopt;
  }
  Index anchors_in(Index rows) const { return grids_of(rows, 2).value_or(Grids{.anchors = 0}).anchors; }

  /// The levels of an SSD, whose priors share a cell's place. Its strides are 8, 16 and so on, unless they are given.
  /// None unless they have as many candidates as the sheet.
  std::vector<Level> prior_levels(const Sheet& sheet, const std::vector<std::vector<double>>& priors) const {
    constexpr std::size_t kMostLevels = 8;
    if (priors.size() > kMostLevels || (!head_.strides.empty() && head_.strides.size() != priors.size())) return {};
    std::vector<Level> levels;
    Field row = sheet.row;
    row.anchor_step = sheet.row.cell_step;
    Index candidates = 0;
    for (std::size_t i = 0; i < priors.size(); ++i) {
      const Index stride = head_.strides.empty() ? Index{8} << i : head_.strides[i], anchors = std::ssize(priors[i]);
      row.offset = candidates * row.anchor_step;
      row.cell_step = anchors * row.anchor_step;
      levels.push_back({stride, divide_up(size_[1], stride), cells_at(stride), anchors, row});
      candidates += cells_at(stride) * anchors;
    }
    return candidates == sheet.rows ? levels : std::vector<Level>{};
  }

  /// Each level's `box` is the whole row. Anchors with sizes take the grid in turn, and others share a cell's place.
  std::vector<Level> levels_of(const Sheet& sheet) const {
    if (!head_.priors.empty() || head_.boxes == Boxes::Priors) {
      std::vector<Level> levels = prior_levels(sheet, head_.priors);
      if (levels.empty())
        fail_to_find_boxes(signature_, format("give priors and strides for {} candidates", sheet.rows));
      return levels;
    }
    if (!head_.needs_grids()) return {{.cells = sheet.rows, .box = sheet.row}};
    const auto grids = sheet.stride > 0 ? Grids{{sheet.stride}, sheet.anchors} : grids_of(sheet.rows, 1);
    if (!grids) fail_to_find_boxes(signature_, format("no strides give {} candidates", sheet.rows));
    const bool in_turn = sheet.stride > 0 || head_.boxes >= Boxes::Anchors;
    std::vector<Level> levels;
    Field row = sheet.row;
    for (const Index stride : grids->strides) {
      const Index cells = cells_at(stride), step = sheet.row.cell_step;
      row.cell_step = in_turn ? step : step * grids->anchors;
      row.anchor_step = in_turn ? step * cells : step;
      levels.push_back({stride, divide_up(size_[1], stride), cells, grids->anchors, row});
      row.offset += cells * grids->anchors * step;
    }
    return levels;
  }

  /// Class, score, then corners as fractions of the input.
  void read_detection_output() {
    const Field row{.cell_step = 6, .column_step = 1};
    layout_.levels = {
        {.cells = shape(0)[2], .box = row.columns(2, 4), .classes = row.columns(1, 1), .label = row.columns(0, 1)}};
    head_ = {.boxes = Boxes::Corners, .units = HeadSettings::Units::Fractions, .suppress = false};
  }

  /// Takes the sheet that `names` has, or else the only one that `suits`.
  template <typename Suits>
  std::optional<Sheet> take(std::vector<Sheet>& sheets, const std::vector<std::string>& names, Suits suits) const {
    const auto is_it = [&](const Sheet& sheet) {
      return names.empty() ? suits(sheet.row.width)
                           : std::ranges::count(names, signature_.outputs[sheet.row.tensor].name) > 0;
    };
    if (std::ranges::count_if(sheets, is_it) != 1) return std::nullopt;
    const Sheet found = *std::ranges::find_if(sheets, is_it);
    std::erase_if(sheets, is_it);
    return found;
  }

  /// The outputs by their number of candidates, most first. Empty unless each number has two or three.
  std::map<Index, std::vector<Sheet>, std::greater<>> group_by_rows() const {
    std::map<Index, std::vector<Sheet>, std::greater<>> groups;
    for (std::size_t output = 0; output < signature_.outputs.size(); ++output) {
      std::optional<Sheet> sheet = is_table(output) ? as_table(output, false) : as_grid(output);
      if (!sheet) return {};
      if (is_table(output) && anchors_in(sheet->row.width) > 0 && !grids_of(sheet->rows, 1) &&
          sheet->row.width > sheet->rows && sheet->row.width >= cells_at(16)) {
        sheet = as_table(output, true);
      }
      groups[sheet->rows].push_back(*sheet);
    }
    const auto is_odd = [](const auto& group) { return group.second.size() < 2 || group.second.size() > 3; };
    if (std::ranges::any_of(groups, is_odd)) groups.clear();
    return groups;
  }

  /// Boxes, scores and perhaps keypoints are outputs of their own, for all candidates or for each level.
  bool read_scores_beside_boxes() {
    auto groups = group_by_rows();
    if (groups.empty()) return false;
    if (!head_.priors.empty() && groups.size() > 1) give_up();
    const std::vector<Sheet>& finest = groups.begin()->second;
    if (finest[0].row.width > 4 && finest[0].row.width == finest[1].row.width && head_.box_outputs.empty() &&
        groups.size() == 1) {
      return false;  // Two whole heads, of which the first is the main one.
    }
    if (head_.boxes == Boxes::Unknown && groups.size() > 1) head_.boxes = Boxes::Distances;
    if (head_.boxes == Boxes::Unknown && head_.priors.empty()) {
      const auto usual = parse_head(presets().at("ultraface").head, Fault::Internal).priors;
      layout_.priors_are_assumed = !prior_levels(finest[0], usual).empty();
      if (layout_.priors_are_assumed) head_.priors = usual;
    }
    const auto holds_boxes = [&](Index width) {
      if (head_.bins > 0 || head_.boxes != Boxes::Distances) return width == 4 * std::max<Index>(head_.bins, 1);
      return width != label_count_ && (width == 4 || width == 4 * 8 || width == 4 * 16 || width == 4 * 17);
    };
    for (auto& group : groups) {
      std::vector<Sheet>& sheets = group.second;
      const auto boxes = take(sheets, head_.box_outputs, holds_boxes);
      const bool has_points = sheets.size() > 1;
      const auto scores = take(sheets, head_.score_outputs,
                               [&](Index width) { return !has_points || width == std::max<Index>(label_count_, 1); });
      if (!boxes || !scores)
        fail_to_find_boxes(signature_, "give box_outputs and score_outputs, if this is a detector");
      if (boxes->row.width % 4 != 0 || (boxes->row.width > 4 && head_.boxes != Boxes::Distances)) give_up();
      head_.bins = boxes->row.width / 4;
      if (has_points && head_.keypoints == 0) head_.keypoints = sheets[0].row.width / 2;
      if ((has_points ? sheets[0].row.width : 0) != extra_width()) give_up();

      const std::vector<Level> of_scores = levels_of(*scores), of_points = levels_of(has_points ? sheets[0] : *boxes);
      std::vector<Level> levels = levels_of(*boxes);
      if (of_scores.size() != levels.size() || of_points.size() != levels.size()) give_up();
      for (std::size_t i = 0; i < levels.size(); ++i) {
        levels[i].classes = of_scores[i].box;
        if (has_points) levels[i].extras = of_points[i].box;
        layout_.levels.push_back(levels[i]);
      }
    }
    // Detectors that score the cells of grids have no class for the background. Others may.
    may_have_background_ =
        groups.size() == 1 && (anchors_in(groups.begin()->first) == 0 || layout_.levels[0].classes.width < 8);
    return true;
  }

  /// A head that has picked its own detections lists a box, a score and a class for each.
  bool read_list(const Sheet& sheet) {
    const Level level{.cells = sheet.rows,
                      .box = sheet.row.columns(0, 4),
                      .classes = sheet.row.columns(4, 1),
                      .label = sheet.row.columns(5, 1),
                      .extras = sheet.row.columns(6, extra_width())};
    bool has_labels = true;
    for_each_candidate(std::span(&level, 1), outputs_, [&](const Candidate& candidate) {
      has_labels &= candidate.at(level.label) == std::floor(candidate.at(level.label));
    });
    if (!has_labels) return false;
    layout_.levels = {level};
    head_.suppress = head_.suppress.value_or(false);
    if (head_.angle && head_.boxes == Boxes::Unknown) head_.boxes = Boxes::Centres;
    return true;
  }

  /// One output has all numbers of every candidate. Gives false if its values must be seen.
  bool read_table(std::size_t output) {
    const Sheet plain = as_table(output, false);
    if (head_.boxes == Boxes::Unknown && !head_.anchors.empty()) head_.boxes = Boxes::Anchors;
    if (plain.row.width == 6 + extra_width() && anchors_in(plain.rows) == 0 && !head_.needs_grids()) {
      if (outputs_.empty()) return false;
      if (read_list(plain)) return true;
    }
    // The number of candidates tells which way round it is, and failing that, the labels or the longer side.
    const auto suits_labels = [&](Index width, Index before_classes) {
      return label_count_ > 0 && width == before_classes + label_count_ + extra_width();
    };
    const bool by_rows = anchors_in(plain.rows) > 0 || suits_labels(plain.row.width, 5) ||
                         suits_labels(plain.row.width, 4) ||
                         (head_.suppress == false && anchors_in(plain.row.width) == 0);
    const bool by_columns = anchors_in(plain.row.width) == 1 || suits_labels(plain.rows, 4);
    const bool transposed = by_rows == by_columns ? plain.rows < plain.row.width : by_columns;
    const Sheet sheet = as_table(output, transposed);
    if (sheet.row.width < 5) give_up();
    const Index anchors = anchors_in(sheet.rows);
    if (!head_.objectness && label_count_ > 0 && !head_.needs_grids())
      head_.objectness = suits_labels(sheet.row.width, 5);

    if (head_.boxes == Boxes::Unknown && !transposed && anchors != 3) {
      if (outputs_.empty()) return false;
      const Level all{.cells = sheet.rows, .box = sheet.row};
      const BoxSurvey survey(std::span(&all, 1), outputs_);
      const bool is_cell_sized = survey.most < 16 && survey.most > 1.5F;
      if (anchors == 1 && (survey.has_negative_size || is_cell_sized)) {
        head_.boxes = Boxes::Cells;
        warn("these boxes are coded as YOLOX's, so the preset 'yolox' is likely to be the right one");
      }
      if (anchors == 0 && survey.are_fractions()) head_.suppress = head_.suppress.value_or(false);
    }
    if (head_.boxes == Boxes::Unknown) head_.boxes = Boxes::Centres;
    if (!head_.objectness && !head_.needs_grids()) {
      head_.objectness = !transposed && anchors != 1 && head_.suppress != false;
      if (!transposed && anchors == 1)
        warn("with no labels to count, the fifth number of a candidate is read as a class, and not as its objectness");
    }
    layout_.levels = levels_of(sheet);
    divide_rows();
    return true;
  }

  /// Each output is a level, with all numbers of its candidates.
  void read_grids() {
    std::vector<Sheet> sheets;
    for (std::size_t output = 0; output < signature_.outputs.size(); ++output) {
      if (!as_grid(output)) give_up();
      sheets.push_back(*as_grid(output));
    }
    std::ranges::sort(sheets, {}, &Sheet::stride);
    const bool has_anchor_axis = shape(0).size() == 5;
    if (head_.anchors.empty() && has_anchor_axis && sheets.size() == 3 && sheets[0].anchors == 3 &&
        sheets[0].stride == 8 && (head_.boxes == Boxes::Unknown || head_.boxes == Boxes::Anchors)) {
      head_.anchors = {10, 13, 16, 30, 33, 23, 30, 61, 62, 45, 59, 119, 116, 90, 156, 198, 373, 326};
      warn("the model doesn't hold its anchors, so box sizes assume YOLOv5's defaults");
    }
    const bool is_unsaid = head_.boxes == Boxes::Unknown;
    if (is_unsaid) head_.boxes = Boxes::Anchors;
    if (!head_.needs_grids()) give_up();
    if (!head_.priors.empty()) give_up();
    for (const Sheet& sheet : sheets) layout_.levels.push_back(levels_of(sheet).front());
    divide_rows();
    if (is_unsaid && !has_anchor_axis && head_.shared_classes != true)
      fail_to_find_boxes(signature_, "give boxes=anchors for YOLOv5's coding, or boxes=darknet for YOLOv3's");
  }

  /// How many anchors a cell has, by the sizes that were given.
  Index given_anchors() const {
    const Index levels = std::ssize(layout_.levels), given = std::ssize(head_.anchors) / 2;
    const Index found = layout_.levels[0].anchors;
    if (given == 0) fail_to_find_boxes(signature_, "give the anchors, if this is a detector");
    const auto is_alike = [&](const Level& level) { return level.anchors == found; };
    if (given % levels != 0 || (found > 1 && given != found * levels) || !std::ranges::all_of(layout_.levels, is_alike))
      fail_to_find_boxes(signature_, format("{} anchors don't suit {} grids", given, levels));
    return given / levels;
  }

  /// Parts each level's whole row into its fields.
  void divide_rows() {
    const Index anchors = head_.boxes >= Boxes::Anchors ? given_anchors() : 0;
    const Index box_width = head_.boxes == Boxes::Distances ? 4 * std::max<Index>(head_.bins, 1) : 4;
    head_.objectness = head_.objectness.value_or(head_.boxes != Boxes::Distances);
    const Index before_classes = box_width + (*head_.objectness ? 1 : 0);
    for (Level& level : layout_.levels) {
      Field row = level.box;
      if (anchors > level.anchors) {  // They lie side by side in a cell's row.
        level.anchors = anchors;
        if (!head_.shared_classes) head_.shared_classes = label_count_ > 0 && row.width == 5 * anchors + label_count_;
        if (*head_.shared_classes) {
          divide_shared_row(level, row);
          continue;
        }
        if (row.width % anchors != 0) {
          fail_to_find_boxes(
              signature_,
              format("{} anchors a grid don't suit {} numbers a cell, unless shared_classes=true", anchors, row.width));
        }
        row.width /= anchors;
        row.anchor_step = row.width * row.column_step;
      }
      const Index classes = row.width - before_classes - extra_width(), box = head_.scores_first ? classes : 0;
      level.box = row.columns(box, box_width);
      level.objectness = row.columns(box + box_width, before_classes - box_width);
      level.classes = row.columns(head_.scores_first ? 0 : before_classes, classes);
      level.extras = row.columns(before_classes + classes, extra_width());
    }
  }

  /// All boxes of a cell, all objectnesses, and then one set of class scores.
  void divide_shared_row(Level& level, Field row) const {
    if (extra_width() > 0) give_up();
    row.anchor_step = 0;
    level.box = row.columns(0, 4);
    level.box.anchor_step = 4 * row.column_step;
    level.objectness = row.columns(4 * level.anchors, 1);
    level.objectness.anchor_step = row.column_step;
    level.classes = row.columns(5 * level.anchors, row.width - 5 * level.anchors);
  }

  void finish() {
    const Level& finest = layout_.levels.front();
    const auto is_odd = [&](const Level& level) { return level.classes.width != finest.classes.width; };
    if (finest.classes.width < 1 || std::ranges::any_of(layout_.levels, is_odd)) give_up();
    if (head_.boxes >= Boxes::Anchors && given_anchors() != finest.anchors) give_up();
    layout_.class_count = finest.label.width > 0 ? 0 : finest.classes.width;
    layout_.may_be_queries = finest.stride == 0 && finest.cells <= kMostQueries && anchors_in(finest.cells) == 0;
    if (head_.background == HeadSettings::Background::Unknown && !may_have_background_)
      head_.background = HeadSettings::Background::None;
    if (head_.boxes == Boxes::Distances && !head_.cell_centre) {
      head_.cell_centre = head_.bins > 1 ? 0.5 : 0;
      warn(format("the model doesn't say where in a cell its distances start, so cell_centre={} is assumed, as for {}",
                  *head_.cell_centre, head_.bins > 1 ? "NanoDet" : "SCRFD"));
    }
    head_.strides.clear();
    for (const Level& level : layout_.levels) {
      if (level.stride > 0) head_.strides.push_back(level.stride);
    }
  }

  void warn(const std::string& message) const {
    if (warn_) warn_(message);
  }

  const Signature& signature_;
  std::span<const Tensor> outputs_;
  Index label_count_;
  Listener warn_;
  Pair size_;
  std::optional<std::size_t> prototypes_;
  DetectorLayout layout_;
  HeadSettings& head_ = layout_.head;
  bool may_have_background_ = false;
};

}  // namespace

BoxSurvey::BoxSurvey(std::span<const Level> levels, std::span<const Tensor> tensors) {
  for_each_candidate(levels, tensors, [&](const Candidate& candidate) {
    const Field& field = candidate.level->box;
    const float a = candidate.at(field, 0), b = candidate.at(field, 1);
    const float c = candidate.at(field, 2), d = candidate.at(field, 3);
    least = std::min({least, a, b, c, d});
    most = std::max({most, a, b, c, d});
    has_negative_size |= c < 0 || d < 0;
  });
}

std::optional<DetectorLayout> find_layout(const Signature& signature, std::span<const Tensor> outputs,
                                          const HeadContext& context) {
  if (!signature.input_size()) fail(Fault::Usage, "the task 'detect' needs a model that takes a picture");
  return LayoutFinder(signature, outputs, context).find();
}

void fail_to_find_boxes(const Signature& signature, std::string_view cause) {
  fail(Fault::Usage, {"head", " (a preset or {} says how to read them)"}, "the outputs are {}: {}",
       describe_outputs(signature), cause);
}

}  // namespace runner
