#include <algorithm>
#include <cmath>
#include <set>

#include "app/bench/report.h"
#include "app/commands.h"
#include "app/inputs.h"
#include "app/log.h"
#include "app/output/input_guard.h"
#include "app/setup.h"
#include "core/base/stopwatch.h"
#include "core/base/text.h"
#include "runtime/batch/workload.h"
#include "tasks/files/file.h"
#include "tasks/limits.h"

namespace runner {
namespace {

/// A GPU's clocks take about this long to rise, however many runs that is.
constexpr double kDefaultWarmUpSeconds = 0.5;
constexpr double kDefaultDurationSeconds = 2;
constexpr double kProfileSeconds = 0.25;
constexpr double kDefaultMarginPercent = 10;
constexpr int kLeastRuns = 3;

void repeat_for(double seconds, int least, const std::function<void()>& action) {
  const Stopwatch clock;
  for (Index runs = 0; runs < least || clock.seconds() < seconds; ++runs) action();
}

double median_of(std::vector<double> samples) {
  return distribution_of(std::move(samples)).median;
}

void warn_if_not_finite(std::span<const Tensor> outputs) {
  for (const Tensor& output : outputs) {
    if (is_integer(output.dtype()) || std::ranges::all_of(output.floats(), [](float x) { return std::isfinite(x); }))
      continue;
    return log_warning("the outputs are not finite, so these times may not be typical");
  }
}

/// Returns how long rewriting and lowering took.
double describe_plan(const Workload& workload, BenchReport& report) {
  report.copies = workload.copies();
  report.host_steps = workload.host_steps();
  double compile_ms = 0;
  std::set<CompiledGraph*> counted;
  for (CompiledGraph* segment : workload.segments()) {
    const Executable& executable = segment->executable();
    report.dispatches += std::ssize(executable.program().dispatches);
    report.barriers += std::max<Index>(std::ssize(executable.waves()) - 1, 0);
    for (const Dispatch& dispatch : executable.program().dispatches) report.flops += dispatch.flops;
    if (!counted.insert(segment).second) continue;

    using Statistics = Executable::Statistics;
    for (const auto count : {&Statistics::weight_bytes, &Statistics::arena_bytes, &Statistics::largest_live_bytes,
                             &Statistics::exchange_bytes, &Statistics::pipelines}) {
      report.plan.*count += executable.statistics().*count;
    }
    for (const auto time : {&Statistics::plan_ms, &Statistics::load_ms, &Statistics::pipelines_ms,
                            &Statistics::weights_ms, &Statistics::record_ms}) {
      report.plan.*time += executable.statistics().*time;
    }
    compile_ms += segment->compile_ms();
  }
  return compile_ms;
}

/// Splits the time from the inputs to the first result by phase.
void describe_startup(const Workload& workload, const Device& device, double elapsed_ms, bool tuned,
                      BenchReport& report) {
  const double compile_ms = describe_plan(workload, report);
  const Executable::Statistics& plan = report.plan;
  std::vector<Phase> phases{{"trace", workload.trace_ms()},
                            {"compile", compile_ms},
                            {"plan", plan.plan_ms},
                            {"pipelines_and_weights", plan.load_ms},
                            {"record", plan.record_ms}};
  for (const Phase& phase : phases) elapsed_ms -= phase.ms;
  phases.push_back({tuned ? "tune_and_first_run" : "first_run", elapsed_ms});
  report.startup.insert(report.startup.end(), phases.begin(), phases.end());

  const Device::Statistics opened = device.statistics();
  report.cached_pipelines = opened.cached_pipelines;
  report.overlapped = {{"instance", opened.instance_ms},
                       {"device", opened.device_ms},
                       {"pipelines", plan.pipelines_ms},
                       {"weights", plan.weights_ms}};
}

void time_on_device(const Workload& workload, double seconds, BenchReport& report) {
  std::vector<double> samples;
  repeat_for(seconds, kLeastRuns, [&] {
    double& ms = samples.emplace_back();
    for (CompiledGraph* segment : workload.segments()) {
      segment->executable().submit(Executable::Timing::On);
      ms += segment->executable().wait().gpu_ms;
    }
  });
  report.gpu_ms = distribution_of(std::move(samples));
}

void time_from_host(Workload& workload, double seconds, BenchReport& report) {
  std::vector<double> samples, uploads, executions, downloads;
  repeat_for(seconds, kLeastRuns, [&] {
    const Stopwatch clock;
    workload.run();
    samples.push_back(clock.milliseconds());
    for (std::vector<double>* phase : {&uploads, &executions, &downloads}) phase->push_back(0);
    for (const CompiledGraph* segment : workload.segments()) {
      uploads.back() += segment->phases().upload_ms;
      executions.back() += segment->phases().execute_ms;
      downloads.back() += segment->phases().download_ms;
    }
  });
  report.host_ms = distribution_of(std::move(samples));
  report.host_phases = {
      {"upload", median_of(uploads)}, {"execute", median_of(executions)}, {"download", median_of(downloads)}};
}

std::vector<TimedDispatch> profile(const Workload& workload, double seconds) {
  std::vector<TimedDispatch> timed;
  int wave_number = 0;
  for (CompiledGraph* segment : workload.segments()) {
    Executable& executable = segment->executable();
    std::vector<std::vector<double>> samples(executable.program().dispatches.size());
    repeat_for(seconds / static_cast<double>(workload.segments().size()), 1, [&] {
      const std::vector<double> times = executable.profile();
      for (std::size_t i = 0; i < times.size(); ++i) samples[i].push_back(times[i]);
    });
    for (const Wave& wave : executable.waves()) {
      for (const int i : wave)
        timed.push_back({executable.program().dispatches[i], wave_number, median_of(samples[i])});
      ++wave_number;
    }
  }
  return timed;
}

Baseline read_baseline(const BenchFlags& flags) {
  Baseline baseline =
      naming_errors(flags.baseline, [&] { return parse_baseline(read_file(flags.baseline, kMaxSettingsFileBytes)); });
  baseline.margin_percent = flags.margin_percent.value_or(kDefaultMarginPercent);
  if (baseline.batch != flags.batch.value_or(1))
    fail(Fault::Usage, "{} was measured with --batch {}, so give that too", flags.baseline, baseline.batch);
  return baseline;
}

/// These may be the very change that is being judged, so they stop nothing.
void warn_of_differences(const Baseline& before, const BenchReport& now) {
  if (before.device != now.device || before.precision != to_string(now.precision))
    log_warning("the baseline was measured on {}, {}", printable(before.device), printable(before.precision));
  if (before.flops != now.flops)
    log_warning("the baseline did other work: {:.4g} FLOPs, and this does {:.4g}", before.flops, now.flops);
}

}  // namespace

int bench_command(const Options& options) {
  const BenchFlags& flags = options.bench;
  InputGuard(options).refuse(flags.trace);
  BenchReport report{.model = options.model, .batch = flags.batch.value_or(1)};
  if (!flags.baseline.empty()) report.baseline = read_baseline(flags);
  Stopwatch clock;
  OpeningDevice opening(device_options(options.device));
  const ModelPtr loaded = load_runnable_model(options);
  const Model& model = *loaded;
  report.random_weights = model.summary().weightless;
  report.startup.push_back({"load_model", clock.lap()});
  Device& device = opening.get();
  report.device = device.info().name;
  report.startup.push_back({"wait_for_device", clock.lap()});

  EngineOptions settings = engine_options(options.engine);
  settings.on_tuned = [&report, log = settings.on_tuned](const TunedProblem& tuned) {
    log(report.tuning.emplace_back(tuned));
  };
  Engine engine(device, settings);
  announce(engine);
  const std::vector<Tensor> inputs =
      given_or_seeded_inputs(model, options, options.inputs.empty() ? "" : options.inputs.front(), engine);
  report.startup.push_back({"inputs", clock.lap()});

  Workload workload(model, engine, inputs, options.tensors.wanted, report.batch);
  // If values leave fp16's range, this run ends on the plan that gives their result, which is then the one timed.
  warn_if_not_finite(workload.run());
  report.precision = engine.take_used_precision().precision;
  describe_startup(workload, device, clock.lap(), !report.tuning.empty(), report);

  const double seconds = flags.duration_seconds.value_or(kDefaultDurationSeconds);
  repeat_for(flags.warmup_seconds.value_or(kDefaultWarmUpSeconds), 0, [&] { workload.run(); });
  time_on_device(workload, seconds / 2, report);
  time_from_host(workload, seconds / 2, report);
  if (flags.profile || !flags.trace.empty()) report.profile = profile(workload, std::min(seconds, kProfileSeconds));

  if (report.baseline) warn_of_differences(*report.baseline, report);
  print(options.json ? to_json_line(report, flags.profile) : to_text(report, flags.profile));
  if (!flags.trace.empty()) write_file(flags.trace, to_trace(report));
  if (is_slower(report))
    fail(Fault::Mismatch, "slower than {} by more than {}%", flags.baseline, report.baseline->margin_percent);
  return 0;
}

}  // namespace runner
