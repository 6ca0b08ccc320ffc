#include "runtime/batch/sequence.h"

#include <algorithm>
#include <cmath>

#include "core/base/error.h"

namespace runner {
namespace {

bool are_finite(std::span<const Tensor> outputs) {
  return std::ranges::all_of(outputs, [](const Tensor& output) {
    return is_integer(output.dtype()) || std::ranges::all_of(output.floats(), [](float x) { return std::isfinite(x); });
  });
}

}  // namespace

Sequence::Sequence(const StatefulModel& model, const DevicePool& devices, const Listener& warn, bool refuses_nonfinite)
    : member_(*devices.members().front()),
      session_(model, member_.engine, warn),
      refuses_nonfinite_(refuses_nonfinite) {
  if (devices.members().size() > 1) fail(Fault::Usage, "state can't be shared among several devices");
}

Sequence::Turn Sequence::take_turn() {
  const std::scoped_lock lock(mutex_);
  return {&*turns_.insert(issued_++).first, [this](const Index* turn) {
            const std::scoped_lock ending(mutex_);
            turns_.erase(turns_.find(*turn));
            turn_ended_.notify_all();
          }};
}

void Sequence::with_session(Turn turn, const std::function<void(StatefulSession&)>& action) {
  const Turn held = std::move(turn);
  {
    std::unique_lock lock(mutex_);
    turn_ended_.wait(lock, [&] { return *turns_.begin() == *held; });
  }
  const std::scoped_lock lock(member_.mutex);
  action(session_);
}

Outcome Sequence::run(Turn turn, std::span<const Feed> item, std::span<const std::string> wanted) {
  Outcome outcome;
  with_session(std::move(turn), [&](StatefulSession& session) {
    Model::Result result =
        session.run(to_tensors(item, member_.engine), wanted, refuses_nonfinite_ ? are_finite : nullptr);
    outcome = {std::move(result.outputs), std::move(result.trace.output_orders)};
  });
  for (const Tensor& output : outcome.outputs) outcome.types.push_back(output.type());
  return outcome;
}

}  // namespace runner
