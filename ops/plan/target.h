#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "core/graph/tensor.h"
#include "ops/profiles/costs.h"
#include "ops/profiles/family.h"

namespace runner {

/// The size of a cooperative-matrix product, M x K by K x N. All zeros when the device has none.
struct FragmentSize {
  int m = 0, n = 0, k = 0;
  explicit operator bool() const { return m != 0; }
};

/// When a layer takes an algorithm that suits only some sizes.
enum class Use : std::uint8_t { WhereFaster, Always, Never };

/// What stands behind the fragments of shaders/common/quads.glsl.
enum class Quads : std::uint8_t {
  None,
  Native,    ///< Matrices whose elements lie in that very order, which a test on the device has shown.
  Portable,  ///< Any 16x16x16 matrices, filled and read through shared memory.
  Emulated,  ///< Plain arithmetic, which lets any device test the kernels.
};

/// What kernel choice may know about a device. The defaults describe the least that we run on.
struct Capabilities {
  bool software = false;
  bool narrow_storage = false;  ///< 8- and 16-bit values in buffers and in arithmetic.
  bool integer_dot = false;     ///< Packed 4 x 8-bit dot products.
  FragmentSize half_matrix;     ///< fp16 into fp32.
  FragmentSize int8_matrix;     ///< int8 into int32.
  FragmentSize bfloat_matrix;   ///< bf16 into fp32.
  Quads half_quads = Quads::None, int8_quads = Quads::None, bfloat_quads = Quads::None;
  bool bfloat = false;  ///< VK_KHR_shader_bfloat16.
  /// Every pipeline is pinned to full subgroups of this size, with arithmetic and shuffle operations.
  /// 0 if that can't be promised.
  int subgroup_size = 0;
  int compute_units = 16;           ///< Multiprocessors; a guess where the driver doesn't say.
  int max_threads = 128;            ///< In a workgroup.
  int max_buffers = 8;              ///< Bound to one kernel.
  Use winograd = Use::WhereFaster;  ///< For 3x3 convolutions without matrices.
  Use patches = Use::WhereFaster;   ///< For convolutions on quads: see shaders/windows/patches.comp.
  Index max_shared_bytes = 16384;
  Index max_binding_bytes = Index{1} << 27;
  Index max_groups = 65535;  ///< In one dispatch command.
  GpuFamily family;
  const CostProfile* costs = &kHopperCosts;
};

/// Another way to use the same device, with other kernels or another subgroup size. Tuning may pick it for a layer.
struct Alternative {
  std::string name;
  Capabilities device;
};

/// How float activations and weights are stored. Sums are always fp32.
enum class Precision : std::uint8_t { Fp32, Fp16, Bf16 };

class TilingMemo;

/// Everything that decides what a graph compiles to.
struct Target {
  Capabilities device;
  Precision precision = Precision::Fp32;
  bool fuse = true;
  bool low_memory = false;        ///< Keep all quantised weights packed.
  bool int8_activations = false;  ///< Quantise the inputs of products whose weights are quantised.
  bool half_inputs = false;       ///< The host may round large inputs to fp16, which halves their upload.
  bool gauges = false;            ///< An fp16 program gets outputs that show whether its values underflowed.
  bool fold_all_strides = false;  ///< Even in first layers that are too small to gain by it, as tests need.
  /// Measured choices that override the cost model: `Dispatch::problem` to one of `Dispatch::variants`, and
  /// `Dispatch::layer_problem` to the name of an alternative.
  std::map<std::string, std::string> tuned;
  std::vector<Alternative> alternatives;
  std::string alternative;  ///< The name of the one that `device` is, while a layer is lowered for it.

  // Neither of these changes a result.
  bool sizes_vary = false;                  ///< Each dispatch gets a `GenericForm`, and products list no variants.
  std::shared_ptr<TilingMemo> tiling_memo;  ///< What ranking found at other sizes, on the same device. May be null.
};

}  // namespace runner
