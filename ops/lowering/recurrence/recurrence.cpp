// The kernel of shaders/recurrence/recurrence.comp.
#include "ops/lowering/recurrence/recurrence.h"

#include <algorithm>

#include "core/base/arithmetic.h"
#include "core/base/format.h"
#include "ops/lowering/gemm/occupancy.h"
#include "ops/lowering/weights.h"

namespace runner {
namespace {

constexpr Index kUsualWeights = 64, kMostWeights = 96;  // In a thread's registers.
constexpr Index kOtherRegisters = 48;
constexpr Index kLeastTeam = 4, kSliceThreads = 256, kLoneThreads = 384;
constexpr Index kMostRows = 8, kMostAwaited = 16;
/// Steps times slices in one dispatch. It bounds the time of a workgroup that is left to compute every slice.
constexpr Index kMostTurns = 4096;

/// How threads share a layer.
struct Slicing {
  Index team = 1;  ///< Threads to a unit.
  Index runs = 1;  ///< Vectors of each gate's weights that one of them holds.
  Index threads = 1;
  Index slices = 1;  ///< Workgroups that divide the units.
  Index rows = 1;    ///< In a workgroup.

  Index groups(const RecurrenceSize& size) const { return slices * divide_up(size.rows, rows); }
};

std::optional<Slicing> choose_slicing(const RecurrenceSize& size, const Capabilities& device) {
  const Index subgroup = device.subgroup_size;
  if (subgroup < kLeastTeam || subgroup > device.max_threads) return std::nullopt;
  const auto with_weights = [&](Index weights, Index most_threads) {
    Slicing way{.team = kLeastTeam};
    const auto runs = [&] { return divide_up(size.units, 4 * way.team); };
    while (way.team < subgroup && 4 * runs() * size.gates > weights) way.team *= 2;
    way.runs = runs();
    way.threads = round_up(std::min({size.units * way.team, most_threads, Index{device.max_threads}}), subgroup);
    way.slices = divide_up(size.units * way.team, way.threads);
    return way;
  };
  // A lone workgroup passes its state on in shared memory, which is worth fuller registers.
  Slicing way = with_weights(kMostWeights, kLoneThreads);
  if (way.slices > 1) way = with_weights(kUsualWeights, kSliceThreads);

  // Slices wait for each other, so they must all run at once, and beside those of a layer's other direction.
  const auto is_crowded = [&] { return way.slices > 1 && 2 * way.groups(size) > device.compute_units; };
  while (is_crowded() && way.rows < std::min({size.rows, way.team, kMostRows})) way.rows *= 2;
  const Index words = way.rows * size.states * way.runs * way.team * 4;
  const bool fits =
      4 * way.runs * size.gates <= std::min(kMostWeights, most_registers(way.threads, device) - kOtherRegisters) &&
      8 * words + 8 <= device.max_shared_bytes && words <= kMostAwaited * way.threads;
  // Lone workgroups queue up for their rows, and a long queue is slower than products of all rows at once.
  const Index most_groups = way.slices == 1 ? 4 * device.compute_units : device.software ? 0 : device.compute_units;
  return fits && way.groups(size) <= most_groups ? std::optional(way) : std::nullopt;
}

/// Marks every state as not there yet.
void clear_states(Lowering& lowering, const View& states) {
  constexpr Index kBytes = 16;
  const BufferId ones =
      lowering.weights(Hasher().add(std::string_view("absent state")).finish(), kBytes,
                       [](std::span<std::byte> memory) { std::ranges::fill(memory, std::byte{0xFF}); });
  copy(lowering, {ones, Storage::Fp32, 0, states.shape, Strides(states.rank())}, states);
}

Index operand_blocks(const Recurrence& recurrence) {
  Index blocks = 0;
  for (const Step& step : recurrence.cell) {
    const Index operand = step.a - 1 - std::ssize(recurrence.states);
    if (step.op == ScalarOp::Input && operand >= 0) blocks |= Index{1} << (4 * operand + step.b);
  }
  return blocks;
}

View weights_in_lines(Lowering& lowering, ValueId weights) {
  View view = lowering.view(weights);
  if (!lowering.constant_in(view.buffer)) return view;
  const View lines = view.reshaped({view.shape[1], 1, 1, view.shape[2]}).value();
  return pack_weights(lowering, lines, Storage::Fp32, view.shape[2]).reshaped(view.shape).value();
}

}  // namespace

bool can_run_recurrence(const RecurrenceSize& size, const Capabilities& device) {
  return size.operands <= room_for_operands(1 + size.states, device) && choose_slicing(size, device).has_value();
}

void lower(Lowering& lowering, const Node& node, const Recurrence& recurrence) {
  const View w = weights_in_lines(lowering, node.inputs[0]);
  const Shape& shape = lowering.graph().shape(node.output);
  const RecurrenceSize size{shape[1], w.shape[2], w.shape[1] / w.shape[2], std::ssize(recurrence.states)};
  const Slicing way = choose_slicing(size, lowering.device()).value();
  // Workgroups hand each other their states through the result, so it is in fp32 whatever its readers need.
  const View y = lowering.scratch(shape, Storage::Fp32, row_major(3));
  lowering.set_view(node.output, y);
  if (way.slices > 1) clear_states(lowering, y);

  const Index most_steps = std::max<Index>(kMostTurns / way.slices, 1);
  for (Index first = 0; first < shape[0]; first += most_steps) {
    const Index steps = std::min(most_steps, shape[0] - first);
    Result result{{y.sliced(0, first, steps)}, recurrence.cell};
    for (const ValueId operand : std::span(node.inputs).subspan(1 + size.states)) {
      const View view = lowering.view(operand);
      result.views.push_back(view.shape[0] == 1 ? view : view.sliced(0, first, steps));
    }
    Launch launch("recurrence", way.threads);
    launch.read("w", w).result(result, 1, Access::Update).set("OPERAND_BLOCKS", operand_blocks(recurrence));
    for (Index part = 0; part < size.states; ++part) {
      const View state = first == 0 ? lowering.view(node.inputs[1 + part])
                                    : y.sliced(0, first - 1, 1).sliced(2, part * size.units, size.units);
      launch.read(format("first{}", part), state, 1)
          .set(ParameterName("STATE_STEP").numbered(part), recurrence.states[part]);
    }
    launch.set("STEPS", steps).set("BATCH", size.rows).set("UNITS", size.units).set("GATES", size.gates);
    launch.set("STATES", size.states).set("TEAM", way.team).set("RUNS", way.runs).set("ROWS", way.rows);
    Dispatch dispatch = launch.set("SUBGROUP", lowering.device().subgroup_size).hold("w_").in_groups(way.groups(size));
    dispatch.flops = 2.0 * static_cast<double>(steps * size.rows) * static_cast<double>(element_count(w.shape));
    dispatch.variant = format("{} slices x {} rows", way.slices, way.rows);
    lowering.add(std::move(dispatch));
  }
}

}  // namespace runner
