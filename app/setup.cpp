#include "app/setup.h"

#include <cmath>
#include <cstdlib>

#include "app/inputs.h"
#include "app/log.h"
#include "app/waiting.h"
#include "core/base/error.h"
#include "core/base/text.h"
#include "formats/load.h"

namespace runner {
namespace {

/// Reads "1048576", "512M", "1.5GB" or "4GiB". Units are powers of 1024.
Index parse_memory_size(const std::string& size) {
  std::string text = lower_case(size);
  for (const char suffix : {'b', 'i'}) {
    if (text.ends_with(suffix)) text.pop_back();
  }
  const std::size_t unit = text.empty() ? std::string::npos : std::string_view("kmgt").find(text.back());
  if (unit != std::string::npos) text.pop_back();
  const double bytes = std::ldexp(parse_number(trim(text)).value_or(0), 10 * static_cast<int>(unit + 1));
  if (!(bytes >= 1 && bytes < 1e18)) fail(Fault::Usage, "--max-memory takes a size such as 512M or 4G, not '{}'", size);
  return static_cast<Index>(bytes);
}

std::filesystem::path default_cache_folder() {
  const auto folder_in = [](const char* variable) {
    const char* value = std::getenv(variable);
    return std::filesystem::path(value != nullptr ? value : "");
  };
  if (const auto caches = folder_in("XDG_CACHE_HOME"); caches.is_absolute()) return caches / "runner" / "kernels";
  if (const auto home = folder_in("HOME"); home.is_absolute()) return home / ".cache" / "runner" / "kernels";
  return {};
}

void log_tuning(const TunedProblem& tuned) {
  std::vector<std::string> times;
  times.reserve(tuned.variant_ms.size());
  for (const auto& [variant, ms] : tuned.variant_ms) times.push_back(format("{} {:.2f}", variant, 1000 * ms));
  log_detail("tuned {} to {}; in microseconds: {}", tuned.problem, tuned.winner, join(times));
}

}  // namespace

DeviceOptions device_options(const DeviceFlags& flags) {
  DeviceOptions options;
  options.selector = flags.selector;
  options.require_gpu = flags.require_gpu;
  options.timeout_seconds = flags.timeout_seconds;
  if (!flags.max_memory.empty()) options.max_memory = parse_memory_size(flags.max_memory);
  if (!flags.no_cache) {
    options.cache_folder =
        flags.cache_folder.empty() ? default_cache_folder() : std::filesystem::path(flags.cache_folder);
  }
  options.overrides = flags.overrides;
  options.on_progress = show_long_waits();
  options.on_statistics = [](const std::string& line) { log_message(LogLevel::Figure, line); };
  options.on_late_objection = [](const std::string& message) {
    log_message(LogLevel::Error, message);
    std::_Exit(static_cast<int>(Fault::Internal));
  };
  return options;
}

EngineOptions engine_options(const EngineFlags& flags) {
  EngineOptions options;
  for (const Precision precision : {Precision::Fp32, Precision::Fp16, Precision::Bf16}) {
    if (flags.precision == to_string(precision)) options.precision = precision;
  }
  options.fuse = !flags.no_fuse;
  options.low_memory = flags.low_memory;
  options.int8_activations = flags.int8_activations;
  options.tune = flags.tune;
  options.warn = warn_once;
  options.on_tuned = log_tuning;
  return options;
}

ModelPtr load_runnable_model(const Options& options) {
  LoadOptions loading{.seed = static_cast<std::uint64_t>(options.seed), .warn = warn_once};
  if (options.random_weights) loading.random_weights = options.seed;
  loading.trust_shapes = !options.tensors.shapes.empty();
  ModelPtr model = load_model(options.model, loading);
  model->require_supported();
  require(!model->summary().weightless || options.random_weights,
          "{} has no weights, so it can only be timed: runner bench --random-weights", options.model);
  return with_state(model, state_settings(*model, options));
}

void announce(const Engine& engine) {
  const DeviceInfo& device = engine.device().info();
  log_note("device: {}, {}", device.name, to_string(engine.target().precision));
  if (device.kind == DeviceInfo::Kind::Software) {
    log_warning("this is a software device, far slower than a GPU; 'runner doctor' says why no GPU is in use");
  }
}

}  // namespace runner
