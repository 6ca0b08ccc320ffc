#include "app/dataset/pipeline.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "app/log.h"
#include "core/base/arithmetic.h"
#include "core/base/parallel.h"
#include "core/base/text.h"

namespace runner {
namespace {

/// One being filled, one on the device, and one to take up the jitter between them.
constexpr Index kLanesPerDevice = 3;

/// Enough work to fill a large GPU is about 64 pictures of 224 x 224.
Index automatic_batch(const std::vector<TensorType>& types, const DevicePool& devices) {
  constexpr Index kLargest = 64, kElements = kLargest * 3 * 224 * 224;
  if (devices.members().front()->engine.target().device.software) return 1;
  Index elements = 1;
  for (const TensorType& type : types) {
    // Items of many shapes can't share a batch.
    if (!type.shape.empty() &&
        std::any_of(type.shape.begin() + 1, type.shape.end(), [](Index extent) { return extent < 0; }))
      return 1;
    Shape shape = type.shape;
    std::ranges::replace(shape, -1, 1);
    elements += element_count(shape);
  }
  return static_cast<Index>(
      std::bit_floor<std::uint64_t>(std::clamp<Index>(divide_up(kElements, elements), 1, kLargest)));
}

BatchSettings choose_batches(const DatasetFlags& flags, const Items& items, const SampleReader& reader,
                             const DevicePool* devices) {
  BatchSettings settings{.size = parse_integer(flags.batch).value_or(0), .automatic = flags.batch == "auto"};
  if (!settings.automatic && (settings.size < 1 || settings.size > kMaxBatch)) {
    fail(Fault::Usage, "--batch takes auto, or a number from 1 to {}, not '{}'", kMaxBatch, flags.batch);
  }
  if (!items.is_dataset() || devices == nullptr) return {};
  const Index share =
      divide_up(std::max<Index>(1, items.count().value_or(kMaxElements)), std::ssize(devices->members()));
  if (settings.automatic) {
    // Each new size costs a compilation, which a few items would not repay.
    settings.size = automatic_batch(reader.types(), *devices);
    if (share < 4 * settings.size) settings.size = 1;
  }
  settings.lanes_per_device = static_cast<int>(std::clamp<Index>(share / (8 * settings.size), 1, kLanesPerDevice));
  return settings;
}

}  // namespace

Pipeline::Pipeline(const Model& model, const Options& options, Items& items, const SampleReader& reader,
                   const Responder& responder, const DevicePool* devices)
    : items_(items), reader_(reader), responder_(responder) {
  BatchSettings batches = choose_batches(options.dataset, items, reader, devices);
  const Index workers =
      std::clamp<Index>(items.count().value_or(kMaxElements), 1, options.dataset.threads.value_or(usable_cores()));
  const Index lanes =
      batches.lanes_per_device * (devices != nullptr && items.is_dataset() ? std::ssize(devices->members()) : 1);
  window_ = batches.size * (lanes + 2) + (devices != nullptr ? 4 : 32) * workers;
  batches.explain = [](const std::string& message) { log_detail("{}", message); };
  if (devices != nullptr) batcher_.emplace(model, options.tensors.wanted, *devices, batches);
  threads_.emplace_back([this] { feed(); });
  for (Index i = 0; i < workers; ++i) threads_.emplace_back([this] { work(); });
}

Pipeline::~Pipeline() {
  wind_down();
  const Lock lock(mutex_);
  closing_ = true;
  work_added_.notify_all();
}

void Pipeline::wind_down() {
  const Lock lock(mutex_);
  winding_down_ = true;
  issued_ -= std::ssize(waiting_);
  waiting_.clear();
  room_made_.notify_one();
  work_added_.notify_all();
}

void Pipeline::feed() {
  std::exception_ptr failure;
  try {
    while (std::optional<std::string> path = items_.next([this] { return winding_down_.load(); })) {
      Lock lock(mutex_);
      room_made_.wait(lock, [&] { return winding_down_ || issued_ - taken_ < window_; });
      if (winding_down_) break;
      waiting_.push_back({.position = issued_++, .path = std::move(*path)});
      work_added_.notify_one();
    }
  } catch (...) {
    failure = std::current_exception();
  }
  const Lock lock(mutex_);
  feeder_failure_ = failure;
  feeding_ = false;
  record_added_.notify_one();
}

void Pipeline::work() {
  Lock lock(mutex_);
  while (!closing_) {
    const bool finishing = !inferred_.empty();
    std::deque<Job>& queue = finishing ? inferred_ : waiting_;
    if (queue.empty()) {
      if (starting_ == 0 && std::exchange(needs_flush_, false) && batcher_) {
        // Nothing is on its way to the batch that is being filled, so waiting for it to fill could take for ever.
        lock.unlock();
        batcher_->flush();
        lock.lock();
      } else {
        work_added_.wait(lock);
      }
      continue;
    }
    Job job = std::move(queue.front());
    queue.pop_front();
    const std::int64_t position = job.position;
    starting_ += finishing ? 0 : 1;
    lock.unlock();
    std::optional<Record> record = attempt(job, [&] { return finishing ? finish(job) : start(job); });
    job = {};
    lock.lock();
    starting_ -= finishing ? 0 : 1;
    needs_flush_ |= !finishing;
    if (!record) continue;
    records_.emplace(position, std::move(*record));
    if (position == taken_) record_added_.notify_one();
  }
}

template <typename Step>
std::optional<Record> Pipeline::attempt(Job& job, Step step) {
  try {
    return step();
  } catch (const Error& error) {
    return responder_.failure(job.path, error);
  } catch (const std::bad_alloc&) {
    return responder_.failure(job.path, Error(Fault::DeviceFailed, "out of host memory"));
  } catch (const std::exception& error) {
    return responder_.failure(job.path, Error(Fault::Internal, format("internal error: {}", error.what())));
  }
}

/// Gives a record only if the item needs no device.
std::optional<Record> Pipeline::start(Job& job) {
  if (std::optional<Record> record = responder_.recall(job.path)) return record;
  const Sample sample = reader_.read(job.path);
  if (!batcher_) return responder_.readable(job.path);
  job.inference.framing = sample.framing;
  job.inference.sound = sample.sound;
  if (responder_.needs_pictures()) job.inference.picture = sample.picture;
  batcher_->add(sample.feeds, [this, job](Outcome outcome) mutable {
    job.outcome = std::move(outcome);
    const Lock lock(mutex_);
    inferred_.push_back(std::move(job));
    work_added_.notify_one();
  });
  return std::nullopt;
}

Record Pipeline::finish(Job& job) {
  Outcome& outcome = job.outcome;
  if (outcome.failure) std::rethrow_exception(outcome.failure);
  if (outcome.must_run_alone) outcome = batcher_->run_alone(reader_.read(job.path).feeds);
  for (const Tensor& output : outcome.outputs) job.inference.outputs.push_back({.tensor = output});
  job.inference.orders = outcome.orders;
  return responder_.respond(job);
}

std::optional<std::vector<Record>> Pipeline::take(std::chrono::milliseconds patience) {
  Lock lock(mutex_);
  const auto ended = [&] { return !feeding_ && taken_ == issued_; };
  record_added_.wait_for(lock, patience, [&] { return ended() || records_.contains(taken_); });
  if (ended() && feeder_failure_) std::rethrow_exception(feeder_failure_);
  if (ended()) return std::nullopt;
  std::vector<Record> records;
  for (; records_.contains(taken_); ++taken_) records.push_back(std::move(records_.extract(taken_).mapped()));
  room_made_.notify_one();
  return records;
}

}  // namespace runner
