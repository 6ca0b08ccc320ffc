#pragma once

#include <future>

#include "runtime/engine/session.h"

namespace runner {

/// The devices that a run uses, each with its engine. They open on another thread, while inputs are being read.
class DevicePool {
 public:
  struct Member {
    Member(const DeviceOptions& device_options, const EngineOptions& engine_options, const ModelPtr& model,
           const std::vector<std::string>& wanted)
        : device(device_options), engine(device, engine_options), session(model, engine, wanted) {}

    Device device;
    Engine engine;
    Session session;
    std::mutex mutex;  ///< Held while using the session, or the graphs that the engine caches.
  };

  /// The selector may be "all". `on_open` hears of each device, on the thread that opens it.
  DevicePool(const ModelPtr& model, const std::vector<std::string>& wanted, const DeviceOptions& device,
             const EngineOptions& engine, const std::function<void(const Engine&)>& on_open = {});

  /// Waits for the devices, and throws what opening them threw.
  const std::vector<std::unique_ptr<Member>>& members() const { return members_.get(); }

 private:
  std::shared_future<std::vector<std::unique_ptr<Member>>> members_;
};

}  // namespace runner
