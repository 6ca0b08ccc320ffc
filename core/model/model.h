#pragma once

#include <filesystem>
#include <map>
#include <optional>

#include "core/base/fault.h"
#include "core/graph/graph.h"
#include "core/model/limits.h"

namespace runner {

/// The order of a tensor's axes, as the file tags it. NC4HW4 is exchanged as NCHW.
enum class AxisOrder : std::uint8_t { Nchw, Nhwc };

struct ModelInput {
  std::string name;
  DType dtype = DType::Float32;
  Shape shape;  ///< -1 where the file leaves an extent open.
  AxisOrder order = AxisOrder::Nchw;
  bool may_have_rows = false;  ///< Its first extent is 1, which may stand for an open one.
  bool takes_one_row = false;  ///< Its format could have said otherwise, so more rows are never one sequence.
};

/// What a file says of an input or an output, where that is more than its `DType`.
struct Declaration {
  ElementType type = ElementType::Float32;
  std::optional<Shape> shape;           ///< -1 where an extent is open. None if the rank is open too.
  std::vector<std::string> axis_names;  ///< One for each axis, and empty unless it is open and has a name.
};

struct ModelLayer {
  std::string name;
  std::string type;      ///< The format's name for the op.
  std::string encoding;  ///< Of its weights, as "fp16" or "int4 asymmetric, blocks of 32". Empty without weights.
  Index weight_count = 0;
  Index weight_bytes = 0;            ///< In the file.
  std::vector<std::string> outputs;  ///< Tensor names.
  bool in_subgraph = false;          ///< Its tensors can't be asked for.
  bool is_needed = false;            ///< By the outputs of its graph.
};

/// What a file says about itself. No shape is needed to know it.
struct ModelSummary {
  std::filesystem::path path;  ///< Empty for a model in memory.
  std::vector<ModelInput> inputs;
  std::vector<std::string> outputs;
  std::vector<ModelLayer> layers;
  std::vector<std::string> unsupported;  ///< One line for each kind of op that we can't run.
  std::string source_framework, converter_version, biz_code;
  std::map<std::string, std::string> metadata;
  bool weightless = false;
  bool caches_attention = false;  ///< Its attention layers can keep their keys and values from run to run.
  std::string format = "MNN";
  std::map<std::string, Declaration> declarations;  ///< By tensor name. An .mnn file has none.
  std::string graph_name, description, graph_description, domain;
  Index version = 0;                              ///< Its author's.
  std::vector<std::filesystem::path> side_files;  ///< Those that hold its weights.

  /// The declared type of the tensor of that name, or else its dtype.
  ElementType element_type(const std::string& name, DType dtype) const;
  /// A result as users are given it. See `Tensor::declared_as`.
  Tensor as_declared(const std::string& name, const Tensor& values) const;
};

struct LoadOptions {
  /// For the random numbers that a model draws. They are the same in every run.
  std::uint64_t seed = 0;
  /// Fills a weightless model with non-zero weights from this seed. Without it, tracing such a model fails.
  std::optional<std::uint64_t> random_weights;
  /// Random weights are nearly all zeros, which take no memory. That is enough to tell shapes and costs.
  bool blank_weights = false;
  /// The elements that a trace may compute on the host, however small the file is. Other limits are multiples of it.
  Index allowance = kMaxGeneratedElements;
  /// Told, by any trace, of something doubtful that doesn't stop the model from running.
  Listener warn;
  /// Inputs of any shape go through the graph as it is written, even if that mixes their rows.
  bool trust_shapes = false;
};

/// How a trace gets values that only a run can tell: a loop's condition, a computed shape, the boxes to suppress.
struct RunTimeValues {
  Evaluator& evaluator;
  std::span<const Tensor> inputs;  ///< One for each input of the builder's graph.
};

/// Thrown by a trace that needs run-time values, and was given none.
struct NeedsRunTimeValues {
  std::string layer;
};

struct Trace {
  std::vector<ValueId> outputs;
  std::vector<AxisOrder> output_orders;
  std::vector<std::string> host_steps;  ///< The layers that needed run-time values, each once.
};

class GraphBuilder;
class HostValues;

/// A verified file of any format. Weights are decoded once, and shared by every trace. Several threads may use it.
class Model {
 public:
  virtual ~Model() = default;

  virtual const ModelSummary& summary() const = 0;
  /// Stands for the file's content, external weights included.
  virtual Digest digest() const = 0;
  /// Fails with `Fault::Unsupported`, listing every unsupported op.
  void require_supported() const;

  /// Adds the model's computation on `inputs` to a graph. `wanted` names any tensors; empty means the outputs.
  /// If it has host steps, the graph holds only for these run-time values. The builder's graph then has further
  /// inputs, and `run` is the simpler way.
  Trace trace(GraphBuilder& builder, std::span<const ValueId> inputs, std::span<const std::string> wanted = {},
              const RunTimeValues* run_time = nullptr) const;
  Trace trace(GraphBuilder& builder, HostValues& host, std::span<const ValueId> inputs,
              std::span<const std::string> wanted) const;
  /// As `trace`, with no care for the rows of an input that `may_have_rows`.
  Trace trace_as_written(GraphBuilder& builder, HostValues& host, std::span<const ValueId> inputs,
                         std::span<const std::string> wanted) const;

  struct Result {
    std::vector<Tensor> outputs;
    Trace trace;
  };
  /// Traces and evaluates, segment by segment. It suits any model, but traces anew on every call.
  Result run(Evaluator& evaluator, std::span<const Tensor> inputs, std::span<const std::string> wanted = {}) const;

 private:
  /// What a format provides: the outputs of a trace, and their orders. There is one input for each of the summary's.
  virtual Trace add_to(GraphBuilder& builder, HostValues& host, std::span<const ValueId> inputs,
                       std::span<const std::string> wanted) const = 0;
};

using ModelPtr = std::shared_ptr<const Model>;

}  // namespace runner
