#include "runtime/vulkan/resident.h"

#include <algorithm>
#include <utility>

#include "core/base/arithmetic.h"
#include "core/base/fault.h"
#include "runtime/vulkan/commands.h"
#include "runtime/vulkan/state.h"

namespace runner {
namespace {

/// As much as a workspace's sentinels take, and as any device aligns a binding to.
constexpr Index kResidentMargin = 256;

}  // namespace

Resident::Resident(Device& device, Index elements)
    : elements_(round_up(std::max<Index>(elements, 1), 4)),
      buffer_(std::make_unique<DeviceBuffer>(device.state().allocator, Memory::Device,
                                             4 * elements_ + 2 * kResidentMargin)) {}

Resident::~Resident() = default;

Range Resident::range() const {
  return buffer_->range().part(kResidentMargin, 4 * elements_);
}

ResidentUpdates::ResidentUpdates(Device& device)
    : device_(device.state()), commands_(std::make_unique<Commands>(device_)) {}

ResidentUpdates::~ResidentUpdates() = default;

void ResidentUpdates::await() {
  if (phase_ != Phase::Submitted) return;
  commands_->wait();
  commands_->restart();
  phase_ = Phase::Idle;
}

Commands& ResidentUpdates::recording() {
  await();
  if (std::exchange(phase_, Phase::Recording) == Phase::Idle) {
    in_use_.clear();
    commands_->barrier(Stage::Device, Stage::Copies);
  }
  return *commands_;
}

void ResidentUpdates::copy(const ResidentPtr& from, const ResidentPtr& to, Index first, Index count) {
  if (count == 0) return;
  recording().copy(from->range().part(0, 4 * count), to->range().part(4 * first, 4 * count));
  in_use_.insert(in_use_.end(), {from, to});
}

void ResidentUpdates::fill(const ResidentPtr& to, std::uint32_t word) {
  recording().fill(to->range(), word);
  in_use_.push_back(to);
}

void ResidentUpdates::upload(const Tensor& values, const ResidentPtr& to) {
  if (values.size() == 0) return;
  const auto staging = std::make_shared<DeviceBuffer>(device_.allocator, Memory::Host, 4 * values.size());
  std::ranges::copy(values.bytes(), staging->range().mapped);
  recording().copy(staging->range().part(0, 4 * values.size()), to->range());
  in_use_.insert(in_use_.end(), {staging, to});
}

void ResidentUpdates::submit() {
  if (phase_ != Phase::Recording) return;
  commands_->barrier(Stage::Copies, Stage::Device);
  commands_->barrier(Stage::Copies, Stage::Host);
  commands_->finish();
  try {
    commands_->submit(Commands::Purpose::Transfer);
  } catch (const Error&) {
    commands_->restart();  // So that the next use fails in the same way.
    phase_ = Phase::Idle;
    throw;
  }
  phase_ = Phase::Submitted;
}

Tensor ResidentUpdates::download(const ResidentPtr& from, const TensorType& type) {
  Tensor values(type);
  if (values.size() == 0) return values;
  submit();
  const auto staging = std::make_shared<DeviceBuffer>(device_.allocator, Memory::Host, 4 * values.size());
  recording().copy(from->range().part(0, 4 * values.size()), staging->range());
  in_use_.insert(in_use_.end(), {from, staging});
  submit();
  await();
  std::copy_n(staging->range().mapped, values.bytes().size(), values.bytes().begin());
  return values;
}

}  // namespace runner
