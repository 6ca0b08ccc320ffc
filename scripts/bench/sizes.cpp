// Times a model on new input sizes in one live process, and watches its memory.
//
//   cmake --build build --target runner_sizes
//   build/runner_sizes recogniser.mnn 1000 1x3x48x32:2048
//   build/runner_sizes detector.mnn 1000 1x3x256:1280:32x256:1280:32
//   build/runner_sizes minilm.mnn 1000 1:2x8:512
//
// The number is how many sizes to draw. Then comes a shape for each input, or one for all, in which an extent may be
// LOW:HIGH or LOW:HIGH:STEP. Inputs go through a `Batcher`, as the command line's do, or with --session through a
// `Session`. It exits 1 if a result changed when its size moved to specialised pipelines.
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <iostream>
#include <random>
#include <set>
#include <sstream>

#include "core/base/error.h"
#include "core/base/format.h"
#include "core/base/stopwatch.h"
#include "core/builder/builder.h"
#include "core/graph/seeded.h"
#include "formats/load.h"
#include "runtime/batch/batcher.h"

namespace runner {
namespace {

constexpr std::size_t kFirstFew = 5, kEarlySizes = 50, kDetailedSizes = 20, kLastingSizes = 3;
constexpr int kKnownRuns = 3;
constexpr double kSteadySeconds = 0.25, kPatienceSeconds = 120;

using Shapes = std::vector<Shape>;

/// The two that keep plans.
enum class Path : std::uint8_t { Batcher, Session };

Shape draw_shape(const std::string& pattern, std::mt19937_64& random) {
  Shape shape;
  std::istringstream extents(pattern);
  for (std::string extent; std::getline(extents, extent, 'x');) {
    std::istringstream numbers(extent);
    Index low = 0, high = 0, step = 1;
    char colon = 0;
    numbers >> low >> colon >> high >> colon >> step;
    if (low < 1 || step < 1) throw std::invalid_argument("not a shape: " + pattern);
    shape.push_back(low + static_cast<Index>(random() % (std::max(high - low, Index{0}) / step + 1)) * step);
  }
  return shape;
}

/// All different, and so fewer than `count` if the patterns allow no more.
std::vector<Shapes> draw_sizes(std::span<const std::string> patterns, std::size_t inputs, std::size_t count) {
  std::mt19937_64 random(0);
  std::set<Shapes> seen;
  std::vector<Shapes> sizes;
  for (std::size_t draws = 0; sizes.size() < count && draws < 100 * count; ++draws) {
    Shapes shapes;
    for (const std::string& pattern : patterns) shapes.push_back(draw_shape(pattern, random));
    shapes.resize(inputs, Shape(shapes.back()));
    if (seen.insert(shapes).second) sizes.push_back(shapes);
  }
  return sizes;
}

double quantile(std::vector<double> samples, double fraction) {
  std::ranges::sort(samples);
  return samples.at(static_cast<std::size_t>(fraction * static_cast<double>(samples.size() - 1)));
}

class Benchmark {
 public:
  explicit Benchmark(const std::string& path) : model_(load_model(path, {.random_weights = 0})) {}

  std::size_t input_count() const { return model_->summary().inputs.size(); }

  void meet_new_sizes(std::span<const Shapes> sizes, Path path) {
    Batcher batcher(*model_, {}, devices_, {});
    const auto run = [&](const std::vector<Tensor>& inputs) {
      if (path == Path::Session) {
        devices_.members().front()->session.run(inputs);
      } else {
        batcher.run(std::vector<Feed>(inputs.begin(), inputs.end()));
      }
    };
    std::vector<double> first_ms, known_ms;
    std::string compiled;
    for (std::size_t i = 0; i < sizes.size(); ++i) {
      const std::vector<Tensor> inputs = inputs_of(sizes[i]);
      const Index pipelines = device_.statistics().created_pipelines;
      Stopwatch clock;
      run(inputs);
      if (i >= kFirstFew) first_ms.push_back(clock.milliseconds());
      if (const Index more = device_.statistics().created_pipelines - pipelines) {
        compiled += format(" {} at size {} ({:.0f} ms);", more, i + 1, clock.milliseconds());
      }
      clock.lap();
      for (int again = 0; again < kKnownRuns; ++again) run(inputs);
      known_ms.push_back(clock.milliseconds() / kKnownRuns);
      if (i + 1 == kEarlySizes || i + 1 == sizes.size()) print_memory(i + 1);
    }
    std::cout << format("a new size: median {:.2f} ms, 90% within {:.2f}; the same size again: median {:.2f} ms\n",
                        quantile(first_ms, 0.5), quantile(first_ms, 0.9), quantile(known_ms, 0.5));
    std::cout << "pipelines compiled:" << compiled << '\n';
  }

