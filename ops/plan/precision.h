#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/graph/tensor.h"

// What the compiler and the engine's guard tell each other about fp16's range. See docs/precision.md.
namespace runner {

enum class Hazard : std::uint8_t { Overflow, Underflow };

/// A layer whose values left fp16's range in a run. A plan with it holds them, and what they reach, in fp32.
struct Widening {
  std::string layer;
  Hazard hazard = Hazard::Overflow;
  bool operator==(const Widening&) const = default;
};

/// Each widening takes a run and a plan, so one after this many also widens all the layers that follow its own.
inline constexpr std::size_t kLocalWidenings = 3;
inline constexpr std::size_t kMostWidenings = kLocalWidenings + 3;

/// Whether the last of these widens the whole graph: it is the last that is allowed, or it was tried before in vain.
bool widens_everything(std::span<const Widening> widenings);

struct Caution {
  Index items = 1;                  ///< Stacked along the first axis of every input. Each is judged alone.
  std::vector<Widening> widenings;  ///< In the order that they were found.
};

/// Which item of a batch each element of a tensor belongs to. With none of these set, it serves them all.
struct Owners {
  Index stride = 0;    ///< Row-major element i belongs to item `i / stride % items`.
  Index item = -1;     ///< All of them belong to this one.
  bool mixed = false;  ///< It can't be told.
};

/// An output of a program whose largest magnitude is that of some value, and so tells whether fp16 suits it.
/// Those that the graph doesn't have come after its own.
struct Gauge {
  std::size_t output = 0;
  Owners owners;
  Widening remedy;
  float limit = 0;  ///< The value overflows above it, or underflows below it.
  /// The remedy has been applied, as this one of the widenings, and the gauge shows whether this run needed it too.
  std::optional<std::size_t> witness_of;
};

/// How a 16-bit program departs from its precision, and what must be watched.
struct PrecisionPlan {
  std::vector<Gauge> gauges;
  std::vector<std::string> fp32_layers;  ///< The products that run in fp32.
  bool narrows = false;                  ///< Something is left in 16 bits.
  std::string overflowing_weights;       ///< The first layer that is in fp32 because its weights are past fp16.
};

}  // namespace runner
