#include <algorithm>
#include <set>

#include "app/commands.h"
#include "app/inputs.h"
#include "app/log.h"
#include "app/setup.h"
#include "app/spelling.h"
#include "core/base/byte_size.h"
#include "core/base/text.h"
#include "core/builder/builder.h"
#include "core/graph/describe.h"
#include "formats/load.h"
#include "ops/compile.h"
#include "ops/plan/arena.h"
#include "tasks/files/json.h"
#include "tasks/input/sample.h"

namespace runner {
namespace {

constexpr int kInfoVersion = 1;

using Rows = std::vector<std::vector<std::string>>;

/// What tracing tells, once the inputs' shapes are known.
struct Analysis {
  std::vector<TensorType> outputs;
  std::vector<std::string> host_steps;
  std::optional<double> flops;
  std::optional<Index> weight_bytes, activation_bytes;
  Precision precision = Precision::Fp16;
  std::string gap;  ///< Why some of the above is missing.
};

/// Gives zeros for the values that a host step asks for. That finds the steps without the cost of running the model.
class ZeroEvaluator : public Evaluator {
 public:
  std::vector<Tensor> evaluate(const Graph& graph, std::span<const Tensor>) override {
    std::vector<Tensor> outputs;
    outputs.reserve(graph.outputs.size());
    for (const ValueId output : graph.outputs) outputs.push_back(zeros(graph.type(output)));
    return outputs;
  }

  Tensor zeros(const TensorType& type) {
    elements_ += element_count(type.shape);
    require(elements_ <= kMaxGeneratedElements, "their tensors are too large to follow");
    return Tensor(type);
  }

