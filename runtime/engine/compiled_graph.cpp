#include <algorithm>
#include <cstring>
#include <set>

#include "core/base/arithmetic.h"
#include "core/base/error.h"
#include "core/base/parallel.h"
#include "core/base/stopwatch.h"
#include "ops/compile.h"
#include "runtime/engine/engine.h"

namespace runner {
namespace {

/// One core can't fill the bus, but starting another pays only for this much.
constexpr Index kWordsPerCopyThread = Index{1} << 20;

/// Calls `copy(first, count)` for parts that cover `words`.
template <typename Copy>
void copy_in_parts(Index words, const Copy& copy) {
  const std::size_t parts = divide_up(words, kWordsPerCopyThread);
  const auto copy_part = [&](std::size_t part) {
    const Index first = static_cast<Index>(part) * kWordsPerCopyThread;
    copy(first, std::min(kWordsPerCopyThread, words - first));
  };
  if (parts == 1) return copy_part(0);
  parallel_for(parts, copy_part);
}

std::vector<Tensor> outputs_of(const Executable& executable) {
  std::vector<Tensor> outputs;
  for (const TensorType& type : executable.program().output_types) {
    const std::span<const std::byte> bytes = executable.output(outputs.size());
    const std::span<std::uint32_t> words = outputs.emplace_back(type).words();
    copy_in_parts(std::ssize(words),
                  [&](Index first, Index count) { std::memcpy(&words[first], &bytes[first * 4], count * 4); });
  }
  return outputs;
}

}  // namespace

struct CompiledGraph::State {
  /// Fails if the precision was forced. Otherwise the caller goes on in fp32.
  void report_overflow(const std::string& layer, std::string_view what) {
    if (options.precision) {
      fail(Fault::Mismatch, {"precision", "; use {} auto or fp32"}, "{}: {} overflows {}", layer, what,
           to_string(target.precision));
    }
    if (options.warn && reported.insert(layer).second) {
      options.warn(format("{}: {} overflows {}, so this runs in fp32", layer, what, to_string(target.precision)));
    }
  }

  Program compile_in_fp32() const {
    Target wide = target;
    wide.precision = Precision::Fp32;
    return compile(graph, wide);
  }

  /// Waits for the run in flight, and returns the executable that has its right outputs.
  const Executable& finish() {
    overflowing_layer = fast->wait().overflowing_layer;
    if (overflowing_layer.empty()) return *fast;

    report_overflow(overflowing_layer, "a value");
    if (!in_fp32) in_fp32 = std::make_unique<Executable>(device, compile_in_fp32());
    in_fp32->copy_inputs_from(*fast);
    for (const auto& [index, values] : unrounded) in_fp32->write_input(index, 0, values.words());
    in_fp32->submit();
    in_fp32->wait();
    return *in_fp32;
  }

  Device& device;
  Graph graph;
  Target target;
  EngineOptions options;
  double compile_ms = 0;
  std::unique_ptr<Executable> fast, in_fp32;
  std::map<std::size_t, Tensor> unrounded;  ///< The inputs that `fast` holds in halves.
  std::string overflowing_layer;
  std::set<std::string> reported;
  Phases phases;
};

CompiledGraph::CompiledGraph(Device& device, Graph graph, Target target, EngineOptions options)
    : state_(new State{device, std::move(graph), std::move(target), std::move(options)}) {
  const Stopwatch clock;
  Program program = compile(state_->graph, state_->target);
  if (!program.overflowing_layer.empty()) {
    state_->report_overflow(program.overflowing_layer, "a weight");
    state_->target.precision = Precision::Fp32;
    program = state_->compile_in_fp32();
  }
  state_->compile_ms = clock.milliseconds();
  state_->fast = std::make_unique<Executable>(device, std::move(program));
}

CompiledGraph::~CompiledGraph() = default;

std::vector<Tensor> CompiledGraph::run(std::span<const Tensor> inputs) {
  Stopwatch clock;
  const std::vector<TensorType>& types = executable().program().input_types;
  require(inputs.size() == types.size(), "{} inputs were given, and {} are needed", inputs.size(), types.size());
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    const TensorType& given = inputs[index].type();
    const TensorType& needed = types[index];
    if (given.shape != needed.shape || is_integer(given.dtype) != is_integer(needed.dtype)) {
      fail(Fault::BadInput, "input {} is {} {}, and {} {} is needed", index, to_string(given.dtype),
           to_string(given.shape), to_string(needed.dtype), to_string(needed.shape));
    }
    write_input(index, inputs[index]);
  }
  state_->phases.upload_ms = clock.lap();
  submit();
  const Executable& finished = state_->finish();
  state_->phases.execute_ms = clock.lap();
  std::vector<Tensor> outputs = outputs_of(finished);
  state_->phases.download_ms = clock.lap();
  return outputs;
}

void CompiledGraph::write_input(std::size_t index, const Tensor& values, Index place) {
  const Program& program = executable().program();
  if (program.holds_halves(index) && values.size() == element_count(program.input_types[index].shape)) {
    state_->unrounded[index] = values;
  }
  copy_in_parts(values.size(), [&](Index first, Index count) {
    executable().write_input(index, place * values.size() + first, values.words().subspan(first, count));
  });
}

std::span<std::byte> CompiledGraph::input(std::size_t index) {
  return executable().input(index);
}

void CompiledGraph::submit() {
  executable().submit();
}

std::vector<Tensor> CompiledGraph::collect() {
  return outputs_of(state_->finish());
}

Executable& CompiledGraph::executable() {
  return *state_->fast;
}

Precision CompiledGraph::precision() const {
  return state_->target.precision;
}

const std::string& CompiledGraph::overflowing_layer() const {
  return state_->overflowing_layer;
}

const CompiledGraph::Phases& CompiledGraph::phases() const {
  return state_->phases;
}

double CompiledGraph::compile_ms() const {
  return state_->compile_ms;
}

}  // namespace runner
