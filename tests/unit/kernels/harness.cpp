#include "tests/unit/kernels/harness.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <map>

#include "core/base/half.h"
#include "core/graph/describe.h"
#include "core/reference/reference.h"
#include "ops/compile.h"
#include "runtime/engine/engine.h"

namespace runner::kernel_test {
namespace {

/// Opens each device once, and closes it before the driver's own exit handlers run.
class Devices : public testing::Environment {
 public:
  Device& open(const Path& path) {
    const char* checks = std::getenv("RUNNER_OVERRIDES");
    std::unique_ptr<Device>& device = devices_[path.overrides];
    if (!device) {
      // Lavapipe compiles during the first run, which on a busy machine takes minutes.
      device = std::make_unique<Device>(
          DeviceOptions{.timeout_seconds = 1200,
                        .overrides = format("{},{}", checks == nullptr ? "validate,poison" : checks, path.overrides)});
    }
    return *device;
  }
  // On lavapipe, compiling these small problems takes far longer than running them.
  void SetUp() override { setenv("GALLIVM_PERF", "nopt", 0); }
  void TearDown() override { devices_.clear(); }

 private:
  std::map<std::string, std::unique_ptr<Device>> devices_;
};

Devices& devices = *static_cast<Devices*>(testing::AddGlobalTestEnvironment(new Devices));

/// What a few roundings may cost.
double error_of(Precision precision) {
  return precision == Precision::Fp32 ? 1e-5 : precision == Precision::Fp16 ? 2e-3 : 1.6e-2;
}

double largest_finite(const Tensor& tensor) {
  double largest = 0;
  for (Index i = 0; i < tensor.size(); ++i) {
    if (std::isfinite(tensor.number(i))) largest = std::max(largest, std::abs(tensor.number(i)));
  }
  return largest;
}

}  // namespace

void PrintTo(const Path& path, std::ostream* stream) {
  *stream << path.name;
}

void KernelTest::SetUp() {
  target = {
      .device = devices.open(GetParam()).info().capabilities, .precision = GetParam().precision, .half_inputs = true};
  if ((target.precision == Precision::Fp16 && !target.device.narrow_storage) ||
      (target.precision == Precision::Bf16 && !target.device.bfloat)) {
    GTEST_SKIP() << "the device lacks " << to_string(target.precision);
  }
  if (target.device.software && GetParam().name == std::string_view(kFp16OnAnyMatrices.name)) {
    GTEST_SKIP() << "lavapipe has no quads to mask, so this is the Fp16 path";
  }
  if (target.device.software && GetParam().name == std::string_view(kFp16FromHost.name)) {
    GTEST_SKIP() << "lavapipe compiles gathering kernels slowly, and the odd shapes of the Fp16 path reach them too";
  }
}

Index KernelTest::pick(Index low, Index high) {
  seed_ = seed_ * 6364136223846793005U + 1442695040888963407U;  // Knuth's, so that a seed means the same everywhere.
  return low + static_cast<Index>((seed_ >> 24) % static_cast<std::uint64_t>(high - low + 1));
}

Tensor KernelTest::random_floats(Shape shape, double low, double high) {
  constexpr Index kSteps = 1 << 24;
  Tensor tensor({DType::Float32, std::move(shape)});
  for (float& value : tensor.floats()) {
    value = static_cast<float>(low + (high - low) * static_cast<double>(pick(0, kSteps)) / kSteps);
    if (target.precision == Precision::Fp16) value = half_to_float(float_to_half(value));
    if (target.precision == Precision::Bf16) value = bfloat_to_float(float_to_bfloat(value));
  }
  return tensor;
}

Tensor KernelTest::random_ints(Shape shape, Index low, Index high, DType dtype) {
  Tensor tensor({dtype, std::move(shape)});
  for (std::int32_t& value : tensor.ints()) value = static_cast<std::int32_t>(pick(low, high));
  return tensor;
}

ValueId KernelTest::input(const Tensor& values) {
  inputs_.push_back(values);
  return b.input(values.type());
}

/// A depthwise convolution that changes no value.
ValueId KernelTest::through_product(ValueId x, int channel_axis) {
  if (!GetParam().inside_network || is_integer(b.dtype(x))) return x;
  const Shape shape = b.shape(x);
  if (channel_axis < 0) channel_axis += b.rank(x);
  const Index channels = shape[channel_axis];
  const Index images = element_count({shape.begin(), shape.begin() + channel_axis});
  const Index pixels = element_count(shape) / (images * channels);
  const ValueId ones = b.constant(random_floats({channels, 1, 1, 1}, 1, 1));
  const ValueId image = b.reshape(x, {images, channels, pixels, 1});
  return b.reshape(b.convolution(image, ones, {.groups = channels}, {pixels, 1}), shape);
}

ValueId KernelTest::activation(const Tensor& values, int channel_axis) {
  return through_product(input(values), channel_axis);
}

ValueId KernelTest::activation(Shape shape, int channel_axis, double low, double high) {
  return activation(random_floats(std::move(shape), low, high), channel_axis);
}

void KernelTest::expect(std::string name, ValueId result, std::optional<Tolerance> tolerance) {
  results_.push_back(result);
  cases_.push_back({std::move(name), is_integer(b.dtype(result)) ? tolerance.value_or(kExact) : tolerance});
  b.set_layer(format("case {}", cases_.size()));
}

void KernelTest::expect_activation(std::string name, ValueId result, int channel_axis) {
  expect(std::move(name), through_product(result, channel_axis));
}

void KernelTest::compare(const Case& test, const Tensor& actual, const Tensor& expected) const {
  ASSERT_EQ(actual.shape(), expected.shape()) << test.name;
  const Tolerance tolerance =
      test.tolerance.value_or(Tolerance{0, roundings * error_of(target.precision) * largest_finite(expected)});
  Index wrong = 0;
  std::string examples;
  for (Index i = 0; i < expected.size(); ++i) {
    const double got = actual.number(i);
    const double wanted = expected.number(i);
    const double allowed = std::isfinite(wanted) ? tolerance.relative * std::abs(wanted) + tolerance.absolute : 0;
    if (got == wanted || std::abs(got - wanted) <= allowed || (std::isnan(got) && std::isnan(wanted))) continue;
    if (++wrong <= 4) examples += format(" [{}] {:.9g}, not {:.9g};", i, got, wanted);
  }
  if (wrong > 0)
    ADD_FAILURE() << format("{}: {} of {} are wrong:{}", test.name, wrong, to_string(expected.shape()), examples);
}

Program KernelTest::compiled() const {
  return compile(b.finish(results_), target);
}

void KernelTest::expect_same_on_host(const Graph& original, const Graph& rewritten) const {
  HostEvaluator host;
  compare({to_string(rewritten)}, host.evaluate(rewritten, inputs_).at(0), host.evaluate(original, inputs_).at(0));
}

void KernelTest::start_again(std::uint64_t seed) {
  b = {};
  seed_ = seed;
  inputs_.clear();
  results_.clear();
  cases_.clear();
}

void KernelTest::check() {
  ASSERT_FALSE(cases_.empty());
  const Graph graph = b.finish(results_);
  const std::vector<Tensor> expected = HostEvaluator().evaluate(graph, inputs_);
  std::vector<Tensor> actual;
  std::vector<Tensor> again;
  std::vector<Tensor> generic;
  ASSERT_NO_THROW({
    if (compares_generic) {  // First, or it would find the specialised pipelines and take those.
      Target varying = target;
      varying.sizes_vary = true;
      generic = CompiledGraph(devices.open(GetParam()), graph, varying, {.precision = target.precision}).run(inputs_);
    }
    CompiledGraph on_device(devices.open(GetParam()), graph, target, {.precision = target.precision});
    actual = on_device.run(inputs_);
    again = on_device.run(inputs_);
  });
  for (std::size_t i = 0; i < cases_.size(); ++i) {
    compare(cases_[i], actual[i], expected[i]);
    EXPECT_TRUE(std::ranges::equal(actual[i].words(), again[i].words())) << cases_[i].name << " differs between runs";
    if (!compares_generic) continue;
    EXPECT_TRUE(std::ranges::equal(actual[i].words(), generic[i].words())) << cases_[i].name << " differs when generic";
  }
}

void KernelTest::check_variants() {
  const std::vector<Dispatch> dispatches = compiled().dispatches;
  std::size_t most = 1;
  for (const Dispatch& dispatch : dispatches) most = std::max(most, dispatch.variants.size());
  for (std::size_t choice = 0; choice < most; choice += target.device.software ? 1 + most / 3 : 1) {
    std::string chosen;
    for (const Dispatch& dispatch : dispatches) {
      if (dispatch.variants.empty()) continue;
      chosen += " " + (target.tuned[dispatch.problem] = dispatch.variants[choice % dispatch.variants.size()]);
    }
    SCOPED_TRACE("variants" + chosen);
    check();
  }
}

}  // namespace runner::kernel_test
