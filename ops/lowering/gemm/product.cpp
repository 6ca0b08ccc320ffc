#include "ops/lowering/gemm/product.h"

#include "core/base/arithmetic.h"
#include "core/base/format.h"
#include "ops/lowering/gemm/codes.h"
#include "ops/lowering/gemm/few_rows.h"
#include "ops/lowering/quads.h"
#include "ops/lowering/weights.h"
#include "ops/lowering/windows/patches.h"
#include "ops/lowering/windows/window.h"
#include "ops/lowering/windows/winograd.h"

namespace runner {
namespace {

/// One of the kernels that compute products.
struct Kernel {
  using Kind = ProductKernel;
  Kind kind;
  std::string name;
  Storage storage;        ///< Of its operands.
  Index vector = 4;       ///< Elements in one load along the depth.
  FragmentSize fragment;  ///< For a matrix kernel.

  /// Some kernels widen whatever they load, and the others take their operands as they are.
  bool widens() const { return kind == Kind::Words || kind == Kind::FewRows; }
  bool loads_vectors(const View& view) const {
    return view.shape[5] > 1 && view.has_vectors(5, vector) && (widens() || view.storage == storage);
  }
};

Kernel choose_kernel(const Lowering& lowering, const Product& product) {
  using enum Kernel::Kind;
  const Capabilities& device = lowering.device();
  const Storage storage = operand_storage(lowering.target(), holds_integers(product.x.storage));
  const auto on_quads = [&](const std::string& family) {
    const int vector = storage == Storage::Int8 ? 16 : 8;
    return Kernel{Quads, quads::kernel_name(family, storage, device), storage, vector, {16, 16, 2 * vector}};
  };
  if (product.next) return on_quads("product_pair");
  if (has_few_rows(lowering, product)) return {FewRows, "product_few_rows", storage};
  if (quads::take(storage, device))
    return on_quads(storage == Storage::Int8 ? "product_int8_quads" : "product_half_quads");
  if (device.subgroup_size > 0) {
    if (storage == Storage::Fp16 && device.half_matrix)
      return {Matrix, "product_half_matrix", storage, 8, device.half_matrix};
    if (storage == Storage::Bf16 && device.bfloat_matrix)
      return {Matrix, "product_bfloat_matrix", storage, 8, device.bfloat_matrix};
    // A CPU only emulates matrices, so it takes that path only when asked for the fast precision, as tests do.
    if (storage == Storage::Int8 && device.int8_matrix &&
        (!device.software || lowering.target().precision != Precision::Fp32)) {
      return {Matrix, "product_int8_matrix", storage, std::min(16, device.int8_matrix.k), device.int8_matrix};
    }
  }
  if (storage == Storage::Int8 && device.integer_dot) return {Dot, "product_int8_dot", storage, 16};
  if (storage == Storage::Fp16 && !product.is_fp32) return {Halves, "product_half", storage, 8};
  return {Words, "product", storage};
}

/// A copy with aligned channels, of only the elements that differ.
View aligned_copy(Lowering& lowering, const View& view, const Kernel& kernel) {
  return copied(lowering, without_repeats(view, 5), kernel.storage, row_major(6), kernel.vector).broadcast(view.shape);
}

/// A copy costs a dispatch, and pays for it once gathering would be the slower part of a large product.
bool is_worth_aligning(const Product& product) {
  constexpr double kLargeProduct = 3e7;
  const auto results = static_cast<double>(product.groups() * product.rows() * product.columns());
  return product.channels() > 4 && results * static_cast<double>(product.taps() * product.channels()) > kLargeProduct;
}

bool is_linear_in_depth(const View& w, Index span) {
  return (w.shape[4] == 1 || w.strides[4] == span) && (w.shape[3] == 1 || w.strides[3] == w.shape[4] * span);
}

/// How a kernel loads a column's weights.
enum class WeightLoads : std::uint8_t { Gathered, Vectors, Fragments };

/// Brings w into the kernel's form, and binds it.
WeightLoads bind_weights(Lowering& lowering, Product& product, const Kernel& kernel, Index span, Launch& launch) {
  const bool streams = kernel.kind == Kernel::Kind::FewRows;
  product.codes = pack_codes(lowering, product.w, {kernel.storage, streams ? 8 : kernel.vector, span, streams});
  if (product.codes) {
    product.codes->bind(launch.set("W_PACKED", true));
    return product.codes->has_vectors() ? WeightLoads::Vectors : WeightLoads::Gathered;
  }
  const auto loads_columns = [&] {
    return kernel.loads_vectors(product.w) && is_linear_in_depth(product.w, span) &&
           (product.taps() == 1 || span % kernel.vector == 0);
  };
  const bool packed = lowering.constant_in(product.w.buffer) != nullptr;
  const bool as_fragments = packed && kernel.kind == Kernel::Kind::Quads && product.columns() % kFragmentLines == 0;
  if (packed) {
    product.w = pack_weights(lowering, product.w, kernel.storage, span, as_fragments,
                             product.norm ? product.norm->weights : LineEdit{});
  } else if (is_worth_aligning(product) && !loads_columns()) {
    product.w = aligned_copy(lowering, product.w, kernel);
  }
  launch.read("w", product.w).set("W_PACKED", packed).set("W_FRAGMENTS", as_fragments);
  if (as_fragments) return WeightLoads::Fragments;
  return packed || loads_columns() ? WeightLoads::Vectors : WeightLoads::Gathered;
}

Index bytes_per_result(const Result& result) {
  Index bytes = 0;
  for (const View& view : result.views) {
    if (view.strides[3] != 0 || view.strides[4] != 0) bytes += bytes_per_element(view.storage);
  }
  return bytes;
}

/// Brings x and w into the kernel's form, binds them, and returns what the tiling has to cover.
ProductSize bind_operands(Lowering& lowering, Product& product, const Kernel& kernel, Launch& launch) {
  if (is_worth_aligning(product) && kernel.kind != Kernel::Kind::FewRows && !kernel.loads_vectors(product.x)) {
    product.x = aligned_copy(lowering, product.x, kernel);
  }
  const bool x_vectors = kernel.loads_vectors(product.x) && (!product.gate || kernel.loads_vectors(*product.gate));
  const Index span = round_up(product.channels(), x_vectors ? kernel.vector : product.channels() > 2 ? 4 : 1);
  const WeightLoads w_loads = bind_weights(lowering, product, kernel, span, launch);
  const bool w_vectors = w_loads != WeightLoads::Gathered;

  launch.read("x", product.x).set("CHANNEL_SPAN", span).set("PAD_VALUE", product.convolution.pad_value);
  launch.set("X_VECTORS", x_vectors).set("W_VECTORS", w_vectors).set("GATED", product.gate.has_value());
  if (product.gate) launch.read("gate", *product.gate);
  if (product.origins) launch.read("origins", *product.origins, 1).set("HAS_ORIGINS", true);
  if (w_vectors) launch.set("w_vector", true).hold("w_vector");  // Along the whole depth, however few the channels.
  if (kernel.kind == Kernel::Kind::Words) launch.set("INTEGERS", holds_integers(kernel.storage));
  if (kernel.kind == Kernel::Kind::Matrix && kernel.storage == Storage::Int8) launch.set("VECTOR", kernel.vector);
  const Index element_bytes = kernel.widens() ? bytes_per_element(kernel.storage) : 16 / kernel.vector;
  return {product.groups(),
          product.rows(),
          product.columns(),
          product.taps() * span,
          element_bytes,
          !x_vectors || !w_vectors,
          product.taps(),
          bytes_per_result(product.next ? product.next->result : product.result),
          w_loads == WeightLoads::Fragments,
          product.next ? product.next->w.shape[2] : 0};
}

void set_norm(Launch& launch, const Product::Norm& norm, Index channels) {
  if (norm.factors) {
    launch.read("factors", *norm.factors).hold("factors_");
  } else {
    launch.set("SUBTRACT_MEAN", norm.normalize.subtract_mean);
  }
  launch.set("NORMALISES", true).set_float("EPSILON", norm.normalize.epsilon);
  launch.set_float("PER_CHANNEL", 1 / static_cast<float>(channels));
}

/// Under a wide dilation, many tiles have whole rows of taps outside the picture.
bool has_rows_of_padding(const Convolution& convolution) {
  constexpr Index kWidePadding = 4;
  return !convolution.transposed && convolution.pad_value == 0 && convolution.window.pad[0] >= kWidePadding;
}

void bind_results(Lowering& lowering, const Product& product, Launch& launch) {
  if (!product.next) {
    launch.result(product.result);
    return;
  }
  const View w = pack_weights(lowering, product.next->w, operand_storage(lowering.target()), product.columns(), true);
  launch.read("next", w.reshaped({w.shape[2], w.shape[5]}).value()).set("NEXT_COLUMNS", w.shape[2]);
  launch.results(product.result, product.next->result);
}

}  // namespace

void add_product(Lowering& lowering, Product product) {
  if (suits_patches(lowering, product)) {
    add_patches(lowering, product);
    return;
  }
  const Kernel kernel = choose_kernel(lowering, product);
  if (const Index block = winograd_block(lowering, product, static_cast<bool>(kernel.fragment))) {
    add_winograd(lowering, product, block);
    return;
  }
  Launch launch(kernel.name, 1);
  if (kernel.kind == Kernel::Kind::Quads) quads::set_backing(launch, lowering.device());
  // Winograd's transformed weights are the only ones that are fixed without being a constant.
  const bool fixed_weights = lowering.constant_in(product.w.buffer) != nullptr || product.is_fp32;
  ProductSize size = bind_operands(lowering, product, kernel, launch);
  size.fixed_weights = fixed_weights;
  size.normalises = product.norm.has_value();
  size.company = product.company;
  if (product.norm) set_norm(launch, *product.norm, product.channels());
  if (kernel.kind == Kernel::Kind::Quads) launch.set("SKIPS_PADDING", has_rows_of_padding(product.convolution));
  set_window(launch, product.convolution.window, product.convolution.transposed, product.x, product.result.output());
  launch.set("COLUMNS", size.columns).set_extent("INNER_GROUPS", product.x.shape[1]);
  bind_results(lowering, product, launch);
  if (fixed_weights) launch.hold("COLUMNS").hold("CHANNEL").hold("w_").hold("next_").hold_alignments();
  Dispatch dispatch =
      kernel.kind == Kernel::Kind::FewRows
          ? few_rows_dispatch(lowering.target(), product, launch)
          : lowering.tiler().tile(launch, {kernel.name, kernel.kind, kernel.fragment, size}, lowering.target());
  dispatch.flops = 2.0 * static_cast<double>(size.groups * size.rows * size.columns) *
                   static_cast<double>(product.taps() * product.channels() + size.next_columns);
  lowering.add(std::move(dispatch));
}

}  // namespace runner
