#include "ops/lowering/windows/patches.h"

#include <algorithm>

#include "core/base/arithmetic.h"
#include "ops/lowering/quads.h"
#include "ops/lowering/weights.h"
#include "ops/lowering/windows/patch_tiling.h"
#include "ops/lowering/windows/window.h"

namespace runner {
namespace {

using quads::kFragment;

PatchProblem patch_problem(const Product& product) {
  const Shape& y = product.result.output().shape;
  return {product.convolution.window, y[2], y[3], y[4], product.channels(), product.columns()};
}

/// Each fragment takes 16 bytes for each lane of a subgroup, as `fill` in shaders/common/quads.glsl wants them.
void write_fragments(const Constant& constant, const View& w, const PatchProblem& problem, Storage storage,
                     std::byte* memory) {
  std::vector<float> values(element_count(constant.type().shape));
  constant.read(0, values);
  const auto [down, across] = problem.window.size;
  const Index run = problem.run();
  std::array<float, kFragment * kFragment> fragment{};
  for (Index index = 0; index < problem.blocks() * problem.chunks() * across * down; ++index) {
    const Index chunk = index / (down * across) % problem.chunks(), block = index / (down * across * problem.chunks());
    const Index tap = w.offset + index % down * w.strides[3] + index / down % across * w.strides[4];
    for (Index i = 0; i < std::ssize(fragment); ++i) {
      const Index quad = i / 32, quad_lane = i / 8 % 4, lower = i / 4 % 2;
      // Columns are dealt to lines in the order that makes each lane's sums neighbours.
      const Index column = ((block / run * 4 + quad / 2) * run + block % run) * 4 + lower * 2 + quad % 2;
      const Index channel = chunk * kFragment + i / 2 % 2 * 8 + quad_lane * 2 + i % 2;
      const bool exists = column < problem.columns && channel < problem.channels;
      fragment[i] = exists ? values[tap + column * w.strides[2] + channel * w.strides[5]] : 0;
    }
    encode(fragment, storage, memory + index * std::ssize(fragment) * 2);
  }
}

View pack_fragments(Lowering& lowering, const View& w, const PatchProblem& problem) {
  const ConstantPtr constant = lowering.constant_in(w.buffer);
  const Index count = problem.blocks() * problem.chunks() * w.shape[3] * w.shape[4] * kFragment * kFragment;
  const Storage storage = operand_storage(lowering.target());
  View packed = lay_out({count}, storage, row_major(1));
  Hasher content;
  content.add(constant->digest(), std::string_view("patches"), storage, w.offset, w.shape, w.strides);
  packed.buffer = lowering.weights(content.finish(), 2 * count, [=](std::span<std::byte> memory) {
    write_fragments(*constant, w, problem, storage, memory.data());
  });
  return packed;
}

Index set_patch_tiling(Launch& launch, const PatchTiling& tiling, const PatchProblem& problem) {
  launch.set_threads(tiling.threads()).set("PART_M", tiling.part_m).set("PART_N", tiling.part_n);
  launch.set("SUBGROUPS_M", tiling.subgroups_m).set("SUBGROUPS_N", tiling.subgroups_n);
  launch.set("SLAB_CHUNKS", tiling.slab_chunks);
  return tiling.groups(problem);
}

/// No tiling changes a result, so all sizes take the one that suits a middling picture.
GenericForm generic_patches(const PatchProblem& problem, const Capabilities& device) {
  const PatchProblem middling{problem.window, 1, 128, 128, problem.channels, problem.columns};
  Launch launch({}, 1);
  const Index groups = set_patch_tiling(launch, patch_tilings(middling, device).front(), problem);
  return launch.as_generic(groups);
}

bool can_use_patches(const Lowering& lowering, const Product& product) {
  const Target& target = lowering.target();
  const Window& window = product.convolution.window;
  const ConstantPtr weights = lowering.constant_in(product.w.buffer);
  return quads::take_floats(target) && !product.next && product.groups() == 1 && product.taps() > 1 &&
         !product.convolution.transposed && (window.stride[0] == 1 || window.dilation[0] == 1) &&
         product.x.storage == operand_storage(target) && product.channels() > 1 && product.x.has_vectors(5, 8) &&
         weights &&
         !(weights->quantised() != nullptr &&
           (target.low_memory || element_count(product.w.shape) >= kWorthKeepingPacked));
}

/// A stride leaves taps little to share. This kernel never splits the depth, so it needs many results to fill a device,
/// and a fragment is part of one row, so little of the last one may be empty.
bool is_faster_in_patches(const PatchProblem& problem, const Capabilities& device) {
  constexpr Index kLeastResultsForAUnit = 12'000;
  const Index results = problem.images * problem.height * problem.width * problem.blocks() * kFragment;
  return problem.window.stride == Pair{1, 1} && problem.window.size[0] > 1 && problem.channels > kFragment / 2 &&
         results >= kLeastResultsForAUnit * device.compute_units &&
         6 * problem.width >= 5 * round_up(problem.width, kFragment) && problem.window.dilation[0] <= problem.height;
}

}  // namespace

bool suits_patches(const Lowering& lowering, const Product& product) {
  const Capabilities& device = lowering.device();
  if (device.patches == Use::Never || !can_use_patches(lowering, product)) return false;
  const PatchProblem problem = patch_problem(product);
  return (device.patches == Use::Always || is_faster_in_patches(problem, device)) &&
         !patch_tilings(problem, device).empty();
}

void add_patches(Lowering& lowering, const Product& product) {
  const PatchProblem problem = patch_problem(product);
  const std::vector<PatchTiling> tilings = patch_tilings(problem, lowering.device());
  Choice choice{lowering.target(), problem.name()};
  for (std::size_t i = 0; i < std::min(tilings.size(), kWorthMeasuring); ++i)
    choice.variants.push_back(tilings[i].name());

  Launch launch(quads::kernel_name("patches", product.x.storage, lowering.device()), 1);
  quads::set_backing(launch, lowering.device());
  set_window(launch, problem.window, false, product.x, product.result.output());
  launch.set("COLUMNS", problem.columns).set("RUN", problem.run());
  launch.read("x", product.x).read("w", pack_fragments(lowering, product.w, problem)).result(product.result);
  launch.hold("CHANNELS").hold("w_").hold_alignments();
  Dispatch dispatch = launch.in_groups(set_patch_tiling(launch, tilings[choice.pick()], problem));
  if (lowering.target().sizes_vary) dispatch.generic = generic_patches(problem, lowering.device());
  dispatch.flops = 2.0 * static_cast<double>(product.rows() * product.columns()) *
                   static_cast<double>(product.taps() * product.channels());
  choice.record(dispatch);
  lowering.add(std::move(dispatch));
}

}  // namespace runner
