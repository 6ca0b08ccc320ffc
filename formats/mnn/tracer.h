#pragma once

#include "core/model/host_values.h"
#include "formats/common/random.h"
#include "formats/common/unrolling.h"
#include "formats/mnn/file.h"

namespace runner::from_mnn {

struct TensorList;

/// What one of the file's tensors is during a trace.
struct Operand {
  ValueId value = -1;  ///< -1 for an input that is left out.
  /// Values are dense, in their listed axis order. The tag only tells some ops what the axes mean.
  Layout layout = Layout::Nchw;
  ValueId codes = -1;                      ///< The int8 form of an annotated tensor, if an op has made it.
  std::shared_ptr<const TensorList> list;  ///< For a TensorArray, whose `value` means nothing.
  bool operator==(const Operand&) const = default;
};

/// Walks a file's ops, and has each add its primitives to a graph.
class Tracer {
 public:
  Tracer(const File& model, GraphBuilder& builder, HostValues& host_values)
      : file(model), graph(builder), host(host_values) {}

  /// `inputs` match the scope's. Gives the operands of `results`, which `schedule` must be for.
  std::vector<Operand> run(const Scope& scope, const Schedule& schedule, std::span<const Operand> inputs,
                           std::span<const int> results);

  /// The values of these on the host. Unless constants give them, that is a host step of `layer`.
  /// `also_live` are further values that the caller will go on using.
  std::vector<Tensor> values_of(std::span<const ValueId> wanted, std::string_view layer,
                                std::span<const ValueId> also_live = {});
  /// See `HostValues::compute`.
  std::vector<ValueId> compute(std::span<const ValueId> arguments, std::string_view layer, HostFunction function);

  /// A tensor of the scope that is running, for ops that work in place.
  Operand& tensor(int id) { return frames_.back()->tensors[id]; }
  /// Counts the work of reading an op's lists and names once more, as on each trip of a loop.
  void count_rereading(const mnn::Op& op);

  const File& file;
  GraphBuilder& graph;
  HostValues& host;
  StepCounter steps{graph, file.options.allowance, file.stored_bytes()};
  RandomSource random{file.options.seed};

  /// What an op made of one value, for the later trips of a loop.
  std::map<std::pair<const mnn::Op*, ValueId>, ValueId> derived;

 private:
  struct Frame {
    const Schedule& schedule;
    std::vector<Operand> tensors;
    std::vector<int> made;  ///< The tensors that have values, less some that no op will read again.
    int position = 0;
  };
  struct Outcome {
    std::vector<Operand> inputs, outputs;
  };

  void add_live(std::vector<ValueId>& live);
  void run_op(const Scope& scope, const mnn::Op& op, Frame& frame);

  std::vector<Frame*> frames_;
  /// Of ops in subgraphs. One whose inputs haven't changed since the last trip is not traced again, unless it
  /// draws random numbers.
  std::unordered_map<const mnn::Op*, Outcome> last_outcomes_;
  std::unordered_map<const mnn::Op*, Index> parameter_bytes_;
};

}  // namespace runner::from_mnn
