#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

// The command line as plain values. An empty string or list means that the flag was not given.
#include "tasks/input/picture_settings.h"

namespace runner {

enum class Command : std::uint8_t { Run, Info, Check, Bench, Devices, Doctor };

struct DeviceFlags {
  std::string selector;  ///< An index, part of a name, a UUID, or "all".
  bool require_gpu = false;
  std::optional<double> timeout_seconds;
  std::string max_memory;  ///< As "512M".
  std::string cache_folder;
  bool no_cache = false;
  std::string overrides;  ///< From RUNNER_OVERRIDES.
};

struct EngineFlags {
  std::string precision = "auto";
  bool low_memory = false;
  bool int8_activations = false;
  bool tune = false;
  bool no_fuse = false;
};

struct TensorFlags {
  std::vector<std::string> files;   ///< NAME=FILE
  std::vector<std::string> shapes;  ///< [NAME=]1x3x224x224
  std::vector<std::string> wanted;
};

struct ResultFlags {
  std::string path, format, task, labels;
  std::string saved_input, recogniser;
  std::vector<std::string> head;  ///< KEY=VALUE
  std::optional<std::int64_t> top, tile;
  std::optional<double> confidence, overlap;
  bool plain_mask = false;
  bool allow_nonfinite = false;
  std::int64_t sample_rate = 0, output_sample_rate = 0;
};

struct DatasetFlags {
  std::string list;  ///< A file, or "-".
  bool recursive = false;
  std::string batch = "auto";
  std::optional<std::int64_t> threads;
  bool resume = false;
  std::string shard;  ///< K/N
  bool fail_fast = false;
  std::string truth;  ///< A file, or "folders".
  bool decode_only = false;
};

struct StateFlags {
  std::vector<std::string> links;  ///< OUTPUT=INPUT
  std::int64_t cache_length = 0;
};

struct CheckFlags {
  std::string expect, junit;
  std::optional<double> absolute_tolerance, relative_tolerance;
  bool layers = false;
};

struct BenchFlags {
  std::optional<std::int64_t> batch;
  std::optional<double> warmup_seconds, duration_seconds;
  bool profile = false;
  std::string trace;
  std::string baseline;
  std::optional<double> margin_percent;
};

struct Options {
  Command command = Command::Run;
  std::string model;
  std::vector<std::string> inputs;  ///< `check` has at most one, its case, and so has `bench`.
  bool json = false;
  bool quiet = false;
  bool verbose = false;
  bool random_weights = false;
  bool list_layers = false;  ///< For `info`.
  std::int64_t seed = 0;

  DeviceFlags device;
  EngineFlags engine;
  TensorFlags tensors;
  PictureSettings image;
  ResultFlags results;
  DatasetFlags dataset;
  StateFlags state;
  CheckFlags check;
  BenchFlags bench;
};

}  // namespace runner
