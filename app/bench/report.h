#pragma once

#include "runtime/engine/engine.h"

namespace runner {

/// Percentiles by nearest rank.
struct Distribution {
  double min = 0, median = 0, p90 = 0, p99 = 0;
  Index runs = 0;
};
Distribution distribution_of(std::vector<double> samples);

struct Phase {
  std::string name;
  double ms = 0;
};

struct TimedDispatch {
  Dispatch dispatch;
  int wave = 0;
  double ms = 0;
};

/// An earlier report, which this one may not be much slower than.
struct Baseline {
  std::string device, precision;
  Index batch = 1;
  double flops = 0;
  double gpu_ms = 0, host_ms = 0;  ///< Medians.
  double margin_percent = 0;
};
/// Reads what `to_json_line` wrote.
Baseline parse_baseline(std::string_view text);

struct BenchReport {
  std::string model, device;
  Precision precision = Precision::Fp32;
  bool random_weights = false;
  Index batch = 1, copies = 1;
  std::vector<std::string> host_steps;
  Index dispatches = 0, barriers = 0;
  double flops = 0;
  Executable::Statistics plan;  ///< Summed over the segments.
  Index cached_pipelines = 0;

  Distribution gpu_ms, host_ms;
  std::vector<Phase> host_phases;  ///< Medians.
  std::vector<Phase> startup;      ///< One after another, from the command's start to its first result.
  std::vector<Phase> overlapped;   ///< What ran beside each other within those.
  std::vector<TimedDispatch> profile;
  std::vector<TunedProblem> tuning;
  std::optional<Baseline> baseline;
};

/// Whether a median is past the baseline's by more than its margin.
bool is_slower(const BenchReport& report);
std::string to_text(const BenchReport& report, bool with_profile);
std::string to_json_line(const BenchReport& report, bool with_profile);
/// In the Trace Event format, which ui.perfetto.dev opens.
std::string to_trace(const BenchReport& report);

}  // namespace runner
