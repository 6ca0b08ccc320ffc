#pragma once

#include <list>
#include <mutex>

#include "runtime/batch/batch_plan.h"

namespace runner {

struct BatchSettings {
  Index size = 1;
  bool automatic = true;  ///< The size is only a bound, and shrinks to suit the model and the device's memory.
  std::optional<Index> layer_elements;  ///< See `BatchRequest`.
  int lanes_per_device = 1;
  bool refuses_nonfinite = false;  ///< The caller will fail such an item, so it must leave no state behind.
  Tail tail;
  Listener explain;  ///< Told how items will be batched.
  Listener warn;
};

using PlanPtr = std::shared_ptr<const BatchPlan>;

/// Equal for items that can share a batch.
Digest shapes_key(std::span<const Feed> item);
/// The room that an item takes in each picture input of a batch.
Index picture_bytes_of(std::span<const Feed> item);

/// Makes plans, and keeps the latest. A batch's size follows from an item's shapes and never from the other items, so
/// they can't change its result. Several threads may use it, and plan different shapes at once.
class Planner {
 public:
  Planner(const Model& model, std::vector<std::string> wanted, BatchSettings settings);
  ~Planner();

  enum class Company : std::uint8_t { Alone, InBatch };
  /// With room for `picture_bytes` at least. Null for a model with host steps.
  PlanPtr plan_for(std::span<const Feed> item, Company company, Index picture_bytes);
  /// Halves the batches of such items, if the settings allow that.
  bool shrink(std::span<const Feed> item, const BatchPlan& too_large);

 private:
  struct Entry;
  std::shared_ptr<Entry> entry_for(std::span<const Feed> item, Company company);
  void plan(Entry& entry, std::span<const Feed> item, Index picture_bytes) const;

  const Model& model_;
  const std::vector<std::string> wanted_;
  const BatchSettings settings_;
  std::mutex mutex_;
  std::list<std::shared_ptr<Entry>> entries_;  ///< Latest first.
};

}  // namespace runner
