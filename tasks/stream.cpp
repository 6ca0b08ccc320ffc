#include "tasks/stream.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "core/base/arithmetic.h"
#include "core/base/error.h"
#include "core/base/parallel.h"

namespace runner {
namespace {

/// One uploading, one on the device, one downloading, and one to take up the jitter between them.
constexpr Index kLanesPerDevice = 4;
/// Lanes also compile, which is most of their work when sizes keep changing.
constexpr Index kLanesForOpenSizes = 8;
constexpr Index kLargestBatchOfOpenSizes = 32;
/// How far ahead to look for items of equal size.
constexpr Index kReachForOpenSizes = 2048;
/// A layer keeps a compute unit busy for longer than its dispatch takes once it makes about this many elements there.
constexpr Index kElementsPerComputeUnit = 8192;

/// The first axis doesn't count, as it is mostly one that stands for the batch.
bool has_open_size(const TensorType& type) {
  return !type.shape.empty() && std::ranges::count(std::span(type.shape).subspan(1), -1) > 0;
}

/// Enough work to fill a large GPU is about 64 pictures of 224 x 224.
Index batch_for_fixed_sizes(const std::vector<TensorType>& types) {
  constexpr Index kLargest = 64, kElements = kLargest * 3 * 224 * 224;
  Index elements = 1;
  for (const TensorType& type : types) {
    Shape shape = type.shape;
    std::ranges::replace(shape, -1, 1);
    elements += element_count(shape);
  }
  return static_cast<Index>(
      std::bit_floor<std::uint64_t>(std::clamp<Index>(divide_up(kElements, elements), 1, kLargest)));
}

}  // namespace

StreamPlan plan_stream(const StreamRequest& request, const DevicePool* devices) {
  const Index count = std::max<Index>(request.count.value_or(kMaxElements), 1);
  const Index workers = std::min(count, request.threads.value_or(usable_cores()));
  if (devices == nullptr || count == 1) return {.stream = {workers, 32 * workers}};

  const Capabilities& device = devices->members().front()->engine.target().device;
  const Index device_count = std::ssize(devices->members()), share = divide_up(count, device_count);
  const bool open = std::ranges::any_of(request.inputs, has_open_size);
  BatchSettings batches{.size = request.batch.value_or(1), .automatic = !request.batch};
  if (batches.automatic && !device.software) {
    batches.size = open ? kLargestBatchOfOpenSizes : batch_for_fixed_sizes(request.inputs);
    if (open) batches.layer_elements = kElementsPerComputeUnit * device.compute_units;
    // Each new size costs a compilation, which a few items would not repay.
    if (share < 4 * batches.size) batches.size = 1;
    // A source of unknown length may wait for each answer, and would then pay for a whole batch of each size.
    if (open && !request.count) batches.size = 1;
  }
  const Index most_lanes = open && !device.software ? kLanesForOpenSizes : kLanesPerDevice;
  const Index lanes = std::clamp<Index>(share / (8 * batches.size), 1, most_lanes);
  batches.lanes_per_device = static_cast<int>(lanes);
  // A batch of open sizes is often far smaller than its bound, since its items are large.
  const Index per_lane = batches.layer_elements ? 1 : batches.size;
  const Index window = per_lane * lanes * device_count + 2 * batches.size + 4 * workers;
  return {batches, {workers, window, open && batches.size > 1 ? kReachForOpenSizes : 0}};
}

AnyStream::AnyStream(Batcher* batcher, const StreamSettings& settings) : batcher_(batcher), settings_(settings) {
  for (Index i = 0; i < settings.workers; ++i) workers_.emplace_back([this] { work(); });
}

AnyStream::~AnyStream() {
  wind_down();
  Lock lock(mutex_);
  ending_ = true;
  work_added_.notify_all();
  item_done_.wait(lock, [&] { return batched_ == 0 && starting_ == 0; });
  update_hurry();
}

bool AnyStream::room_is_free() const {
  const Index under_way = std::ssize(slots_);
  if (closed_ || under_way < settings_.window) return true;
  return under_way < settings_.reach && std::ssize(unstarted_) < settings_.workers && !slots_.front().done;
}

bool AnyStream::has_room() const {
  const Lock lock(mutex_);
  return room_is_free();
}

/// When nothing is on its way to the batches that are being filled, waiting for them to fill could take for ever.
void AnyStream::update_hurry() {
  const bool starved = batched_ > 0 && unstarted_.empty() && starting_ == 0;
  if (batcher_ == nullptr || starved == hurrying_) return;
  hurrying_ = starved;
  starved ? batcher_->begin_hurry() : batcher_->end_hurry();
}

bool AnyStream::push(ItemPtr item) {
  Lock lock(mutex_);
  room_made_.wait(lock, [&] { return room_is_free(); });
  if (closed_) return false;
  slots_.push_back({std::move(item)});
  unstarted_.push_back(&slots_.back());
  update_hurry();
  work_added_.notify_one();
  return true;
}

void AnyStream::close(const std::exception_ptr& failure) {
  const Lock lock(mutex_);
  closed_ = true;
  if (failure) failure_ = failure;
  room_made_.notify_all();
  item_done_.notify_all();
}

void AnyStream::wind_down() {
  close();
  const Lock lock(mutex_);
  for (; !unstarted_.empty(); unstarted_.pop_back()) slots_.pop_back();
  update_hurry();
  item_done_.notify_all();
}

/// Takes an item's next step, and tells whether that was its last.
bool AnyStream::advance(Slot& slot, bool finishing) {
  StreamItem& item = *slot.item;
  try {
    if (!finishing) {
      return !item.start([this, &slot](Outcome outcome) {
        const Lock lock(mutex_);
        slot.outcome = std::move(outcome);
        --batched_;
        update_hurry();
        if (!slot.starting) inferred_.push_back(&slot);
        work_added_.notify_one();
        if (ending_) item_done_.notify_all();
      });
    }
    if (slot.outcome->failure) std::rethrow_exception(slot.outcome->failure);
    item.finish(*std::exchange(slot.outcome, std::nullopt));
  } catch (const Error& error) {
    item.fail(error);
  } catch (const std::bad_alloc&) {
    item.fail(Error(Fault::DeviceFailed, "out of host memory"));
  } catch (const std::exception& error) {
    item.fail(Error(Fault::Internal, format("internal error: {}", error.what())));
  }
  return true;
}

void AnyStream::work() {
  Lock lock(mutex_);
  while (true) {
    work_added_.wait(lock, [&] { return ending_ || !inferred_.empty() || !unstarted_.empty(); });
    if (ending_) return;
    const bool finishing = !inferred_.empty();
    std::deque<Slot*>& queue = finishing ? inferred_ : unstarted_;
    Slot& slot = *queue.front();
    queue.pop_front();
    if (!finishing) {
      slot.starting = true;
      ++starting_;
      ++batched_;
      if (settings_.reach > 0) room_made_.notify_one();
    }
    lock.unlock();
    const bool done = advance(slot, finishing);
    lock.lock();
    if (!finishing) {
      slot.starting = false;
      --starting_;
      if (done) --batched_;
      if (slot.outcome) inferred_.push_back(&slot);
      update_hurry();
    }
    slot.done = done;
    if (ending_ || (done && &slot == &slots_.front())) item_done_.notify_all();
  }
}

std::optional<std::vector<AnyStream::ItemPtr>> AnyStream::take(std::chrono::milliseconds patience) {
  Lock lock(mutex_);
  item_done_.wait_for(lock, patience, [&] { return slots_.empty() ? closed_.load() : slots_.front().done; });
  if (slots_.empty() && closed_) {
    if (failure_) std::rethrow_exception(failure_);
    return std::nullopt;
  }
  std::vector<ItemPtr> items;
  for (; !slots_.empty() && slots_.front().done; slots_.pop_front()) items.push_back(std::move(slots_.front().item));
  room_made_.notify_all();
  return items;
}

}  // namespace runner
