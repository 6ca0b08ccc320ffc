#pragma once

#include "app/output/responder.h"
#include "tasks/stream.h"

namespace runner {

/// Takes a run's items from paths to records, in order.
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
  class Item;
  void feed();

  Items& items_;
  const SampleReader& reader_;
  const Responder& responder_;
  const DevicePool* devices_;
  std::optional<Batcher> batcher_;
  std::unique_ptr<Stream<Item>> stream_;
  std::jthread feeder_;
};

}  // namespace runner
