#include "ops/lowering/windows/winograd.h"

#include <algorithm>
#include <array>

#include "core/base/arithmetic.h"
#include "core/base/format.h"
#include "ops/lowering/weights.h"
#include "ops/lowering/windows/window.h"

namespace runner {
namespace {

constexpr Index kTransformThreads = 64;

/// The 3-tap filter's value at each point of shaders/windows/winograd.glsl, scaled as its transforms expect.
using Weighting = std::array<float, 3>;
constexpr Weighting kBlocksOfTwo[] = {{1, 0, 0}, {0.5F, 0.5F, 0.5F}, {0.5F, -0.5F, 0.5F}, {0, 0, 1}};
constexpr Weighting kBlocksOfFour[] = {{1 / 4.0F, 0, 0},
                                       {-1 / 6.0F, -1 / 6.0F, -1 / 6.0F},
                                       {-1 / 6.0F, 1 / 6.0F, -1 / 6.0F},
                                       {1 / 24.0F, 1 / 12.0F, 1 / 6.0F},
                                       {1 / 24.0F, -1 / 12.0F, 1 / 6.0F},
                                       {0, 0, 1}};

Index patch_count(const Product& product, Index block) {
  const Shape& y = product.result.output().shape;
  return y[2] * divide_up(y[3], block) * divide_up(y[4], block);
}

void transform_filters(const Constant& constant, const View& w, const View& points, Index block, float* memory) {
  const std::span<const Weighting> rule = block == 2 ? std::span<const Weighting>(kBlocksOfTwo) : kBlocksOfFour;
  const auto weigh = [](const Weighting& by, float a, float b, float c) { return by[0] * a + by[1] * b + by[2] * c; };
  std::vector<float> values(element_count(constant.type().shape));
  constant.read(0, values);
  for (Index column = 0; column < w.shape[2]; ++column) {
    for (Index point = 0; point < points.shape[0]; ++point) {
      const Weighting &down = rule[point / (block + 2)], &across = rule[point % (block + 2)];
      float* line = memory + point * points.strides[0] + column * points.strides[1];
      for (Index channel = 0; channel < w.shape[5]; ++channel) {
        const auto row = [&](Index y) {
          const float* taps = &values[w.offset + column * w.strides[2] + y * w.strides[3] + channel * w.strides[5]];
          return weigh(across, taps[0], taps[w.strides[4]], taps[2 * w.strides[4]]);
        };
        line[channel] = weigh(down, row(0), row(1), row(2));
      }
    }
  }
}

/// (point, column, channel)
View transformed_weights(Lowering& lowering, const View& w, Index block) {
  const ConstantPtr constant = lowering.constant_in(w.buffer);
  View points = lay_out({(block + 2) * (block + 2), w.shape[2], w.shape[5]}, Storage::Fp32, row_major(3), 4);
  const Digest content = Hasher().add(constant->digest(), block, w.offset, w.shape, w.strides).finish();
  points.buffer = lowering.weights(content, points.shape[0] * points.strides[0] * 4, [=](std::span<std::byte> memory) {
    std::ranges::fill(memory, std::byte{0});
    transform_filters(*constant, w, points, block, reinterpret_cast<float*>(memory.data()));
  });
  return points;
}

/// Either transform. Its threads cover every patch of `image`'s channels.
Dispatch transform(Launch& launch, const Product& product, const View& image, Index block) {
  set_window(launch, product.convolution.window, false, image, product.result.output());
  launch.set("LEAVES_INPUT", true).set("BLOCK", block);  // The last patches may hang over the edge.
  launch.hold("LEAVES_INPUT").hold("CHANNELS").hold_alignments();
  Dispatch dispatch = launch.over_items(patch_count(product, block) * divide_up(image.shape[5], 4));
  dispatch.variant = format("F({0}x{0},3x3)", block);
  return dispatch;
}

}  // namespace

Index winograd_block(const Lowering& lowering, const Product& product, bool has_matrices) {
  const Target& target = lowering.target();
  const Window& window = product.convolution.window;
  const bool applies = window.size == Pair{3, 3} && window.stride == Pair{1, 1} && window.dilation == Pair{1, 1} &&
                       !product.convolution.transposed && product.groups() == 1 && !holds_integers(product.x.storage) &&
                       lowering.constant_in(product.w.buffer) != nullptr;
  // Its transforms need fp32's range and precision, and its weights take up to four times the room.
  if (!applies || has_matrices || target.low_memory || target.device.winograd == Use::Never) return 0;

  constexpr Index kEnoughPatches = 128;  // To share the reading of those larger weights.
  constexpr Index kLargeBlockRegisters = 176;
  const bool has_registers = target.device.family.thread_registers >= kLargeBlockRegisters;
  const Index block = patch_count(product, 4) >= kEnoughPatches && has_registers ? 4 : 2;
  const Index widest = std::max(product.channels(), product.columns()) + 3;
  const Index largest_bytes = 4 * (block + 2) * (block + 2) * std::max(patch_count(product, block), widest) * widest;
  if (largest_bytes > std::min(target.device.max_binding_bytes, kMaxElements)) return 0;
  if (target.device.winograd == Use::Always) return block;

  // Two more dispatches pay only where the products, and not the waits between them, take the time.
  constexpr Index kEnoughChannels = 64, kEnoughWorkForAUnit = 400'000;
  const bool pays =
      block == 4 && std::min(product.channels(), product.columns()) >= kEnoughChannels &&
      product.rows() * product.channels() >= kEnoughWorkForAUnit * target.device.compute_units / product.columns();
  return pays && !target.device.software ? block : 0;
}

void add_winograd(Lowering& lowering, const Product& product, Index block) {
  const Index points = (block + 2) * (block + 2), patches = patch_count(product, block);
  const View inputs = lowering.scratch({points, patches, product.channels()}, Storage::Fp32, row_major(3), 4);
  const View sums = lowering.scratch({points, patches, product.columns()}, Storage::Fp32, row_major(3), 4);

  Launch first("winograd_input", kTransformThreads);
  lowering.add(transform(first.read("x", product.x).bind("y", inputs, Access::Write), product, product.x, block));

  const View weights = transformed_weights(lowering, product.w, block);
  add_product(lowering, {.x = inputs.reshaped({1, points, 1, 1, patches, product.channels()}).value(),
                         .w = weights.reshaped({1, points, product.columns(), 1, 1, product.channels()}).value(),
                         .result = Result{{sums}, {}}.split({1, points, 1, 1, patches, product.columns()}),
                         .is_fp32 = true});

  Launch last("winograd_output", kTransformThreads);
  lowering.add(transform(last.read("x", sums).result(product.result), product, product.result.output(), block));
}

}  // namespace runner
