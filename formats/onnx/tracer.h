#pragma once

#include "core/model/host_values.h"
#include "formats/common/random.h"
#include "formats/common/unrolling.h"
#include "formats/onnx/file.h"

namespace runner::from_onnx {

struct Coding;

/// What one of the file's tensors is during a trace. It has a value, a stored tensor or items, unless it is left out.
struct Operand {
  ValueId value = -1;
  ElementType type = ElementType::Float32;
  const StoredTensor* stored = nullptr;               ///< It is decoded only if an op asks for its value.
  std::shared_ptr<const std::vector<Operand>> items;  ///< Of a sequence.
  bool may_saturate = false;  ///< It comes of arithmetic on integers that are wider than the int32 that holds them.

  // Other forms of the value, which suit some readers better. Whatever none reads is dropped from the graph.
  ValueId codes = -1;                    ///< An 8-bit tensor as Int8, for which unsigned values are lowered by 128.
  ValueId rows = -1;                     ///< A product as its kernel gives it: [rows, columns, 1, 1].
  std::shared_ptr<const Coding> coding;  ///< What it was dequantised from.

  bool is_present() const { return value >= 0 || stored != nullptr || items; }
};

/// Walks a file's nodes, and has each add its primitives to a graph.
class Tracer {
 public:
  Tracer(const File& model, GraphBuilder& builder, HostValues& host_values)
      : file(model), graph(builder), host(host_values) {}

  /// Gives the schedule's results. The scope sees the tensors of the one that is running.
  std::vector<Operand> run(const Scope& scope, const Schedule& schedule, std::span<const Operand> inputs);

  ValueId value_of(const Operand& operand);
  /// The constant that `make` gives, once for all traces. `source` lasts as long as the file, `role` stands for what is
  /// made of it, and `bytes` is the size of that, unless it is bounded by the file's.
  ValueId weights(const void* source, Index role, Index bytes, const std::function<ConstantPtr()>& make);
  /// An attribute of a node that is running, which its function's call may give. Null if there is none.
  const Attribute* find_attribute(const FileNode& node, std::string_view name) const;
  /// Adds the values that the trace will go on using.
  void add_live(std::vector<ValueId>& live) const;

  const File& file;
  GraphBuilder& graph;
  HostValues& host;
  StepCounter steps{graph, file.options.allowance, file.stored_bytes()};
  RandomSource random{file.options.seed};

 private:
  struct Frame {
    const Scope& scope;
    std::unordered_map<Name, Operand> tensors;
  };

  Operand look_up(Name name) const;
  std::vector<Operand> run_node(const FileNode& node);

  std::vector<Frame*> frames_;
  std::vector<const FileNode*> calls_;  ///< Of the functions that are running.
  std::map<std::pair<const void*, Index>, ValueId> weights_;
};

/// Adds an operand's values, which for a sequence are its items'.
void add_values(const Operand& operand, std::vector<ValueId>& values);

}  // namespace runner::from_onnx
