// A model file through to its plan: verification, import, the host reference, lowering, weight packing and the arena.
#include "core/model/model.h"

#include <unistd.h>

#include <algorithm>
#include <numeric>

#include "core/base/text.h"
#include "core/builder/builder.h"
#include "core/graph/describe.h"
#include "core/reference/reference.h"
#include "formats/load.h"
#include "ops/compile.h"
#include "ops/plan/arena.h"
#include "tasks/files/file.h"
#include "tests/fuzz/fuzz.h"

namespace runner {
namespace {

/// A valid model may ask for any amount of work. Past these it is planned, but not computed.
constexpr Index kMostElements = Index{1} << 14;
constexpr double kMostOperations = 1 << 20;
constexpr Index kOpenExtent = 8;

double window_taps(const Node& node) {
  const Pool* pool = std::get_if<Pool>(&node.op);
  if (pool != nullptr) return static_cast<double>(pool->window.size[0]) * static_cast<double>(pool->window.size[1]);
  const RoiAlign* align = std::get_if<RoiAlign>(&node.op);
  return align != nullptr ? static_cast<double>(align->samples) * align->samples : 1;
}

/// The host reference, on a budget for all the graphs of one model.
class FrugalHost : public Evaluator {
 public:
  std::vector<Tensor> evaluate(const Graph& graph, std::span<const Tensor> inputs) override {
    for (const Value& value : graph.values) require(element_count(value.type.shape) <= kMostElements, "too large");
    for (const Node& node : graph.nodes) {
      operations_ += 1000 + flop_count(graph, node) +
                     window_taps(node) * static_cast<double>(element_count(graph.shape(node.output)));
    }
    require(operations_ <= kMostOperations, "too long");
    return HostEvaluator().evaluate(graph, inputs);
  }

 private:
  double operations_ = 0;
};

/// The least device, or one like a large GPU, with an option for each further bit of `kind`.
Target target_of_kind(std::uint64_t kind) {
  if (kind % 4 == 0) return {};
  const auto has = [kind](int option) { return (kind >> (2 + option) & 1) != 0; };
  Capabilities gpu{.narrow_storage = true,
                   .integer_dot = true,
                   .half_matrix = {16, 16, 16},
                   .int8_matrix = {16, 16, 32},
                   .subgroup_size = 32,
                   .max_threads = 1024,
                   .max_buffers = kBindingSlots,
                   .max_shared_bytes = 49152,
                   .family = *family_named("nvidia")};
  gpu.half_quads = gpu.int8_quads = has(0) ? Quads::Native : Quads::None;
  if (has(1)) gpu.winograd = Use::Always;
  Target target{.device = gpu, .precision = Precision::Fp16, .low_memory = has(2)};
  target.int8_activations = has(3);
  target.half_inputs = has(4);
  target.fold_all_strides = has(5);
  return target;
}

/// A temporary folder with a weight file, for the models that ask for one.
class Folder {
 public:
  Folder() {
    std::filesystem::create_directories(path_);
    std::string weights(4096, '\0');
    std::iota(weights.begin(), weights.end(), 1);
    write_file(path_ / "model.mnn.weight", weights);
  }
  ~Folder() { std::filesystem::remove_all(path_); }

  std::filesystem::path with_model(std::span<const std::byte> file) const {
    write_file(path_ / "model.mnn", as_text(file));
    return path_ / "model.mnn";
  }

 private:
  std::filesystem::path path_ = std::filesystem::temp_directory_path() / format("runner-fuzz-{}", getpid());
};

/// From memory if it can be, where ASan sees a read past the end.
ModelPtr load(std::span<const std::byte> file) {
  const LoadOptions options{.random_weights = 1, .allowance = kMostElements};
  try {
    return model_from_bytes({file.begin(), file.end()}, options);
  } catch (const Error& error) {
    if (std::string_view(error.what()).find("model in memory") == std::string_view::npos) throw;
  }
  static const Folder folder;
  return load_model(folder.with_model(file), options);
}

void plan(const Graph& graph, const Target& target) {
  const Program program = compile(graph, target);
  for (const Dispatch& dispatch : program.dispatches) {
    expect(dispatch.groups > 0 && dispatch.groups <= kMaxElements, "a grid fits a kernel's index");
    for (const Binding& binding : dispatch.bindings) {
      expect(binding.offset >= 0 && binding.offset < program.buffers.at(binding.buffer).bytes,
             "a binding starts in its buffer");
    }
  }
  const Arena arena = plan_arena(program, schedule_waves(program));
  expect(arena.bytes >= arena.largest_live_bytes, "the arena holds its live set");
  for (const Buffer& buffer : program.buffers) {
    if (buffer.role != Buffer::Role::Weights || buffer.bytes > 16 * kMostElements) continue;
    std::vector<std::byte> packed(buffer.bytes);
    buffer.fill(packed);
  }
}

void exercise(std::span<const std::byte> file) {
  const ModelPtr model = load(file);
  GraphBuilder builder;
  std::vector<ValueId> values;
  std::vector<Tensor> inputs;
  for (const ModelInput& input : model->summary().inputs) {
    TensorType type{input.dtype, input.shape};
    std::replace(type.shape.begin(), type.shape.end(), Index{-1}, kOpenExtent);
    values.push_back(builder.input(type));
    if (element_count(type.shape) <= kMostElements && inputs.size() < 64) inputs.emplace_back(type);
  }
  FrugalHost host;
  const RunTimeValues run_time{host, inputs};
  const bool has_inputs = inputs.size() == values.size();
  try {
    const Trace trace = model->trace(builder, values, {}, has_inputs ? &run_time : nullptr);
    const Graph graph = builder.finish(trace.outputs);
    plan(graph, target_of_kind(file.size() / 4));
    if (has_inputs && trace.host_steps.empty()) host.evaluate(graph, inputs);
  } catch (const NeedsRunTimeValues&) {
    expect(!has_inputs, "a trace uses the run-time values that it was given");
  }
}

}  // namespace
}  // namespace runner

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  runner::allowing_refusal([&] { runner::exercise(runner::fuzz_bytes(data, size)); });
  return 0;
}
