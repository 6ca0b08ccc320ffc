#pragma once

#include <deque>
#include <thread>

#include "app/output/responder.h"
#include "runtime/batch/batcher.h"

namespace runner {

/// Takes items from paths to records, on many threads.
///
///     feeder -> workers read and decode -> batcher -> workers respond -> the caller, in input order
///
/// Only a window of items is under way at a time, which bounds every queue and so the memory.
class Pipeline {
 public:
  /// Without devices, it only reads the items.
  Pipeline(const Model& model, const Options& options, Items& items, const SampleReader& reader,
           const Responder& responder, const DevicePool* devices);
  ~Pipeline();

  /// The records that are next in order, if any come within `patience`. Nothing once there will be no more.
  std::optional<std::vector<Record>> take(std::chrono::milliseconds patience);
  /// Finishes the items that have been started, and starts no more.
  void wind_down();

 private:
  using Lock = std::unique_lock<std::mutex>;

  void feed();
  void work();
  std::optional<Record> start(Job& job);
  Record finish(Job& job);
  template <typename Step>
  std::optional<Record> attempt(Job& job, Step step);

  Items& items_;
  const SampleReader& reader_;
  const Responder& responder_;
  std::int64_t window_ = 0;

  std::mutex mutex_;
  std::condition_variable room_made_, work_added_, record_added_;
  std::deque<Job> waiting_, inferred_;
  std::map<std::int64_t, Record> records_;
  std::int64_t issued_ = 0, taken_ = 0;
  int starting_ = 0;          ///< Workers that may yet add to a batch.
  bool needs_flush_ = false;  ///< An item has been started since the last flush.
  bool feeding_ = true, closing_ = false;
  std::atomic<bool> winding_down_ = false;
  std::exception_ptr feeder_failure_;

  std::optional<Batcher> batcher_;
  std::vector<std::jthread> threads_;
};

}  // namespace runner
