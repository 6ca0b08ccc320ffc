// The kernels of shaders/lines/lines.glsl.
#include <algorithm>
#include <bit>

#include "core/base/arithmetic.h"
#include "core/base/error.h"
#include "ops/lowering/general.h"

namespace runner {
namespace {

constexpr int kAxes = 6;
constexpr Index kMaxTurns = 8;    // Vectors that a thread holds in registers.
constexpr Index kNeighbours = 8;  // Threads that read adjacent memory, so that whole cache sectors are used.

/// One bit an axis.
using AxisSet = unsigned;

bool contains(AxisSet axes, int axis) {
  return ((axes >> axis) & 1) != 0;
}

/// A kernel's tensors in six axes, of which x's fastest is last.
struct Lines {
  View x;
  Result result;
  AxisSet axes = 0;
  Index strands = 0;  ///< If not 0, so many neighbouring lines are parts of one: see `in_strands`.

  bool across() const { return !contains(axes, kAxes - 1); }
  bool interleaved() const { return across() || strands > 0; }
  int lanes() const { return x.has_vectors(kAxes - 1, 4) && x.shape.back() > 1 ? 4 : 1; }
  Index count() const { return units_of(~axes); }
  Index units() const { return units_of(axes); }

  Index units_of(AxisSet chosen) const {
    Index product = 1;
    for (int axis = 0; axis < kAxes; ++axis) {
      if (contains(chosen, axis)) product *= axis == kAxes - 1 ? divide_up(x.shape[axis], lanes()) : x.shape[axis];
    }
    return product;
  }
};

/// There are several only if more than six axes refuse to merge.
std::vector<Lines> arrange(const View& x, const Result& result, AxisSet axes) {
  Order order = x.order();
  if (!order.empty()) {
    std::stable_partition(order.begin(), order.end() - 1, [axes](int axis) { return !contains(axes, axis); });
  }
  // A made-up view that moves only along the line keeps its axes from merging with the others, and marks them after.
  Shape line_shape = x.shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (!contains(axes, axis)) line_shape[axis] = 1;
  }
  Result all = result;
  all.views.insert(all.views.end(), {x, lay_out(line_shape, x.storage, order)});
  for (View& view : all.views) view = view.broadcast(x.shape);

  std::vector<Lines> pieces;
  for (const std::vector<View>& views : fit_axes(all.permuted(order).views, 0, x.rank(), kAxes)) {
    const View& marker = views.back();
    if (marker.offset != 0) fail(Fault::Unsupported, "a reduction over more than {} scattered axes", kAxes - 1);
    Lines lines{views[views.size() - 2], {{views.begin(), views.end() - 2}, result.expression}};
    for (int axis = 0; axis < kAxes; ++axis) lines.axes |= marker.strides[axis] != 0 ? 1U << axis : 0;
    pieces.push_back(std::move(lines));
  }
  return pieces;
}

std::vector<Lines> arrange(Lowering& lowering, const Node& node, AxisSet axes) {
  const View x = lowering.view(node.inputs[0]);
  // Contiguous lines cost the same wherever they go, and row-major order makes any later reshape free.
  const bool rows = x.rank() > 0 && x.strides.back() == 1 && axes == 1U << (x.rank() - 1);
  const Order order = lowering.preferred_order(node.output, rows ? row_major(x.rank()) : x.order());
  return arrange(x, lowering.result(node, order), axes);
}

/// How threads share the lines.
struct Teams {
  Index size = 1;
  Index per_group = 1;
  Index chunks = 1;  ///< Teams to a line.

