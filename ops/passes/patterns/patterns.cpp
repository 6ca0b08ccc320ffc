#include "ops/passes/patterns/patterns.h"

namespace runner {

void recognise_patterns(Graph& graph) {
  for (const auto pass :
       {fold_pads, recognise_activations, recognise_normalisation, drop_cancelled_biases, normalise_in_place,
        recognise_attention, gather_shuffled_rows, hoist_row_permutes, merge_permutes, compute_only_kept_rows,
        merge_split_groups, merge_projections, reuse_wholes, repeat_in_place, finish_parts}) {
    pass(graph);
  }
}

}  // namespace runner
