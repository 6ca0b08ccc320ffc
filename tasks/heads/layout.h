#pragma once

#include "tasks/heads/heads.h"

// Where a detector's numbers lie. Every detector gives candidates: one for each anchor of each cell of some levels.
namespace runner {

/// Some numbers of each candidate, as a strided view of a tensor. It is absent if its width is 0.
struct Field {
  std::size_t tensor = 0;
  Index offset = 0, cell_step = 0, anchor_step = 0, column_step = 0;
  Index width = 0;

  Field columns(Index first, Index count) const {
    return {tensor, offset + first * column_step, cell_step, anchor_step, column_step, count};
  }
};

/// A grid of cells, or with a stride of 0, a plain list.
struct Level {
  Index stride = 0, columns = 1, cells = 0, anchors = 1;
  Field box, objectness, classes;
  Field label;   ///< If it is there, `classes` is only this class's score.
  Field extras;  ///< Keypoints, an angle, or mask coefficients.
  /// If set, only these candidates are there. By `anchor * cells + cell`, it has how far along their fields each lies.
  std::optional<std::map<Index, Index>> shortlist;
};

struct DetectorLayout {
  std::vector<Level> levels;  ///< The finest first.
  HeadSettings head;          ///< With what the shapes add.
  Index class_count = 0;      ///< The background included. It is 0 for a list of finished detections.
  bool priors_are_assumed = false;
  bool may_be_queries = false;  ///< The candidates are few and fill no grids, as a transformer's.
};

/// One candidate of a level.
struct Candidate {
  std::span<const Tensor> tensors;
  const Level* level = nullptr;
  Index cell = 0, anchor = 0;
  Index shift = level->shortlist ? level->shortlist->at(anchor * level->cells + cell) : 0;

  float at(const Field& field, Index column = 0) const {
    const Index first = shift + field.offset + cell * field.cell_step + anchor * field.anchor_step;
    return tensors[field.tensor].floats()[first + column * field.column_step];
  }
};

template <typename Visit>
void for_each_candidate(std::span<const Level> levels, std::span<const Tensor> tensors, Visit visit) {
  for (const Level& level : levels) {
    if (level.shortlist) {
      for (const auto& [number, shift] : *level.shortlist)
        visit(Candidate{tensors, &level, number % level.cells, number / level.cells, shift});
      continue;
    }
    for (Index anchor = 0; anchor < level.anchors; ++anchor) {
      for (Index cell = 0; cell < level.cells; ++cell) visit(Candidate{tensors, &level, cell, anchor});
    }
  }
}

/// What the four numbers of all boxes look like.
struct BoxSurvey {
  BoxSurvey(std::span<const Level> levels, std::span<const Tensor> tensors);

  /// Boxes may reach well past the input's edge, but none that matters is so small in pixels.
  bool are_fractions() const { return most < 4; }

  float least = 0, most = 0;
  bool has_negative_size = false;  ///< If the last two numbers are sizes.
};

/// Works from the shapes alone if `outputs` is empty, and gives nothing if they leave a doubt that values would settle.
/// Fails with `Fault::Usage` if the outputs are no detector's, or more must be said.
std::optional<DetectorLayout> find_layout(const Signature& signature, std::span<const Tensor> outputs,
                                          const HeadContext& context);

/// Fails with `Fault::Usage`, listing the outputs, and points to the head's settings.
[[noreturn]] void fail_to_find_boxes(const Signature& signature, std::string_view cause);

}  // namespace runner
