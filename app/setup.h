#pragma once

#include "app/options.h"
#include "core/model/model.h"
#include "runtime/engine/engine.h"

// From flags to the runtime's objects, for every command.
namespace runner {

DeviceOptions device_options(const DeviceFlags& flags);
/// Each distinct warning is logged once.
EngineOptions engine_options(const EngineFlags& flags);

/// Loads `options.model`, and fails if it has anything unsupported, or no weights.
ModelPtr load_runnable_model(const Options& options);

/// Says on stderr which device and precision are in use, with a warning for a software device.
void announce(const Engine& engine);

}  // namespace runner
