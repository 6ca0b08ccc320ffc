#pragma once

#include <variant>

#include "ops/lowering/launch.h"

// The ways in which workgroups can cover a GEMM. Each family of kernels has its own, and its own cost model.
namespace runner {

struct ProductSize {
  Index groups = 1, rows = 1, columns = 1, depth = 1;
  Index element_bytes = 2;
  bool gathers = false;  ///< An operand is loaded one element at a time.
  Index taps = 1;
  Index result_bytes = 2;      ///< Written and read for each result, the epilogue's operands included.
  bool w_fragments = false;    ///< Weights lie as the quad kernels multiply them.
  Index next_columns = 0;      ///< Of a 1x1 convolution that runs in the same kernel.
  bool fixed_weights = false;  ///< Other sizes of input change only the rows.
  bool normalises = false;     ///< It gathers the moments of its rows.
  Index company = 1;           ///< The device runs this many times its work at once, so larger tiles fill it.
};

/// The families of product kernels. All but FewRows work in tiles, and the first three are plain.
enum class ProductKernel : std::uint8_t { Words, Halves, Dot, FewRows, Matrix, Quads };

/// A cost model's estimate for a multiprocessor's workgroups, in cycles.
struct GroupCost {
  Index resident = 1;   ///< How many of them run at once.
  double working = 0;   ///< How long each keeps the multiprocessor busy.
  double waiting = 0;   ///< How long one would take with the multiprocessor to itself.
  double traffic = 0;   ///< The multiprocessor's part of the memory traffic of one row.
  double overlap = 2;   ///< Those three combine as a norm of this order.
  double crowding = 1;  ///< A factor for too many registers.
  double fetching = 0;  ///< Of the kernel's instructions, once.
};

/// What every tiling has.
struct TileShape {
  Index m = 0, n = 0, k = 0;  ///< A workgroup's rows and columns, and the depth of one step.
  Index split_k = 1;          ///< The shares of the depth that are summed apart.
  Index threads = 0;
  Index shared_vectors = 0;  ///< Of 16 bytes.
  Index fewest_rows = 1;     ///< With fewer, most of the tile would be empty.
};

// Each of the following has the same members:
//   `name`, as profiles and tuning show it;
//   `cost`, if the busiest multiprocessor gets `each` workgroups;
//   `set`, which gives the family's own parameters to a launch;
//   `share_run`, the depth that split-K deals to each share in turn;
//   `can_replay`, whether a generic build can sum another tiling's shares with it: see shaders/gemm/geometry.glsl.

/// For shaders/gemm/plain.glsl.
struct PlainTiling : TileShape {
  /// How the kernel multiplies two vectors of 16 bytes.
  struct Arithmetic {
    Index vector = 4;     ///< Elements in each.
    Index products = 4;   ///< Instructions for the two,
    Index widenings = 0;  ///< and to prepare each.
  } arithmetic;
  Index thread_rows = 1, thread_columns = 4;
  bool staged = false;        ///< Operands go through shared memory.
  Index unrolled_rounds = 1;  ///< In a round, a thread multiplies one vector of each of its rows and columns.
  Index pass_rows = 1;        ///< Of a thread's, that it finishes at once.

  Index threads_m() const { return m / thread_rows; }
  Index threads_n() const { return n / thread_columns; }

  std::string name() const;
  GroupCost cost(const ProductSize& size, const Capabilities& device, Index each) const;
  void set(Launch& launch) const;
  Index share_run() const { return arithmetic.vector; }
  bool can_replay(const ProductSize& size, const Capabilities& device) const;
};

/// For shaders/gemm/matrix.glsl.
struct MatrixTiling : TileShape {
  FragmentSize fragment;
  Index subgroups_m = 1, subgroups_n = 1;
  Index slabs = 1;           ///< Steps that shared memory holds.
  Index pass_fragments = 1;  ///< Fragment rows that a subgroup hands to the epilogue at once.

  std::string name() const;
  GroupCost cost(const ProductSize& size, const Capabilities& device, Index each) const;
  void set(Launch& launch) const;
  Index share_run() const { return k / split_k; }
  bool can_replay(const ProductSize& size, const Capabilities& device) const;
};

/// For shaders/gemm/quads_loop.glsl.
struct QuadTiling : TileShape {
  Index subgroups_m = 1, subgroups_n = 1;
  bool x_staged = false, w_staged = false;  ///< The operand goes through shared memory. w does only if x does.
  Index steps_ahead = 1;                    ///< Whose loads are in flight. 1 if x is staged.
  Index w_halves_ahead = 1;                 ///< The half slices of w in flight, if only x is staged.
  Index pass_items = 1;                     ///< With split-K: a lane's items that fit in shared memory at once.

  Index pitch = 1;      ///< The vectors in each of the 16 lines that are staged.
  Index slice = 32;     ///< The elements in 64 bytes of the depth.
  Index row_lanes = 4;  ///< The lanes that load a row of x together.

  bool stages_only_x() const { return x_staged && !w_staged; }

  std::string name() const;
  GroupCost cost(const ProductSize& size, const Capabilities& device, Index each) const;
  void set(Launch& launch) const;
  Index share_run() const { return slice; }
  bool can_replay(const ProductSize& size, const Capabilities& device) const;
};

using Tiling = std::variant<PlainTiling, MatrixTiling, QuadTiling>;

// The tilings that a device can run. Never empty.
std::vector<Tiling> plain_tilings(ProductKernel kernel, const ProductSize& size, const Capabilities& device);
std::vector<Tiling> matrix_tilings(const ProductSize& size, const Capabilities& device, const FragmentSize& fragment);
std::vector<Tiling> quad_tilings(const ProductSize& size, const Capabilities& device);
/// These are none if a workgroup can't span all the columns.
std::vector<Tiling> pair_tilings(const ProductSize& size, const Capabilities& device);

/// A pair's tiling for its generic build.
Tiling replaying_pair_tiling(const ProductSize& size, const Capabilities& device);

}  // namespace runner
