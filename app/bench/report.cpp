#include "app/bench/report.h"

#include <algorithm>
#include <cmath>

#include "core/base/byte_size.h"
#include "core/base/format.h"
#include "core/base/text.h"
#include "tasks/files/json.h"

namespace runner {
namespace {

using Rows = std::vector<std::vector<std::string>>;

/// To the nanosecond, which is finer than any timer here.
double rounded(double ms) {
  return std::round(ms * 1e6) / 1e6;
}

double per_second(double amount, double ms) {
  return ms > 0 ? std::round(amount / ms * 1e6) / 1e3 : 0;
}

template <typename Timed>
double total_ms(const std::vector<Timed>& parts) {
  double total = 0;
  for (const Timed& part : parts) total += part.ms;
  return total;
}

std::string to_text(const Distribution& ms) {
  return format("{:.3f} ms median; min {:.3f}, p90 {:.3f}, p99 {:.3f}; {}", ms.median, ms.min, ms.p90, ms.p99,
                counted(ms.runs, "run"));
}

std::string to_text(const std::vector<Phase>& phases, int decimals) {
  std::vector<std::string> parts;
  for (auto [name, ms] : phases) {
    std::ranges::replace(name, '_', ' ');
    parts.push_back(format("{} {:.{}f}", name, ms, decimals));
  }
  return join(parts);
}

std::string profile_table(const std::vector<TimedDispatch>& profile) {
  const double total = total_ms(profile);
  Rows rows{{"wave", "      us", "share", " GFLOP/s", "   GB/s", " groups", "kernel", "variant", "layer"}};
  for (const auto& [dispatch, wave, ms] : profile) {
    rows.push_back({format("{:4}", wave), format("{:8.2f}", 1000 * ms),
                    format("{:4.1f}%", total > 0 ? 100 * ms / total : 0),
                    format("{:8.1f}", per_second(dispatch.flops, ms) / 1e9),
                    format("{:7.1f}", per_second(dispatch.bytes, ms) / 1e9), format("{:7}", dispatch.groups),
                    dispatch.kernel, dispatch.variant, dispatch.layer});
  }
  return format("{}{:.3f} ms in all, with each dispatch alone behind a barrier\n\n", table(rows), total);
}

Json to_json(const Distribution& ms) {
  return {{"min", rounded(ms.min)},
          {"median", rounded(ms.median)},
          {"p90", rounded(ms.p90)},
          {"p99", rounded(ms.p99)},
          {"runs", ms.runs}};
}

Json to_json(const std::vector<Phase>& phases) {
  Json json = Json::object();
  for (const auto& [name, ms] : phases) json[name] = rounded(ms);
  return json;
}

Json to_json(const TimedDispatch& timed) {
  const Dispatch& dispatch = timed.dispatch;
  return {{"layer", dispatch.layer},
          {"kernel", dispatch.kernel},
          {"variant", dispatch.variant},
          {"problem", dispatch.problem},
          {"wave", timed.wave},
          {"groups", dispatch.groups},
          {"ms", rounded(timed.ms)},
          {"flops", dispatch.flops},
          {"bytes", dispatch.bytes},
          {"flops_per_second", per_second(dispatch.flops, timed.ms)},
          {"bytes_per_second", per_second(dispatch.bytes, timed.ms)}};
}

Json to_json(const TunedProblem& tuned) {
  Json times = Json::object();
  for (const auto& [variant, ms] : tuned.variant_ms) times[variant] = rounded(ms);
  return {{"problem", tuned.problem},
          {"layer", tuned.layer},
          {"uses", tuned.uses},
          {"winner", tuned.winner},
          {"variant_ms", times}};
}

}  // namespace

Distribution distribution_of(std::vector<double> samples) {
  std::ranges::sort(samples);
  const auto percentile = [&](std::size_t percent) { return samples[(samples.size() * percent + 99) / 100 - 1]; };
  return {samples.front(), percentile(50), percentile(90), percentile(99), std::ssize(samples)};
}

std::string to_text(const BenchReport& report, bool with_profile) {
  const Executable::Statistics& plan = report.plan;
  Rows rows{
      {"model", report.model + (report.random_weights ? ", with random weights" : "")},
      {"device", format("{}, {}", report.device, to_string(report.precision))},
      {"batch", format("{}{}", report.batch, report.copies > 1 ? ", as copies of the plan side by side" : "")},
      {"GPU time", to_text(report.gpu_ms)},
      {"host to host", to_text(report.host_ms)},
      {"", to_text(report.host_phases, 3)},
      {"throughput", format("{:.1f} items/s host to host; {:.1f} GFLOP/s on the GPU",
                            per_second(static_cast<double>(report.batch), report.host_ms.median),
                            per_second(report.flops, report.gpu_ms.median) / 1e9)},
      {"plan", format("dispatches {}, barriers {}, pipelines {} ({} from the cache)", report.dispatches,
                      report.barriers, plan.pipelines, report.cached_pipelines)},
      {"memory", format("{}: weights {}, activations {}, inputs and outputs {}", byte_size(plan.device_bytes()),
                        byte_size(plan.weight_bytes), byte_size(plan.arena_bytes), byte_size(plan.exchange_bytes))},
      {"start-up", format("{:.0f} ms: {}", total_ms(report.startup), to_text(report.startup, 0))},
      {"", "within those, side by side: " + to_text(report.overlapped, 0)},
  };
  if (!report.host_steps.empty()) rows.push_back({"host steps", join(report.host_steps)});
  return (with_profile ? profile_table(report.profile) : "") + table(rows);
}

std::string to_json_line(const BenchReport& report, bool with_profile) {
  const Executable::Statistics& plan = report.plan;
  Json json{{"version", 1},
            {"model", report.model},
            {"device", report.device},
            {"precision", to_string(report.precision)},
            {"random_weights", report.random_weights},
            {"batch", report.batch},
            {"copies", report.copies},
            {"host_steps", report.host_steps},
            {"dispatches", report.dispatches},
            {"barriers", report.barriers},
            {"pipelines", plan.pipelines},
            {"cached_pipelines", report.cached_pipelines},
            {"flops", report.flops},
            {"gpu_ms", to_json(report.gpu_ms)},
            {"host_ms", to_json(report.host_ms)},
            {"host_phases_ms", to_json(report.host_phases)},
            {"items_per_second", per_second(static_cast<double>(report.batch), report.host_ms.median)},
            {"startup_ms", to_json(report.startup)},
            {"startup_total_ms", rounded(total_ms(report.startup))},
            {"startup_overlapped_ms", to_json(report.overlapped)},
            {"device_bytes",
             {{"total", plan.device_bytes()},
              {"weights", plan.weight_bytes},
              {"activations", plan.arena_bytes},
              {"inputs_and_outputs", plan.exchange_bytes},
              {"largest_live_set", plan.largest_live_bytes}}}};
  if (with_profile) {
    json["profile"] = Json::array();
    for (const TimedDispatch& timed : report.profile) json["profile"].push_back(to_json(timed));
  }
  for (const TunedProblem& tuned : report.tuning) json["tuning"].push_back(to_json(tuned));
  return json_line(json);
}

std::string to_trace(const BenchReport& report) {
  Json events = Json::array();
  int track = 0;
  double now_us = 0;
  const auto start_track = [&](const std::string& name) {
    events.push_back({{"name", "thread_name"}, {"ph", "M"}, {"pid", 1}, {"tid", ++track}, {"args", {{"name", name}}}});
  };
  const auto add_span = [&](const std::string& name, double ms, const Json& details) {
    events.push_back({{"name", name},
                      {"ph", "X"},
                      {"pid", 1},
                      {"tid", track},
                      {"ts", now_us},
                      {"dur", 1000 * ms},
                      {"args", details}});
    now_us += 1000 * ms;
  };
  start_track("Start-up");
  for (const auto& [name, ms] : report.startup) add_span(name, ms, Json::object());
  start_track(report.device);
  for (const TimedDispatch& timed : report.profile) add_span(timed.dispatch.layer, timed.ms, to_json(timed));
  return json_line({{"traceEvents", events}, {"displayTimeUnit", "ns"}});
}

}  // namespace runner