  Index loads_each(const Lines& lines) const { return divide_up(lines.units(), size * chunks); }
  Index groups(const Lines& lines) const { return divide_up(lines.count() * chunks, per_group); }
};

Index subgroup_size(const Capabilities& device) {
  return device.narrow_storage ? std::max(device.subgroup_size, 1) : 1;
}

Index most_line_threads(const Capabilities& device) {
  return std::bit_floor<unsigned>(std::min(device.max_threads, subgroup_size(device) > 1 ? 1024 : 128));
}

Index neighbouring_teams(const Lines& lines) {
  return lines.interleaved() ? std::min<Index>(std::bit_ceil<std::uint64_t>(lines.count()), kNeighbours) : 1;
}

/// The smallest teams that hold a line in registers and keep the device busy.
Teams choose_teams(const Lines& lines, const Capabilities& device) {
  const Index units = lines.units();
  const Index busy = device.compute_units * 512;
  const Index most = most_line_threads(device);
  Teams teams{.per_group = neighbouring_teams(lines)};
  while (teams.per_group > 2 && 2 * teams.groups(lines) < device.compute_units &&
         units * teams.per_group > most * kMaxTurns) {
    teams.per_group /= 2;
  }
  const auto turns_allowed = [&] {
    if (!lines.across() && teams.size < kNeighbours) return Index{1};
    return lines.count() * teams.size < busy ? kMaxTurns / 2 : kMaxTurns;
  };
  while (teams.size * teams.per_group < most && teams.loads_each(lines) > turns_allowed()) teams.size *= 2;
  // A GPU starts only about one workgroup a cycle, so very many threads need larger ones.
  const Index threads = lines.count() * teams.size;
  const Index wanted = threads < busy ? 64 : threads < 8 * busy ? 128 : 256;
  const Index least = std::max(std::min(wanted, most), subgroup_size(device));
  teams.per_group = std::max(teams.per_group, least / teams.size);
  return teams;
}

/// A few long lines would leave most of the device idle, which costs more than a second dispatch.
bool is_worth_chunking(const Lines& lines, const Capabilities& device) {
  const Teams whole = choose_teams(lines, device);
  return whole.loads_each(lines) > 2 * kMaxTurns && 2 * whole.groups(lines) < device.compute_units;
}

Teams choose_chunks(const Lines& lines, const Capabilities& device) {
  Teams teams{.per_group = neighbouring_teams(lines)};
  teams.size = 128 / teams.per_group;
  const Index enough = divide_up(16 * device.compute_units, teams.groups(lines));
  teams.chunks = std::min(divide_up(teams.loads_each(lines), kMaxTurns), enough);
  return teams;
}

/// Only a team's size and spacing decide the order of a sum. So workgroups and rounds can have one size for most lines.
GenericForm generic_lines(const Lines& lines, const Teams& teams, Index loads, const Capabilities& device) {
  const Index own_threads = teams.size * teams.per_group;
  const Index threads = std::max(own_threads, std::min<Index>(256, most_line_threads(device)));
  const Index turns = teams.chunks > 1 || device.software ? 1 : kMaxTurns / 2;  // A chunk must be whole rounds.
  Launch launch({}, threads);
  launch.set("TEAMS", teams.per_group).set("TURNS", turns).set("ROUNDS", divide_up(loads, turns));
  return launch.as_generic(divide_up(teams.groups(lines), threads / own_threads));
}

void add_dispatch(Lowering& lowering, std::string kernel, const Lines& lines, const Teams& teams,
                  const std::function<void(Launch&)>& configure) {
  const Index rounds = divide_up(teams.loads_each(lines), kMaxTurns);
  const Index turns = divide_up(teams.loads_each(lines), rounds);
  Launch launch(std::move(kernel), teams.size * teams.per_group);
  launch.set_extents(lines.x.shape).set("LANES", lines.lanes()).set("LINE_AXES", lines.axes);
  launch.set("LINES", lines.count()).set("UNITS", lines.units()).set("WORK_ITEMS", lines.count() * teams.chunks);
  launch.set("TEAM", teams.size).set("ROUNDS", rounds).set("TURNS", turns);
  launch.set("INTERLEAVED", lines.interleaved()).set("SUBGROUP", subgroup_size(lowering.device()));
  configure(launch.read("x", lines.x, lines.lanes()).result(lines.result, lines.lanes()));
  Dispatch dispatch = launch.in_groups(teams.groups(lines));
  dispatch.generic = generic_lines(lines, teams, rounds * turns, lowering.device());
  dispatch.variant = format("{}x{}", teams.per_group, teams.size);
  lowering.add(std::move(dispatch));
}

void lower_lines(Lowering& lowering, const Node& node, const std::string& kernel, AxisSet axes,
                 const std::function<void(Launch&)>& configure) {
  for (const Lines& lines : arrange(lowering, node, axes)) {
    add_dispatch(lowering, kernel, lines, choose_teams(lines, lowering.device()), configure);
  }
}

/// Scratch memory for one number a chunk. The chunks are a new first axis.
View line_totals(Lowering& lowering, const Lines& lines, Index chunks) {
  Shape shape{chunks};
  for (int axis = 0; axis < kAxes; ++axis) shape.push_back(contains(lines.axes, axis) ? 1 : lines.x.shape[axis]);
  const Storage storage = lines.x.storage >= Storage::Int32 ? Storage::Int32 : Storage::Fp32;
  return lowering.scratch(shape, storage, row_major(kAxes + 1), lines.across() ? 4 : 1);
}

/// The first position along the first axis, without that axis.
View part_of(const View& view) {
  return view.sliced(0, 0, 1).reshaped({view.shape.begin() + 1, view.shape.end()}).value();
}

void reduce_lines(Lowering& lowering, const Lines& lines, Combine how, Index divisor) {
  if (!is_worth_chunking(lines, lowering.device())) {
    add_dispatch(lowering, "reduce", lines, choose_teams(lines, lowering.device()),
                 [&](Launch& launch) { launch.set("HOW", how).set("DIVISOR", divisor); });
    return;
  }
  const Teams teams = choose_chunks(lines, lowering.device());
  const View totals = line_totals(lowering, lines, teams.chunks);
  add_dispatch(lowering, "reduce", {lines.x, {{part_of(totals)}, {}}, lines.axes}, teams, [&](Launch& launch) {
    launch.set("HOW", how).set("DIVISOR", 1).set("CHUNK_STRIDE", totals.strides[0]);
  });
  Result result = lines.result;
  for (View& view : result.views) {
    view.shape = totals.sliced(0, 0, 1).shape;
    view.strides.insert(view.strides.begin(), 0);
  }
  for (const Lines& rest : arrange(totals, result, 1)) reduce_lines(lowering, rest, how, divisor);
}

/// A group's few channels would use only a part of each cache line. So each of their units starts a line of its own,
/// a strand, and neighbouring threads take neighbouring strands. Lines of any other kind stay as they are.
Lines in_strands(const Lines& lines) {
  constexpr Index kLongRun = 64;
  const Index run = lines.x.shape.back(), lanes = lines.lanes();
  if (lines.across() || run >= kLongRun || run % lanes != 0 || lines.x.shape[0] != 1) return lines;
  Shape shape(lines.x.shape.begin() + 1, lines.x.shape.end() - 1);
  shape.insert(shape.end(), {run / lanes, lanes});
  constexpr AxisSet kLastAxis = 1U << (kAxes - 1);
  return {lines.x.reshaped(shape).value(), lines.result.split(shape), (lines.axes & ~kLastAxis) >> 1 | kLastAxis,
          run / lanes};
}

/// Chunks of whole rounds, for about two workgroups a compute unit.
Teams large_chunks(const Lines& lines, const Capabilities& device) {
  Teams teams{.per_group = neighbouring_teams(lines)};
  teams.size = std::min<Index>(256, most_line_threads(device)) / teams.per_group;
  const Index wanted = std::max<Index>(2 * device.compute_units / teams.groups(lines), 1);
  const Index loads = divide_up(teams.loads_each(lines), wanted);
  teams.chunks = divide_up(teams.loads_each(lines), round_up(loads, loads > kMaxTurns ? kMaxTurns : 2));
  return teams;
}

/// See shaders/lines/moments.glsl. Every workgroup reads the moments of all its lines' chunks, so both are few.
void normalize_in_chunks(Lowering& lowering, const Lines& lines, const Normalize& normalize) {
  const Teams teams = large_chunks(lines, lowering.device());
  const Index strands = std::max<Index>(lines.strands, 1);
  const Index floats = lines.count() * teams.chunks * (lines.across() && lines.lanes() > 1 ? 12 : 4);
  const View moments = lowering.scratch({floats}, Storage::Fp32, row_major(1));
  add_dispatch(lowering, "moments", {lines.x, {{moments}, {}}, lines.axes, lines.strands}, teams,
               [&](Launch& launch) { launch.set("SUBTRACT_MEAN", normalize.subtract_mean); });
  add_dispatch(lowering, "normalize_chunks", lines, teams, [&](Launch& launch) {
    launch.set("SUBTRACT_MEAN", normalize.subtract_mean).set_float("EPSILON", normalize.epsilon);
    launch.read("moments", moments).set("STRANDS", strands).set("PARTS", strands * teams.chunks);
  });
}

}  // namespace

