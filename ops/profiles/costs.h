#pragma once

namespace runner {

/// The constants of the cost models, which rank a kernel's tilings. A rate is in bytes a cycle of one multiprocessor,
/// and a delay in cycles. They are fitted to the order of measured tilings, so they rank well without each being a true
/// figure.
struct CostProfile {
  // For ops/lowering/gemm/quad_costs.cpp.
  double quad_product_rate, quad_direct_rate, quad_staging_rate, quad_shared_rate, quad_cache_rate, quad_row_cache_rate,
      quad_cached_bytes, quad_memory_rate, quad_result_rate, quad_meeting_rate, quad_weight_rate, quad_byte_result_rate,
      quad_gather_cycles, quad_moment_cycles, quad_group_cycles, quad_fill_cycles, quad_start_delay, quad_load_delay,
      quad_issue_delay, quad_product_delay, quad_barrier_delay, quad_item_delay, quad_pass_delay, quad_moment_delay,
      quad_staged_moment_delay, quad_fill_delay, quad_weight_delay, quad_taps_factor, quad_taps_reuse,
      quad_narrow_factor, quad_spill_factor, quad_direct_spill_factor, quad_overlap, quad_lockstep_factor,
      quad_staged_taps_factor, quad_load_code, quad_tap_code, quad_gather_code, quad_moment_code, quad_product_code,
      quad_item_code;
  // For ops/lowering/gemm/plain_costs.cpp.
  double plain_widening_cycles, plain_read_cycles, plain_load_cycles, plain_tap_cycles, plain_gather_cycles,
      plain_step_cycles, plain_line_cycles, plain_shared_cycles, plain_spread_cycles, plain_staging_cycles,
      plain_direct_cycles, plain_cache_rate, plain_direct_cache_rate, plain_result_cycles, plain_meeting_cycles,
      plain_thread_cycles, plain_scatter_cycles, plain_product_cycles, plain_start_delay, plain_load_delay,
      plain_barrier_delay, plain_read_delay, plain_issue_delay, plain_pass_delay, plain_item_delay, plain_share_delay,
      plain_code_delay, plain_staged_load_delay, plain_overlap, plain_lockstep_factor, plain_few_subgroups_factor,
      plain_spill_factor, plain_gathered_lines_factor, plain_taps_reuse;
  // For ops/lowering/gemm/tiling_matrix.cpp.
  double matrix_memory_latency, matrix_shared_bytes_per_cycle, matrix_cache_bytes_per_cycle, matrix_product_rate,
      matrix_gather_rate, matrix_result_rate, matrix_step_delay;
  // For ops/lowering/windows/patch_tiling.cpp.
  double patch_product_cycles, patch_weight_cycles, patch_load_cycles, patch_result_cycles, patch_start_delay,
      patch_step_delay, patch_slab_delay, patch_lone_factor, patch_spill_factor;
  // For ops/lowering/blocks/expansion_tiles.cpp.
  double expand_per_line, expand_per_slice, expand_per_item, expand_per_tap, expand_per_thread, expand_squeezing,
      expand_start_delay, expand_issue_delay, expand_load_cycles, expand_large_group_factor;
};

/// Hopper is the only GPU that has been measured, so all others use this too.
extern const CostProfile kHopperCosts;

}  // namespace runner