  void time_each_step(std::span<const Shapes> sizes) {
    const std::vector<std::string> steps{"trace", "compile", "plan", "load", "record", "run", "release"};
    std::vector<std::vector<double>> samples(steps.size());
    for (const Shapes& shapes : sizes) {
      const std::vector<Tensor> inputs = inputs_of(shapes);
      Stopwatch clock;
      Graph graph = trace(inputs);
      const double trace_ms = clock.lap();
      std::unique_ptr<CompiledGraph> compiled = engine_.compile(std::move(graph));
      const Executable::Statistics made = compiled->executable().statistics();
      const double compile_ms = clock.lap() - made.plan_ms - made.load_ms - made.record_ms;
      compiled->run(inputs);
      const double run_ms = clock.lap();
      holder_ = std::move(compiled);
      const double times[] = {trace_ms, compile_ms, made.plan_ms, made.load_ms, made.record_ms, run_ms, clock.lap()};
      for (std::size_t step = 0; step < steps.size(); ++step) samples[step].push_back(times[step]);
    }
    std::cout << "its steps, in ms:";
    for (std::size_t step = 0; step < steps.size(); ++step) {
      std::cout << format(" {} {:.2f}", steps[step], quantile(samples[step], 0.5));
    }
    std::cout << '\n';
  }

  /// Whether its results stay the same.
  bool stay_at(const Shapes& shapes) {
    const std::vector<Tensor> inputs = inputs_of(shapes);
    const std::unique_ptr<CompiledGraph> compiled = engine_.compile(trace(inputs));
    const auto gpu_ms = [&] {
      compiled->executable().submit(Executable::Timing::On);
      return compiled->executable().wait().gpu_ms;
    };
    const Stopwatch clock;
    const std::vector<Tensor> first = compiled->run(inputs);
    std::vector<double> generic_ms{gpu_ms()}, specialised_ms;
    while (compiled->executable().statistics().generic_dispatches > 0 && clock.seconds() < kPatienceSeconds) {
      generic_ms.push_back(gpu_ms());
    }
    require(compiled->executable().statistics().generic_dispatches == 0, "its pipelines were never specialised");
    const double waited = clock.seconds();
    while (specialised_ms.empty() || clock.seconds() < waited + kSteadySeconds) specialised_ms.push_back(gpu_ms());
    const bool same = std::ranges::equal(first, compiled->run(inputs), [](const Tensor& a, const Tensor& b) {
      return std::ranges::equal(a.words(), b.words());
    });
    std::cout << format("{}: {:.3f} ms on the GPU, and {:.3f} ms once specialised after {:.2f} s, with {} bits\n",
                        to_string(shapes.front()), quantile(generic_ms, 0.5), quantile(specialised_ms, 0.5), waited,
                        same ? "the same" : "OTHER");
    return same;
  }

 private:
  std::vector<Tensor> inputs_of(const Shapes& shapes) const {
    std::vector<Tensor> inputs;
    for (const ModelInput& input : model_->summary().inputs) {
      inputs.push_back(seeded_tensor({input.dtype, shapes[inputs.size()]}, inputs.size()));
    }
    return inputs;
  }

  Graph trace(std::span<const Tensor> inputs) const {
    GraphBuilder builder;
    std::vector<ValueId> values;
    for (const Tensor& input : inputs) values.push_back(builder.input(input.type()));
    return builder.finish(model_->trace(builder, values).outputs);
  }

  void print_memory(std::size_t sizes) const {
    Index pages = 0, resident_pages = 0;
    std::ifstream("/proc/self/statm") >> pages >> resident_pages;
    std::cout << format("after {} sizes: {} MB resident, and {} MB in device buffers\n", sizes,
                        resident_pages * sysconf(_SC_PAGESIZE) >> 20, device_.statistics().allocated_bytes >> 20);
  }

  static DeviceOptions device_options() {
    const char* overrides = std::getenv("RUNNER_OVERRIDES");
    return {.overrides = overrides == nullptr ? "" : overrides};
  }

  ModelPtr model_;
  DevicePool devices_{model_, {}, device_options(), {}};
  Device& device_ = devices_.members().front()->device;
  Engine& engine_ = devices_.members().front()->engine;
  std::unique_ptr<CompiledGraph> holder_;  ///< Keeps the weights on the device, as a session's plans would.
};

int run_benchmark(std::span<const std::string> arguments) {
  const Path path = !arguments.empty() && arguments[0] == "--session" ? Path::Session : Path::Batcher;
  if (path == Path::Session) arguments = arguments.subspan(1);
  if (arguments.size() < 3) throw std::invalid_argument("usage: runner_sizes [--session] MODEL COUNT SHAPE...");
  Benchmark benchmark(arguments[0]);
  const std::vector<Shapes> sizes = draw_sizes(arguments.subspan(2), benchmark.input_count(), std::stoul(arguments[1]));
  if (sizes.size() <= kFirstFew) throw std::invalid_argument(format("it takes more than {} sizes", kFirstFew));
  benchmark.meet_new_sizes(sizes, path);
  benchmark.time_each_step(std::span(sizes).last(std::min(kDetailedSizes, sizes.size())));
  bool same = true;
  for (const Shapes& shapes : std::span(sizes).last(kLastingSizes)) same &= benchmark.stay_at(shapes);
  return same ? 0 : 1;
}

}  // namespace
}  // namespace runner

int main(int count, char** arguments) {
  try {
    return runner::run_benchmark(std::vector<std::string>(arguments + 1, arguments + count));
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 2;
  }
}
