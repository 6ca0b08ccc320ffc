#include "ops/lowering/product.h"

#include "ops/lowering/codes.h"
#include "ops/lowering/few_rows.h"
#include "ops/lowering/tiling.h"
#include "ops/lowering/weights.h"
#include "ops/lowering/window.h"
#include "ops/lowering/winograd.h"
#include "runtime/base/arithmetic.h"
#include "runtime/base/format.h"

namespace runner {
namespace {

/// One of the kernels that compute products.
struct Kernel {
  enum class Kind : std::uint8_t { Portable, FewRows, Dot, Matrix } kind;
  std::string name;
  Storage storage;        ///< Of its operands.
  Index vector = 4;       ///< Elements in one load along the depth.
  FragmentSize fragment;  ///< For a matrix kernel.

  /// Some kernels widen whatever they load, and the others take their operands as they are.
  bool widens() const { return kind == Kind::Portable || kind == Kind::FewRows; }
  bool loads_vectors(const View& view) const {
    return view.shape[5] > 1 && view.has_vectors(5, vector) && (widens() || view.storage == storage);
  }
};

Kernel choose_kernel(const Lowering& lowering, const Product& product) {
  using enum Kernel::Kind;
  const Capabilities& device = lowering.device();
  const Storage storage = operand_storage(lowering.target(), holds_integers(product.x.storage));
  if (has_few_rows(lowering, product)) return {FewRows, "product_few_rows", storage};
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
  return {Portable, "product", storage};
}

/// The dot kernel is the portable one, with four elements in each word.
std::vector<Tiling> plain_tilings(ProductSize size, const Capabilities& device, const Kernel& kernel) {
  if (kernel.kind == Kernel::Kind::Portable) return portable_tilings(size, device);
  size.depth = divide_up(size.depth, 4);
  size.element_bytes = 4;
  std::vector<Tiling> tilings = portable_tilings(size, device);
  for (Tiling& tiling : tilings) tiling.k *= 4;
  return tilings;
}

/// A copy with aligned channels, of only the elements that differ.
View aligned_copy(Lowering& lowering, const View& view, const Kernel& kernel) {
  View distinct = view;
  for (int axis = 0; axis < 5; ++axis) {
    if (view.strides[axis] == 0) distinct.shape[axis] = 1;
  }
  return copied(lowering, distinct, kernel.storage, row_major(6), kernel.vector).broadcast(view.shape);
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

/// Brings w into the kernel's form, and binds it. Returns whether its columns load in vectors.
bool bind_weights(Lowering& lowering, Product& product, const Kernel& kernel, Index span, Launch& launch) {
  const bool streams = kernel.kind == Kernel::Kind::FewRows;
  if (const auto codes =
          pack_codes(lowering, product.w, {kernel.storage, streams ? 8 : kernel.vector, span, streams})) {
    product.w = codes->codes;
    codes->bind(launch);
    return codes->has_vectors();
  }
  const auto loads_columns = [&] {
    return kernel.loads_vectors(product.w) && is_linear_in_depth(product.w, span) &&
           (product.taps() == 1 || span % kernel.vector == 0);
  };
  const bool packed = lowering.constant_in(product.w.buffer) != nullptr;
  if (packed) {
    product.w = pack_weights(lowering, product.w, kernel.storage, span);
  } else if (is_worth_aligning(product) && !loads_columns()) {
    product.w = aligned_copy(lowering, product.w, kernel);
  }
  launch.read("w", product.w).set("W_PACKED", packed);
  return packed || loads_columns();
}

/// Brings x and w into the kernel's form, binds them, and returns what the tiling has to cover.
ProductSize bind_operands(Lowering& lowering, Product& product, const Kernel& kernel, Launch& launch) {
  if (is_worth_aligning(product) && kernel.kind != Kernel::Kind::FewRows && !kernel.loads_vectors(product.x)) {
    product.x = aligned_copy(lowering, product.x, kernel);
  }
  const bool x_vectors = kernel.loads_vectors(product.x) &&
                         (!product.gate || (kernel.storage != Storage::Bf16 && kernel.loads_vectors(*product.gate)));
  const Index span = round_up(product.channels(), x_vectors ? kernel.vector : product.channels() > 2 ? 4 : 1);
  const bool w_vectors = bind_weights(lowering, product, kernel, span, launch);

  launch.read("x", product.x).set("CHANNEL_SPAN", span).set("PAD_VALUE", product.convolution.pad_value);
  launch.set("X_VECTORS", x_vectors).set("W_VECTORS", w_vectors).set("GATED", product.gate.has_value());
  if (product.gate) launch.read("gate", *product.gate);
  if (w_vectors) launch.set("w_vector", true);  // Along the whole depth, however few the channels.
  if (kernel.fragment && kernel.storage == Storage::Int8) launch.set("VECTOR", kernel.vector);
  const Index element_bytes = kernel.fragment ? 16 / kernel.vector : bytes_per_element(kernel.storage);
  return {product.groups(),      product.rows(), product.columns(),
          product.taps() * span, element_bytes,  !x_vectors || !w_vectors};
}

void set_tiling(Launch& launch, const Kernel& kernel, const Tiling& tiling) {
  if (tiling.workgroup) {
    launch.set_kernel("product_workgroup_matrix")
        .set_threads(tiling.threads)
        .set("TILE_M", tiling.m)
        .set("TILE_N", tiling.n)
        .set("TILE_K", tiling.k)
        .set("PREFETCH", tiling.prefetch);
    for (int i = 1; i < 4; ++i) launch.set(format("operand{}_vector", i), false);
    return;
  }
  if (tiling.direct) launch.set_kernel("product_direct_matrix");
  launch.set_threads(tiling.threads).set("TILE_M", tiling.m).set("TILE_N", tiling.n).set("TILE_K", tiling.k);
  launch.set("SPLIT_K", tiling.split_k).set("SHARED_VECTORS", tiling.shared_vectors);
  if (tiling.direct) {
    launch.set("SPLIT_M", tiling.split_m).set("SPLIT_N", tiling.split_n).set("PREFETCH", tiling.prefetch);
  } else if (kernel.fragment) {
    launch.set("FRAGMENT_M", kernel.fragment.m)
        .set("FRAGMENT_N", kernel.fragment.n)
        .set("FRAGMENT_K", kernel.fragment.k);
    launch.set("SPLIT_M", tiling.split_m).set("SPLIT_N", tiling.split_n).set("PREFETCH", tiling.prefetch);
    launch.set("SLABS", tiling.slabs).set("PASS_FRAGMENTS", tiling.pass_fragments);
  } else {
    launch.set("THREAD_ROWS", tiling.m / tiling.split_m).set("THREAD_QUADS", tiling.n / tiling.split_n / 4);
    if (kernel.widens()) launch.set("INTEGERS", holds_integers(kernel.storage));
  }
}

/// Completes the launch of a kernel that works in tiles.
Dispatch tiled_dispatch(const Lowering& lowering, const Product& product, const Kernel& kernel, const ProductSize& size,
                        Launch& launch) {
  std::vector<Tiling> tilings = kernel.fragment ? matrix_tilings(size, lowering.device(), kernel.fragment)
                                                : plain_tilings(size, lowering.device(), kernel);
  constexpr std::size_t kWorthMeasuring = 20;
  tilings.resize(std::min(tilings.size(), kWorthMeasuring));
  if (kernel.storage == Storage::Fp16 && kernel.fragment.m == 16) {
    const auto direct = direct_tilings(size, lowering.device());
    tilings.insert(tilings.end(), direct.begin(), direct.begin() + std::min(direct.size(), kWorthMeasuring));
  }
  const View& y = product.result.output();
  if (lowering.device().workgroup_matrix && kernel.storage == Storage::Fp16 && !size.gathers && product.taps() == 1 &&
      size.groups == 1 && y.shape[4] == size.rows && !product.gate && product.w.storage == Storage::Fp16 &&
      y.storage == Storage::Fp16 && y.has_vectors(5, 8) && size.columns % 8 == 0 &&
      size.rows * size.columns * size.depth > 100000000) {
    for (const auto& [m, n, k, s, u] : {std::array<Index, 5>{128, 128, 64, 4, 4},
                                        {128, 256, 64, 8, 4},
                                        {128, 256, 32, 8, 8},
                                        {128, 128, 32, 8, 8},
                                        {128, 256, 64, 8, 1},
                                        {128, 128, 64, 8, 1},
                                        {128, 64, 64, 4, 1},
                                        {64, 64, 64, 4, 4},
                                        {64, 32, 128, 4, 2}}) {
      if (m > size.rows || n > size.columns || size.depth % (k * u) != 0) continue;
      tilings.push_back({m, n, k, s, 1, 1, u, 1, true, false, s * 32});
    }
  }
  Choice choice{format("{} {}x{}x{}x{} taps {} {}-bit{} operands {}", kernel.name, size.groups, size.rows, size.columns,
                       size.depth, product.taps(), 8 * size.element_bytes, size.gathers ? " gathered" : "",
                       product.result.views.size() - 1)};
  for (const Tiling& tiling : tilings) choice.variants.push_back(tiling.name());
  const Tiling& tiling = tilings[choice.pick(lowering.target())];
  set_tiling(launch, kernel, tiling);

  const Index column_tiles = divide_up(size.columns, tiling.n);
  launch.set("BAND", column_tiles > 16 && size.rows >= 16 * tiling.m ? 16 : 1);
  Dispatch dispatch = launch.in_groups(size.groups * divide_up(size.rows, tiling.m) * column_tiles);
  choice.record(dispatch);
  return dispatch;
}

}  // namespace

void add_product(Lowering& lowering, Product product) {
  const Kernel kernel = choose_kernel(lowering, product);
  if (const Index block = winograd_block(lowering, product, static_cast<bool>(kernel.fragment))) {
    add_winograd(lowering, product, block);
    return;
  }
  Launch launch(kernel.name, 1);
  const ProductSize size = bind_operands(lowering, product, kernel, launch);
  set_window(launch, product.convolution.window, product.convolution.transposed, product.x, product.result.output());
  launch.set("COLUMNS", size.columns).set("INNER_GROUPS", product.x.shape[1]).result(product.result);
  Dispatch dispatch = kernel.kind == Kernel::Kind::FewRows ? few_rows_dispatch(lowering.target(), product, launch)
                                                           : tiled_dispatch(lowering, product, kernel, size, launch);
  dispatch.flops = 2.0 * static_cast<double>(size.groups * size.rows * size.columns) *
                   static_cast<double>(product.taps() * product.channels());
  lowering.add(std::move(dispatch));
}

}  // namespace runner
