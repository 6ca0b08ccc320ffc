#include "runtime/vulkan/download.h"

#include <cstring>

#include "core/base/arithmetic.h"
#include "core/base/copy_crew.h"
#include "runtime/vulkan/state.h"

namespace runner {
namespace {

constexpr Index kPlaceAlignment = 256;

Tensor copy_of(const TensorType& type, std::span<const std::byte> bytes) {
  Tensor copy(type);
  copy_in_parts(copy.size(), [&](std::size_t first, std::size_t count) {
    std::memcpy(&copy.words()[first], &bytes[first * 4], count * 4);
  });
  return copy;
}

}  // namespace

Download::Download(Device::State& device, const Program& program, const Workspace& workspace)
    : device_(device), program_(program), workspace_(workspace) {}

void Download::find_places() {
  places_.clear();
  landings_.clear();
  std::vector<Index> sizes;
  for (const BufferId buffer : std::span(program_.outputs).subspan(delivery_.left_behind)) {
    if (!workspace_.lands(buffer) || places_.contains(buffer)) continue;
    const Index bytes = round_up(program_.buffers[buffer].bytes, kPlaceAlignment);
    if (sizes.empty() || sizes.back() + bytes > device_.limits.max_allocation_bytes) sizes.push_back(0);
    places_[buffer] = {sizes.size() - 1, sizes.back()};
    sizes.back() += bytes;
  }
  for (const Index bytes : sizes) landings_.push_back(device_.landings.acquire(bytes));
}

// The device is busy with the inference meanwhile, so recording anew for each run costs no time.
void Download::submit(const Delivery& delivery) {
  delivery_ = delivery;
  find_places();
  if (places_.empty()) return;

  const bool alone = pace() == Pace::Alone;
  std::unique_ptr<Commands>& copies = commands();
  if (copies) {
    copies->restart();
  } else {
    copies = std::make_unique<Commands>(device_, 0, alone ? Queue::Compute : Queue::Transfer);
  }
  if (alone) copies->barrier(Stage::Device, Stage::Copies);
  for (const auto& [buffer, place] : places_) {
    const Range& output = workspace_.on_device(buffer);
    copies->copy(output, landings_[place.landing]->range.part(place.offset, output.bytes));
  }
  copies->barrier(Stage::Copies, Stage::Host);
  copies->finish();
  if (alone) copies->submit(Commands::Purpose::Transfer);
}

void Download::wait() {
  if (places_.empty()) return;
  // The host has seen the inference end, which orders the two queues without a semaphore.
  if (pace() == Pace::Overlapped) commands()->submit(Commands::Purpose::Transfer);
  commands()->wait(pace());
}

bool Download::settle() noexcept {
  return (!behind_ || behind_->settle()) && (!aside_ || aside_->settle());
}

std::span<const std::byte> Download::output(std::size_t index) const {
  if (index < delivery_.left_behind) return {};
  const Index bytes = element_count(program_.output_types.at(index).shape) * 4;
  const BufferId buffer = program_.outputs[index];
  if (!places_.contains(buffer)) return workspace_.on_host(buffer).span().first(bytes);
  const Place& place = places_.at(buffer);
  return landings_.at(place.landing)->range.part(place.offset, bytes).span();
}

std::vector<Tensor> Download::take() {
  std::vector<Tensor> outputs(delivery_.left_behind);
  for (const TensorType& type : std::span(program_.output_types).subspan(outputs.size())) {
    const auto place = places_.find(program_.outputs[outputs.size()]);
    const auto memory = place == places_.end() ? nullptr : landings_.at(place->second.landing)->memory;
    outputs.push_back(memory ? Tensor(type, {memory, memory.get() + place->second.offset})
                             : copy_of(type, output(outputs.size())));
  }
  landings_.clear();
  return outputs;
}

}  // namespace runner
