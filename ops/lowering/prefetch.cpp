#include "ops/lowering/prefetch.h"

#include <algorithm>
#include <cstdlib>

#include "runtime/base/arithmetic.h"

namespace runner {
namespace {

// Vulkan doesn't tell a cache's size, but it grows with the multiprocessors that it serves.
constexpr Index kCacheBytesPerUnit = Index{192} << 10;
constexpr Index kLineBytes = 64;
constexpr Index kMaxTurns = 4;

void warm(Dispatch& dispatch, BufferId weights, Index bytes) {
  const Index threads = std::ranges::find(dispatch.parameters, "THREADS", &Parameter::name)->bits;
  const Index turns = std::min(kMaxTurns, divide_up(bytes, kLineBytes * threads * dispatch.groups));
  dispatch.parameters.push_back({"WARMING_TURNS", static_cast<std::uint32_t>(turns)});
  dispatch.bindings.push_back({"upcoming", weights});
}

}  // namespace

void warm_weights_ahead(Program& program, const Capabilities& device) {
  const Index cache_bytes = kCacheBytesPerUnit * device.compute_units;
  Index total = 0;
  for (const Buffer& buffer : program.buffers) total += buffer.role == Buffer::Role::Weights ? buffer.bytes : 0;
  if (total <= cache_bytes || !getenv("PFL")) return;

  Dispatch* previous = nullptr;
  for (Dispatch& dispatch : program.dispatches) {
    // Whatever a long kernel reads first is gone from the cache by its end.
    const bool is_short = dispatch.bytes < static_cast<double>(cache_bytes) / 2;
    const auto w = std::ranges::find(dispatch.bindings, "w", &Binding::name);
    if (previous != nullptr && is_short && w != dispatch.bindings.end() && program.buffers[w->buffer].role == Buffer::Role::Weights) {
      warm(*previous, w->buffer, program.buffers[w->buffer].bytes);
      previous = nullptr;
    }
    if (!is_short) previous = nullptr;
    if (is_short && dispatch.kernel.ends_with("_quads_matrix")) previous = &dispatch;
  }
}

}  // namespace runner
