#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "core/base/hash.h"
#include "core/graph/graph.h"
#include "ops/plan/parameter.h"
#include "ops/plan/precision.h"

namespace runner {

/// A position in `Program::buffers`.
using BufferId = int;

/// A block of device memory that kernels bind whole.
struct Buffer {
  enum class Role : std::uint8_t {
    Scratch,  ///< Lives in the arena from its first writer to its last reader.
    Weights,  ///< Filled once, and shared by every program with the same `content`.
    Input,    ///< The host writes it: dense, row-major, and four bytes an element unless it `holds_halves`.
    Output,   ///< The host reads it, in the same form. No kernel reads it.
  } role = Role::Scratch;
  Index bytes = 0;            ///< A positive multiple of 16.
  bool holds_halves = false;  ///< An input that the host rounds to fp16 as it writes it.
  std::string name;
  Digest content;
  /// Writes every byte of the weights. It may read them too, and runs beside other buffers' fills.
  std::function<void(std::span<std::byte>)> fill;
  ResidentPtr resident;  ///< The memory of an input or an output that the host doesn't see.
};

enum class Access : std::uint8_t {
  Read,    ///< Waits for the buffer's earlier writers.
  Write,   ///< Writes elements that no other dispatch has written, so it waits for nothing.
  Update,  ///< May overwrite: waits for the buffer's earlier readers and writers.
};

/// A buffer bound to the tensor `name` of a kernel (see shaders/common/tensor.glsl).
struct Binding {
  std::string name;
  BufferId buffer = 0;
  Index offset = 0;  ///< In elements. It is a push constant, so that equal layers share a pipeline.
  Access access = Access::Read;
};

/// How a dispatch runs on its kernel's generic build, which serves all sizes with one pipeline and gives the same bits.
/// See shaders/common/kernel.glsl.
struct GenericForm {
  std::vector<Parameter> changes;  ///< They come after the dispatch's own parameters.
  Index groups = 1;
};

/// One kernel launch, over a one-dimensional grid.
struct Dispatch {
  std::string kernel;  ///< The shader's file name, without ".comp".
  std::vector<Parameter> parameters;
  std::vector<Binding> bindings;
  Index groups = 1;
  std::optional<GenericForm> generic;  ///< Set if `Target::sizes_vary`.
  int subgroup_size = 0;               ///< As in `Capabilities`.

  // For messages, profiles and tuning.
  std::string layer;
  double flops = 0;
  double bytes = 0;                   ///< Each operand read once, and the result written once.
  std::string variant;                ///< The tile or path that was chosen, as "64x64x32".
  std::string problem;                ///< Equal for dispatches that one variant suits. Empty if there is no choice.
  std::vector<std::string> variants;  ///< The choices, likeliest first.
  std::string layer_problem;          ///< Equal for layers that one `Alternative` suits. Empty if none can apply.
};

/// A compiled graph. Running the dispatches in order computes it.
struct Program {
  std::vector<Buffer> buffers;
  std::vector<Dispatch> dispatches;
  std::vector<BufferId> inputs, outputs;
  std::vector<TensorType> input_types, output_types;
  PrecisionPlan precision;

  bool holds_halves(std::size_t input) const { return buffers[inputs.at(input)].holds_halves; }
};

/// A kernel declares each buffer in one of this many slots. Only those that a dispatch binds count against the device.
/// Slot 0 is the dispatch's own status word, which the kernel sets to 1 if a finite value overflowed fp16.
/// The last holds the sizes of a generic build.
inline constexpr int kBindingSlots = 14;
/// Those two, which no `Binding` names.
inline constexpr int kImplicitBindings = 2;

struct PushConstants {
  std::int32_t first_group;  ///< A large grid is launched in pieces.
  std::int32_t offsets[kBindingSlots];
};

}  // namespace runner