void lower(Lowering& lowering, const Node& node, const Reduce& reduce) {
  constexpr std::array kHow{kSum, kSum, kProduct, kLargest, kSmallest};
  const Shape& from = lowering.graph().shape(node.inputs[0]);
  const Shape& to = lowering.graph().shape(node.output);
  AxisSet axes = 0;
  for (std::size_t axis = 0; axis < to.size(); ++axis) axes |= to[axis] == 1 ? 1U << axis : 0;
  const Index divisor = reduce.kind == Reduce::Kind::Mean ? element_count(from) / element_count(to) : 1;
  for (const Lines& lines : arrange(lowering, node, axes)) {
    reduce_lines(lowering, lines, kHow[static_cast<int>(reduce.kind)], divisor);
  }
}

void lower(Lowering& lowering, const Node& node, const ArgReduce& arg_reduce) {
  lower_lines(lowering, node, "arg_reduce", 1U << arg_reduce.axis,
              [&](Launch& launch) { launch.set("WANT_LARGEST", arg_reduce.largest); });
}

void lower(Lowering& lowering, const Node& node, const Softmax& softmax) {
  lower_lines(lowering, node, "softmax", 1U << softmax.axis, [](Launch&) {});
}

void lower(Lowering& lowering, const Node& node, const Normalize& normalize) {
  const Shape& shape = lowering.graph().shape(node.output);
  const Index length = element_count({shape.begin() + normalize.first_axis, shape.begin() + normalize.end_axis});
  const AxisSet axes = (1U << normalize.end_axis) - (1U << normalize.first_axis);
  for (const Lines& lines : arrange(lowering, node, axes)) {
    const Lines strands = in_strands(lines);
    if (is_worth_chunking(lines, lowering.device()) ||
        (strands.interleaved() && choose_teams(lines, lowering.device()).loads_each(lines) > 2 * kMaxTurns)) {
      normalize_in_chunks(lowering, strands, normalize);
      continue;
    }
    add_dispatch(lowering, "normalize", lines, choose_teams(lines, lowering.device()), [&](Launch& launch) {
      launch.set("SUBTRACT_MEAN", normalize.subtract_mean).set_float("EPSILON", normalize.epsilon);
      launch.set_float("LENGTH", static_cast<float>(length));
    });
  }
}

}  // namespace runner
