#include "tasks/verify/probes.h"

#include <bit>
#include <set>

#include "core/base/format.h"
#include "core/base/text.h"
#include "core/builder/builder.h"
#include "core/builder/term.h"
#include "core/graph/seeded.h"
#include "core/reference/reference.h"
#include "ops/lowering/quads.h"
#include "tasks/verify/compare.h"

namespace runner {
namespace {

/// One graph holds all the probes, so that their pipelines compile side by side.
class ProbeBuilder : public GraphBuilder {
 public:
  ValueId given(const Tensor& values) { return input(inputs.emplace_back(values).type()); }
  ValueId random(Shape shape, DType dtype = DType::Float32) {
    return given(seeded_tensor({dtype, std::move(shape)}, ++seed_));
  }
  ValueId weights(Shape shape, DType dtype = DType::Float32) {
    return constant(seeded_tensor({dtype, std::move(shape)}, ++seed_));
  }

  ValueId packed_weights(const Shape& shape, int bits) {
    constexpr Index kBlock = 32;
    const Tensor bytes = seeded_tensor({DType::Int8, shape}, ++seed_);
    QuantisedValues values{.bits = bits, .group_size = kBlock};
    for (const std::int32_t byte : bytes.ints()) values.codes.push_back(static_cast<std::int8_t>(byte >> (8 - bits)));
    for (Index block = 0; block < bytes.size() / kBlock; ++block)
      values.scales.push_back(0.01F * static_cast<float>(1 + block % 3));
    return constant(std::make_shared<Constant>(TensorType{DType::Float32, shape}, std::move(values)));
  }

  std::vector<Tensor> inputs;

