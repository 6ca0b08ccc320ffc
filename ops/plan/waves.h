#pragma once

#include "ops/plan/program.h"

namespace runner {

/// Positions in `Program::dispatches` that may run at the same time. One barrier separates a wave from the next.
using Wave = std::vector<int>;

/// Whether dispatches that touch different parts of one buffer may share a wave. The validation layer can't tell
/// the parts apart, so under it they take turns.
enum class SharedBuffers : std::uint8_t { Together, InTurn };

/// The fewest waves that respect every `Binding::access`.
std::vector<Wave> schedule_waves(const Program& program, SharedBuffers shared = SharedBuffers::Together);

}  // namespace runner
