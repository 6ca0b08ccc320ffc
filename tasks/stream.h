#pragma once

#include <chrono>

#include "runtime/batch/batcher.h"

namespace runner {

/// An item on its way through a `Stream`, whose workers call these. What the first two throw goes to the third.
class StreamItem {
 public:
  virtual ~StreamItem() = default;

  /// Reads the item, and passes it to the batcher with `finished`. False if it didn't, since it is done already.
  virtual bool start(Batcher::Finished finished) = 0;
  virtual void finish(Outcome outcome) = 0;
  virtual void fail(const Error& error) = 0;
};

struct StreamSettings {
  Index workers = 1;
  Index window = 1;  ///< How many items may be under way. It bounds every queue, and so the memory.
  Index reach = 0;   ///< How many may be, while the first of them waits for others of its shapes.
};

/// What a caller knows or wants of a stream. Whatever is left open is chosen.
struct StreamRequest {
  std::vector<TensorType> inputs;  ///< Of an item. An extent that each item decides is -1.
  std::optional<Index> count, batch, threads;
};

struct StreamPlan {
  BatchSettings batches;
  StreamSettings stream;
};

/// Waits for the devices, unless there is only one item. Without any, the items are only read.
StreamPlan plan_stream(const StreamRequest& request, const DevicePool* devices);

/// `Stream`, for items of any kind.
class AnyStream {
 public:
  using ItemPtr = std::unique_ptr<StreamItem>;

  /// The batcher may be null if no item needs one.
  AnyStream(Batcher* batcher, const StreamSettings& settings);
  /// Waits for the items that are in the batcher.
  ~AnyStream();

  /// Whether `push` would return at once. A thread that also takes has to ask.
  bool has_room() const;
  /// Waits for room. False if the stream is closed.
  bool push(ItemPtr item);
  /// There will be no more items. `take` throws the failure, if there is one, after the last.
  void close(const std::exception_ptr& failure = nullptr);
  /// Closes the stream, and drops the items that have not been started.
  void wind_down();
  bool is_closed() const { return closed_; }

  /// The items that are next in order, if any finish within `patience`. Nothing once there will be no more.
  std::optional<std::vector<ItemPtr>> take(std::chrono::milliseconds patience);

 private:
  using Lock = std::unique_lock<std::mutex>;
  struct Slot {
    ItemPtr item;
    std::optional<Outcome> outcome;
    bool starting = false;  ///< Its outcome may come before `start` returns, and then has to wait for that.
    bool done = false;
  };

  void work();
  bool advance(Slot& slot, bool finishing);
  bool room_is_free() const;
  void update_hurry();

  Batcher* const batcher_;
  const StreamSettings settings_;

  mutable std::mutex mutex_;
  std::condition_variable room_made_, work_added_, item_done_;
  std::deque<Slot> slots_;  ///< The items under way, in order.
  std::deque<Slot*> unstarted_, inferred_;
  int starting_ = 0;  ///< Workers that may yet add to a batch.
  int batched_ = 0;   ///< Items that the batcher has, or may be about to get.
  bool hurrying_ = false, ending_ = false;
  std::atomic<bool> closed_ = false;
  std::exception_ptr failure_;
  std::vector<std::jthread> workers_;
};

/// Takes items from their sources to their results on many threads, and gives them back in order.
///
///     push -> workers read and decode -> batcher -> workers finish -> take
template <typename Item>
class Stream : private AnyStream {
 public:
  using AnyStream::AnyStream, AnyStream::has_room, AnyStream::close, AnyStream::wind_down, AnyStream::is_closed;

  bool push(std::unique_ptr<Item> item) { return AnyStream::push(std::move(item)); }

  std::optional<std::vector<std::unique_ptr<Item>>> take(std::chrono::milliseconds patience) {
    std::optional<std::vector<ItemPtr>> taken = AnyStream::take(patience);
    if (!taken) return std::nullopt;
    std::vector<std::unique_ptr<Item>> items;
    items.reserve(taken->size());
    for (ItemPtr& item : *taken) items.emplace_back(static_cast<Item*>(item.release()));
    return items;
  }
};

}  // namespace runner