 private:
  std::uint64_t seed_ = 0;
};

constexpr Window kThreeByThree{.size = {3, 3}, .pad = {1, 1}};

ValueId probe_convolution(ProbeBuilder& builder) {
  const ValueId sums =
      builder.convolution(builder.random({2, 24, 9, 7}), builder.weights({40, 24, 3, 3}), {kThreeByThree}, {9, 7});
  return builder.apply(ScalarOp::Relu, {builder.apply(ScalarOp::Add, {sums, builder.weights({40, 1, 1})})});
}

ValueId probe_attention(ProbeBuilder& builder) {
  const Shape heads{1, 2, 19, 32};
  return builder.attention(builder.random(heads), builder.random(heads), builder.random(heads), std::nullopt, 0.5F);
}

/// Two tokens after five. The kernel does a rotary embedding itself where it can.
template <bool kRotates>
ValueId probe_cached_attention(ProbeBuilder& builder) {
  const Shape added{1, 2, 2, 32}, cache{1, 2, 9, 32};
  const Term cosines{builder, builder.random({2, 32})}, sines{builder, builder.random({2, 32})};
  const auto rotated = [&] {
    const Term x{builder, builder.random(added)};
    if (!kRotates) return x.value;
    const ValueId negated = builder.apply(ScalarOp::Negate, {builder.slice(x.value, 3, 16, 16)});
    const Term partners{builder, builder.concat({negated, builder.slice(x.value, 3, 0, 16)}, 3)};
    return (x * cosines + partners * sines).value;
  };
  const ValueId length = builder.given(Tensor::of_ints({1}, std::array{5}));
  return builder.add(CachedAttention{0.5F},
                     {rotated(), rotated(), builder.random(added), builder.random({1, 1, 2, 2}), builder.random(cache),
                      builder.random(cache), length},
                     {DType::Float32, added});
}

/// The first two products do the norm, and the last one the multiplication by the gate.
ValueId probe_gated_vector_products(ProbeBuilder& builder) {
  const ValueId x = builder.normalize(builder.random({1, 32}), {1, 2, 1e-5F, false});
  const Term up{builder, builder.matmul(x, builder.weights({32, 40}))};
  const Term gate{builder, builder.matmul(x, builder.weights({32, 40}))};
  return builder.matmul((up * gate.apply(ScalarOp::Silu)).value, builder.weights({40, 24}));
}

ValueId probe_recurrence(ProbeBuilder& builder) {
  constexpr Index kSteps = 6;
  const ValueId sequence = builder.random({kSteps, 12});
  const ValueId weights = builder.apply_scalar(ScalarOp::Multiply, builder.weights({12, 12}), 0.25F);
  ValueId state = builder.random({1, 12});
  for (Index step = 0; step < kSteps; ++step) {
    const ValueId sums = builder.matmul(state, weights);
    state = builder.apply(ScalarOp::Tanh, {builder.apply(ScalarOp::Add, {builder.slice(sequence, 0, step, 1), sums})});
  }
  return state;
}

ValueId probe_long_norm(ProbeBuilder& builder) {
  return builder.normalize(builder.random({1, 70000}), {1, 2, 1e-5F});
}

ValueId probe_regions(ProbeBuilder& builder) {
  const ValueId boxes =
      builder.given(Tensor::of_floats({2, 4}, std::array{0.5F, 1.0F, 5.0F, 6.5F, 2.0F, 0.0F, 7.0F, 4.0F}));
  return builder.roi_align(builder.random({2, 3, 8, 8}), boxes, builder.random({2}, DType::Int32), {}, {3, 3});
}

ValueId probe_picture(ProbeBuilder& builder) {
  const Tensor pixels({DType::Int32, {12 * 8 * 3 / 4}});
  for (Index i = 0; i < std::ssize(pixels.bytes()); ++i) pixels.bytes()[i] = static_cast<std::byte>(i * 37);
  const PictureFrame frame{.width = 12, .height = 8, .resized_width = 4, .resized_height = 8};
  const auto words = std::bit_cast<std::array<std::int32_t, 16>>(frame);
  return builder.resample(builder.given(pixels), builder.given(Tensor::of_ints({1, 16}, words)),
                          {Resample::Filter::Nearest}, {8, 4});
}

ValueId pointwise(ProbeBuilder& builder, ValueId x, Index outputs) {
  const Shape shape = builder.shape(x);
  return builder.convolution(x, builder.weights({outputs, shape[1], 1, 1}), {}, {shape[2], shape[3]});
}

ValueId probe_squeeze_excite(ProbeBuilder& builder) {
  const ValueId means = builder.reduce(builder.random({2, 20, 5, 7}), Reduce::Kind::Mean, {2, 3});
  return pointwise(builder, pointwise(builder, means, 5), 20);
}

/// The first product gives the block its input as a network would: channels last, in fp16.
ValueId probe_expand_depthwise(ProbeBuilder& builder) {
  const ValueId wide = pointwise(builder, pointwise(builder, builder.random({1, 8, 9, 7}), 16), 40);
  return builder.convolution(wide, builder.weights({40, 1, 3, 3}), {kThreeByThree, 40}, {9, 7});
}

ValueId probe_product_pair(ProbeBuilder& builder) {
  const ValueId x = builder.random({1, 8, 9, 7});
  return pointwise(builder, builder.convolution(x, builder.weights({32, 8, 3, 3}), {kThreeByThree}, {9, 7}), 64);
}

/// An activation that is in no block with the product that made it.
ValueId activation(ProbeBuilder& builder) {
  return builder.convolution(builder.random({1, 8, 9, 7}), builder.weights({24, 8, 3, 3}), {kThreeByThree}, {9, 7});
}

ValueId max_pool(ProbeBuilder& builder, ValueId x) {
  return builder.pool(x, {.window = kThreeByThree}, {9, 7});
}

ValueId probe_first_layers(ProbeBuilder& builder) {
  const ValueId picture = builder.random({1, 3, 9, 7});
  return max_pool(builder, builder.convolution(picture, builder.weights({16, 3, 3, 3}), {kThreeByThree}, {9, 7}));
}

ValueId probe_bottleneck(ProbeBuilder& builder) {
  const ValueId narrow = pointwise(builder, activation(builder), 16);
  return builder.convolution(narrow, builder.weights({20, 16, 3, 3}), {kThreeByThree}, {9, 7});
}

ValueId probe_excite_product(ProbeBuilder& builder) {
  const ValueId x = activation(builder), means = builder.reduce(x, Reduce::Kind::Mean, {2, 3});
  const ValueId gates = builder.apply(ScalarOp::Sigmoid, {pointwise(builder, pointwise(builder, means, 5), 24)});
  return pointwise(builder, builder.apply(ScalarOp::Multiply, {x, gates}), 12);
}

ValueId probe_product_mean(ProbeBuilder& builder) {
  return pointwise(builder, builder.reduce(activation(builder), Reduce::Kind::Mean, {2, 3}), 12);
}

ValueId probe_patches(ProbeBuilder& builder) {
  const ValueId x = pointwise(builder, builder.random({1, 8, 9, 19}), 24);
  return builder.convolution(x, builder.weights({40, 24, 3, 3}), {kThreeByThree}, {9, 19});
}

ValueId probe_depthwise_patches(ProbeBuilder& builder) {
  const ValueId x =
      builder.convolution(builder.random({1, 8, 9, 19}), builder.weights({24, 8, 3, 3}), {kThreeByThree}, {9, 19});
  return builder.convolution(x, builder.weights({24, 1, 5, 5}), {{.size = {5, 5}, .pad = {2, 2}}, 24}, {9, 19});
}

ValueId probe_normalised_product(ProbeBuilder& builder) {
  const ValueId rows = builder.matmul(builder.random({19, 8}), builder.weights({8, 72}));
  return builder.matmul(builder.normalize(rows, {1, 2, 1e-5F}), builder.weights({72, 24}));
}

ValueId probe_wide_vector_product(ProbeBuilder& builder) {
  return builder.convolution(builder.random({1, 2048, 1, 1}), builder.packed_weights({36, 2048, 1, 1}, 4), {}, {1, 1});
}

/// The factor is a power of two, so only the rounding can differ.
ValueId probe_requantisation(ProbeBuilder& builder) {
  const ValueId steps = builder.apply_scalar(ScalarOp::Multiply, builder.random({5, 99}), 128);
  return builder.apply(ScalarOp::Quantise, {steps, builder.scalar(-100), builder.scalar(127)});
}

struct Probe {
  const char* family;
  ValueId (*build)(ProbeBuilder&);
};

// Positions are found among integers, as rounding could reorder floats.
constexpr Probe kProbes[] = {
    {"convolution", probe_convolution},
    {"first-layer convolution",
     [](ProbeBuilder& b) {
       return b.convolution(b.random({1, 3, 17, 15}), b.weights({16, 3, 3, 3}), {kThreeByThree}, {17, 15});
     }},
    {"depthwise convolution",
     [](ProbeBuilder& b) {
       return b.convolution(b.random({1, 12, 9, 7}), b.weights({12, 1, 3, 3}), {kThreeByThree, 12}, {9, 7});
     }},
    {"int8 convolution",
     [](ProbeBuilder& b) {
       return b.convolution(b.random({1, 32, 6, 7}, DType::Int8), b.weights({24, 32, 3, 3}, DType::Int8),
                            {kThreeByThree}, {6, 7});
     }},
    {"4-bit weights",
     [](ProbeBuilder& b) {
       return b.convolution(b.random({1, 64, 6, 7}), b.packed_weights({24, 64, 1, 1}, 4), {}, {6, 7});
     }},
    {"matrix product", [](ProbeBuilder& b) { return b.matmul(b.random({2, 37, 48}), b.random({48, 29})); }},
    {"matrix-vector product",
     [](ProbeBuilder& b) { return b.matmul(b.random({1, 256}), b.permute(b.packed_weights({40, 256}, 8), {1, 0})); }},
    {"gated matrix-vector products", probe_gated_vector_products},
    {"squeeze and excite", probe_squeeze_excite},
    {"requantisation", probe_requantisation},
    {"attention", probe_attention},
    {"element-wise",
     [](ProbeBuilder& b) {
       return b.apply(ScalarOp::Atan2, {b.random({5, 33}), b.apply(ScalarOp::Exp, {b.random({33})})});
     }},
    {"pooling", [](ProbeBuilder& b) { return b.pool(b.random({1, 5, 9, 7}), {.window = kThreeByThree}, {9, 7}); }},
    {"resize",
     [](ProbeBuilder& b) { return b.resize(b.random({1, 3, 4, 5}), {Resize::Filter::Linear, {0.5F, 0.5F}}, {8, 10}); }},
    {"reduction", [](ProbeBuilder& b) { return b.reduce(b.random({9, 300}), Reduce::Kind::Sum, {1}); }},
    {"softmax", [](ProbeBuilder& b) { return b.softmax(b.random({3, 301}), 1); }},
    {"normalisation", [](ProbeBuilder& b) { return b.normalize(b.random({3, 200}), {1, 2, 1e-5F}); }},
    {"recurrence", probe_recurrence},
    {"cumulative sum", [](ProbeBuilder& b) { return b.cumsum(b.random({3, 70}), {1}); }},
    {"arg max", [](ProbeBuilder& b) { return b.arg_reduce(b.random({3, 100}, DType::Int8), 1, true); }},
    {"top k", [](ProbeBuilder& b) { return b.top_k_positions(b.random({2, 100}, DType::Int8), 1, 40, true); }},
    {"gather", [](ProbeBuilder& b) { return b.take(b.random({2, 21}), b.random({7}, DType::Int32), 0); }},
    {"scatter",
     [](ProbeBuilder& b) {
       return b.scatter_rows(b.random({3, 9}), b.random({5}, DType::Int32), b.random({5, 9}), Scatter::Kind::Add);
     }},
    {"grid sample", [](ProbeBuilder& b) { return b.grid_sample(b.random({1, 3, 5, 6}), b.random({1, 4, 4, 2}), {}); }},
    {"regions", probe_regions},
    {"picture resampling", probe_picture},
};

constexpr Probe kQuadProbes[] = {
    {"expanded depthwise convolution", probe_expand_depthwise},
    {"first layer with its pool", probe_first_layers},
    {"inverted residual", [](ProbeBuilder& b) { return pointwise(b, probe_expand_depthwise(b), 12); }},
    {"pair of convolutions", probe_product_pair},
    {"bottleneck", probe_bottleneck},
    {"pooled product", [](ProbeBuilder& b) { return pointwise(b, max_pool(b, activation(b)), 12); }},
    {"gated product", probe_excite_product},
    {"averaged product", probe_product_mean},
};

std::string kernels_of(const Program& program, std::string_view layer) {
  std::set<std::string> kernels;
  for (const Dispatch& dispatch : program.dispatches) {
    if (dispatch.layer == layer) kernels.insert(dispatch.kernel);
  }
  return join(std::vector(kernels.begin(), kernels.end()));
}

std::vector<Finding> verify(std::span<const Probe> probes, Device& device, const Target& target) {
  ProbeBuilder builder;
  std::vector<ValueId> outputs;
  for (const Probe& probe : probes) {
    builder.set_layer(probe.family);
    outputs.push_back(probe.build(builder));
  }
  const Graph graph = builder.finish(outputs);
  const std::vector<Tensor> expected = HostEvaluator().evaluate(graph, builder.inputs);
  CompiledGraph compiled(device, graph, target, {.precision = target.precision});
  const std::vector<Tensor> got = compiled.run(builder.inputs);

  // One op rounds far less than the whole network that the default allows for.
  const double limit = default_tolerance(target.precision).whole / 10;
  std::vector<Finding> findings;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    Finding& finding =
        findings.emplace_back(compare(probes[i].family, got[i], expected[i], {.whole = limit, .of_scale = limit}));
    const std::string kernels = kernels_of(compiled.executable().program(), probes[i].family);
    finding.detail = finding.passed ? kernels : format("{}: {}", kernels, finding.detail);
  }
  if (Finding repeated = compare_runs(got, compiled.run(builder.inputs)); !repeated.passed)
    findings.push_back(std::move(repeated));
  return findings;
}

}  // namespace