 private:
  Index elements_ = 0;
};

void measure_memory(Analysis& analysis, const Graph& graph, const EngineFlags& flags) {
  const EngineOptions options = engine_options(flags);
  analysis.precision = options.precision.value_or(Precision::Fp16);
  Target target{.precision = analysis.precision, .fuse = options.fuse, .low_memory = options.low_memory};
  target.device.narrow_storage = true;
  target.device.bfloat = analysis.precision == Precision::Bf16;
  target.device.max_binding_bytes = Index{1} << 32;
  const Program program = compile(graph, target);
  Index weights = 0, activations = plan_arena(program, schedule_waves(program)).bytes;
  std::set<Digest> seen;
  for (const Buffer& buffer : program.buffers) {
    if (buffer.role == Buffer::Role::Weights && seen.insert(buffer.content).second) weights += buffer.bytes;
    if (buffer.role == Buffer::Role::Input || buffer.role == Buffer::Role::Output) activations += buffer.bytes;
  }
  analysis.weight_bytes = weights;
  analysis.activation_bytes = activations;
}

void find_host_steps(Analysis& analysis, const Model& model, const std::vector<TensorType>& types,
                     const Options& options) {
  try {
    ZeroEvaluator evaluator;
    std::vector<Tensor> inputs;
    inputs.reserve(types.size());
    for (const TensorType& type : types) inputs.push_back(evaluator.zeros(type));
    analysis.host_steps = model.run(evaluator, inputs, options.tensors.wanted).trace.host_steps;
  } catch (const Error& error) {
    log_detail("later host steps may be missing: {}", error.what());
  }
}

Analysis analyse(const Model& model, std::vector<TensorType> types, const Options& options) {
  if (!model.summary().unsupported.empty()) return {.gap = "the model has unsupported ops"};
  GraphBuilder builder;
  std::vector<ValueId> inputs;
  for (TensorType& type : types) {
    if (type.shape.size() > 1 && type.shape.front() < 0) type.shape.front() = 1;
    if (std::ranges::count(type.shape, -1) > 0) return {.gap = "an input's shape is open; give --shape or --size"};
    inputs.push_back(builder.input(type));
  }
  Analysis analysis;
  try {
    const Graph graph = builder.finish(model.trace(builder, inputs, options.tensors.wanted).outputs);
    for (const ValueId output : graph.outputs) analysis.outputs.push_back(graph.type(output));
    analysis.flops = 0;
    for (const Node& node : graph.nodes) *analysis.flops += flop_count(graph, node);
    measure_memory(analysis, graph, options.engine);
  } catch (const NeedsRunTimeValues& need) {
    analysis = {.host_steps = {need.layer}, .gap = "they depend on the data"};
    find_host_steps(analysis, model, types, options);
  }
  return analysis;
}

struct Description {
  const ModelSummary& summary;
  std::vector<TensorType> inputs;
  std::vector<std::string> output_names;
  Analysis analysis;
  std::string task, preprocessing;
  bool preprocessing_is_guessed = false;
  Index label_count = 0, weight_count = 0, weight_bytes = 0;
  std::vector<std::string> encodings;  ///< Of the weights, each once.
  std::map<std::string, Index> ops;
};

std::string readable_count(double count) {
  for (const auto& [size, prefix] : {std::pair{1e12, "T"}, {1e9, "G"}, {1e6, "M"}, {1e3, "k"}}) {
    if (count >= size) return format("{:.2f} {}", count / size, prefix);
  }
  return format("{:.0f}", count);
}

std::string_view order_name(const ModelInput& input) {
  return input.shape.size() != 4 ? "" : input.order == AxisOrder::Nhwc ? "NHWC" : "NCHW";
}

Rows overview(const Description& description) {
  const ModelSummary& summary = description.summary;
  const Analysis& analysis = description.analysis;
  Rows rows;
  const auto add = [&](const char* name, const std::string& value) {
    if (!value.empty()) rows.push_back({name, value});
  };
  add("task", description.task.empty() ? "none is named; --task or a sidecar gives one" : description.task);
  if (description.label_count > 0) add("labels", std::to_string(description.label_count));
  add(description.preprocessing_is_guessed ? "pictures (a guess)" : "pictures", description.preprocessing);
  add("source", summary.source_framework);
  add("converter", summary.converter_version);
  add("weights", summary.weightless ? "none in the file; 'runner bench --random-weights' can time it"
                                    : format("{}, {} in the file", readable_count(description.weight_count),
                                             byte_size(description.weight_bytes)));
  add("stored as", join(description.encodings, "; "));
  if (analysis.flops) add("FLOPs", readable_count(*analysis.flops));
  if (analysis.weight_bytes) {
    add("device memory", format("{} of weights and {} of activations, in {}", byte_size(*analysis.weight_bytes),
                                byte_size(*analysis.activation_bytes), to_string(analysis.precision)));
  }
  if (!analysis.gap.empty()) add("FLOPs and memory", "unknown: " + analysis.gap);
  add("host steps", !analysis.host_steps.empty() ? join(analysis.host_steps) : analysis.flops ? "none" : "");
  if (summary.unsupported.empty()) add("unsupported", "none");
  return rows;
}

Rows layer_rows(const ModelSummary& summary) {
  Rows rows;
  for (const ModelLayer& layer : summary.layers) {
    if (layer.type == "Const" && layer.weight_count <= kMaxRank) continue;  // Arithmetic on shapes.
    const bool names_its_tensor = layer.outputs.size() == 1 && layer.outputs.front() == layer.name;
    const std::string weights = layer.encoding.empty() ? ""
                                                       : format("{} of {}, {}", readable_count(layer.weight_count),
                                                                layer.encoding, byte_size(layer.weight_bytes));
    auto& row = rows.emplace_back(std::vector{layer.name, layer.type});
    if (!weights.empty() || !names_its_tensor) row.push_back(weights);
    if (!names_its_tensor) row.push_back("gives " + join(layer.outputs));
  }
  return rows;
}

std::string to_text(const Description& description, bool with_layers) {
  const ModelSummary& summary = description.summary;
  Rows inputs, outputs, ops;
  for (std::size_t i = 0; i < summary.inputs.size(); ++i) {
    const TensorType& type = description.inputs[i];
    inputs.push_back({summary.inputs[i].name, describe_shape(type.shape), std::string(to_string(type.dtype)),
                      std::string(order_name(summary.inputs[i]))});
  }
  for (std::size_t i = 0; i < description.output_names.size(); ++i) {
    auto& row = outputs.emplace_back(1, description.output_names[i]);
    if (i >= description.analysis.outputs.size()) continue;
    const TensorType& type = description.analysis.outputs[i];
    row.insert(row.end(), {to_string(type.shape), std::string(to_string(type.dtype))});
  }
  for (const auto& [type, count] : description.ops) ops.push_back({type, std::to_string(count)});
  Rows unsupported;
  for (const std::string& line : summary.unsupported) unsupported.push_back({line});

  const auto section = [](std::string_view heading, const Rows& rows) {
    return rows.empty() ? "" : format("\n{}\n{}", heading, table(rows, "  "));
  };
  const std::string text = section("inputs", inputs) + section("outputs", outputs) + '\n' +
                           table(overview(description)) + section("unsupported", unsupported) + section("ops", ops) +
                           (with_layers ? section("layers", layer_rows(summary)) : "");
  return text.substr(1);
}

template <typename T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

Json to_json(const Description& description) {
  const ModelSummary& summary = description.summary;
  const Analysis& analysis = description.analysis;
  Json inputs = Json::array(), outputs = Json::array(), layers = Json::array();
  for (std::size_t i = 0; i < summary.inputs.size(); ++i) {
    const TensorType& type = description.inputs[i];
    inputs.push_back({{"name", summary.inputs[i].name},
                      {"shape", type.shape},
                      {"dtype", to_string(type.dtype)},
                      {"order", order_name(summary.inputs[i])}});
  }
  for (std::size_t i = 0; i < description.output_names.size(); ++i) {
    Json& output =
        outputs.emplace_back(Json{{"name", description.output_names[i]}, {"shape", nullptr}, {"dtype", nullptr}});
    if (i < analysis.outputs.size())
      output.update({{"shape", analysis.outputs[i].shape}, {"dtype", to_string(analysis.outputs[i].dtype)}});
  }
  for (const ModelLayer& layer : summary.layers) {
    layers.push_back({{"name", layer.name},
                      {"type", layer.type},
                      {"outputs", layer.outputs},
                      {"encoding", layer.encoding},
                      {"weights", layer.weight_count},
                      {"weight_bytes", layer.weight_bytes}});
  }
  return {{"version", kInfoVersion},
          {"source", summary.source_framework},
          {"converter", summary.converter_version},
          {"inputs", inputs},
          {"outputs", outputs},
          {"task", description.task},
          {"labels", description.label_count},
          {"preprocessing", description.preprocessing},
          {"preprocessing_is_guessed", description.preprocessing_is_guessed},
          {"ops", description.ops},
          {"weights", description.weight_count},
          {"weight_bytes", description.weight_bytes},
          {"weightless", summary.weightless},
          {"flops", or_null(analysis.flops)},
          {"memory",
           {{"precision", to_string(analysis.precision)},
            {"weight_bytes", or_null(analysis.weight_bytes)},
            {"activation_bytes", or_null(analysis.activation_bytes)}}},
          {"host_steps", analysis.host_steps},
          {"unsupported", summary.unsupported},
          {"metadata", summary.metadata},
          {"layers", layers}};
}

}  // namespace

int info_command(const Options& options) {
  // A model without weights still has shapes and costs, which any weights will show.
  const ModelPtr loaded = load_model(options.model, {.random_weights = 0, .blank_weights = true});
  const Model& model = *loaded;
  const std::vector<ModelNotes> notes = gather_notes(model, options);
  const SampleReader reader(model, input_settings(model, options), notes);
  const ModelSummary& summary = model.summary();

  Description description{.summary = summary,
                          .inputs = reader.types(),
                          .output_names = options.tensors.wanted.empty() ? summary.outputs : options.tensors.wanted,
                          .task = task_of(notes),
                          .label_count = std::ssize(labels_of(notes))};
  description.analysis = naming_errors(options.model, [&] { return analyse(model, description.inputs, options); });
  if (const Preprocessing* preprocessing = reader.preprocessing()) {
    description.preprocessing = as_flags(*preprocessing);
    description.preprocessing_is_guessed = preprocessing->guessed;
  }
  for (const ModelLayer& layer : summary.layers) {
    ++description.ops[layer.type];
    description.weight_count += layer.weight_count;
    description.weight_bytes += layer.weight_bytes;
    const bool is_listed = std::ranges::count(description.encodings, layer.encoding) > 0;
    if (!is_listed && !layer.encoding.empty() && layer.weight_count > kMaxRank)
      description.encodings.push_back(layer.encoding);
  }
  print(options.json ? json_line(to_json(description)) : to_text(description, options.list_layers));
  return summary.unsupported.empty() ? 0 : static_cast<int>(Fault::Unsupported);
}

}  // namespace runner