std::vector<Finding> verify_kernels(Device& device, Precision precision) {
  const Target usual = target_for(device, {.precision = precision, .low_memory = true});
  std::vector<Finding> findings = verify(kProbes, device, usual);
  const auto add = [&](const Probe& probe, const Target& target) {
    std::ranges::move(verify({&probe, 1}, device, target), std::back_inserter(findings));
  };
  constexpr Index kBuffersOfCachedAttention = 10;
  if (usual.device.max_buffers >= kBuffersOfCachedAttention) {
    add({"attention over a cache", probe_cached_attention<false>}, usual);
    add({"rotary attention over a cache", probe_cached_attention<true>}, usual);
  }
  Target roomy = usual;  // Layers are chained, and lines cut up, only where they would leave much of a device idle.
  roomy.device.compute_units = std::max(usual.device.compute_units, 32);
  add({"normalisation in chunks", probe_long_norm}, roomy);
  if (quads::take_floats(usual)) {
    std::ranges::move(verify(kQuadProbes, device, roomy), std::back_inserter(findings));
    Target in_patches = usual;
    in_patches.device.patches = Use::Always;
    add({"convolution in patches", probe_patches}, in_patches);
    add({"depthwise convolution in patches", probe_depthwise_patches}, in_patches);
    add({"normalised product", probe_normalised_product}, usual);
    Target small_device = usual;
    small_device.device.compute_units = 1;
    add({"attention for many queries", probe_attention}, small_device);
  }

  if (precision == Precision::Fp32) {
    Target target = usual;  // No problem this small would choose it.
    target.low_memory = false;
    target.device.winograd = Use::Always;
    add({"Winograd convolution", probe_convolution}, target);
  } else if (usual.device.integer_dot) {
    add({"wide matrix-vector product", probe_wide_vector_product}, usual);
  }
  return findings;
}

}  // namespace runner
