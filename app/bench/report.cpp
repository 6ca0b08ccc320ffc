#include "app/bench/report.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "core/base/byte_size.h"
#include "core/base/error.h"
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

double percent_over(const Distribution& ms, double earlier_median) {
  return earlier_median > 0 ? 100 * (ms.median / earlier_median - 1) : 0;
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

/// The dispatches of one kernel, or of one layer.
struct Subtotal {
  std::string name;
  Index dispatches = 0;
  double ms = 0, flops = 0, bytes = 0;
};

/// The slowest first.
std::vector<Subtotal> subtotals(const std::vector<TimedDispatch>& profile, std::string Dispatch::* key) {
  std::vector<Subtotal> totals;
  std::map<std::string, std::size_t> places;
  for (const auto& [dispatch, wave, ms] : profile) {
    const auto [place, is_new] = places.emplace(dispatch.*key, totals.size());
    Subtotal& total = is_new ? totals.emplace_back(Subtotal{dispatch.*key}) : totals[place->second];
    ++total.dispatches;
    total.ms += ms;
    total.flops += dispatch.flops;
    total.bytes += dispatch.bytes;
  }
  std::ranges::stable_sort(totals, std::greater{}, &Subtotal::ms);
  return totals;
}

std::vector<Subtotal> slowest_layers(const std::vector<TimedDispatch>& profile) {
  constexpr std::size_t kShown = 10;
  std::vector<Subtotal> layers = subtotals(profile, &Dispatch::layer);
  layers.resize(std::min(layers.size(), kShown));
  return layers;
}

std::vector<std::string> time_cells(double ms, double all_ms, double flops, double bytes) {
  return {format("{:10.2f}", 1000 * ms), format("{:5.1f}%", all_ms > 0 ? 100 * ms / all_ms : 0),
          format("{:8.1f}", per_second(flops, ms) / 1e9), format("{:7.1f}", per_second(bytes, ms) / 1e9)};
}

std::string subtotal_table(const std::vector<Subtotal>& totals, double all_ms, const char* kind) {
  Rows rows{{"        us", " share", " GFLOP/s", "   GB/s", "dispatches", kind}};
  for (const Subtotal& total : totals) {
    auto& row = rows.emplace_back(time_cells(total.ms, all_ms, total.flops, total.bytes));
    row.insert(row.end(), {format("{:10}", total.dispatches), total.name});
  }
  return table(rows);
}

constexpr const char* kProfileLegend =
    R"(us       median microseconds, alone behind a barrier; a real run overlaps them, and takes less than their sum
share    of that sum
GFLOP/s  arithmetic done in that time, a multiply-add counting two
GB/s     bytes of its operands and results in that time, each counted once
wave     dispatches with the same number run side by side
groups   workgroups launched; too few leave a large GPU idle
kernel   the shader, and its variant: the tiling or method chosen for these shapes
layer    the model's name for it; layers that were fused into it have no row
)";

std::string profile_table(const std::vector<TimedDispatch>& profile) {
  const double total = total_ms(profile);
  Rows rows{{"        us", " share", " GFLOP/s", "   GB/s", "wave", " groups", "kernel", "variant", "layer"}};
  for (const auto& [dispatch, wave, ms] : profile) {
    auto& row = rows.emplace_back(time_cells(ms, total, dispatch.flops, dispatch.bytes));
    row.insert(row.end(), {format("{:4}", wave), format("{:7}", dispatch.groups), dispatch.kernel, dispatch.variant,
                           dispatch.layer});
  }
  return format("Every dispatch, {:.3f} ms in all\n{}\nTotals by kernel\n{}\nSlowest layers\n{}\n{}\n", total,
                table(rows), subtotal_table(subtotals(profile, &Dispatch::kernel), total, "kernel"),
                subtotal_table(slowest_layers(profile), total, "layer"), kProfileLegend);
}

Json to_json(const std::vector<Subtotal>& totals, const char* kind) {
  Json json = Json::array();
  for (const auto& [name, dispatches, ms, flops, bytes] : totals)
    json.push_back({{kind, name}, {"dispatches", dispatches}, {"ms", rounded(ms)}, {"flops", flops}, {"bytes", bytes}});
  return json;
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

Baseline parse_baseline(std::string_view text) {
  const Json json = parse_json(text);
  try {
    require(json.at("version") == 1, "it has another version than 1");
    Baseline baseline{.device = json.at("device"),
                      .precision = json.at("precision"),
                      .batch = json.at("batch"),
                      .flops = json.at("flops"),
                      .gpu_ms = json.at("gpu_ms").at("median"),
                      .host_ms = json.at("host_ms").at("median")};
    require(baseline.gpu_ms >= 0 && baseline.host_ms > 0, "its times aren't positive");
    return baseline;
  } catch (const Json::exception&) {
    fail(Fault::BadInput, "not what runner bench --json prints");
  }
}

bool is_slower(const BenchReport& report) {
  const std::optional<Baseline>& before = report.baseline;
  return before && std::max(percent_over(report.gpu_ms, before->gpu_ms),
                            percent_over(report.host_ms, before->host_ms)) > before->margin_percent;
}

std::string to_text(const BenchReport& report, bool with_profile) {
  const Executable::Statistics& plan = report.plan;
  Rows rows{
      {"model", report.model + (report.random_weights ? ", with random weights" : "")},
      {"device", format("{}, {}", report.device, to_string(report.precision))},
      {"batch", format("{}{}", report.batch, report.copies > 1 ? ", as copies of the model" : "")},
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
  if (const std::optional<Baseline>& before = report.baseline) {
    rows.push_back(
        {"baseline",
         format("{}: GPU time {:+.1f}% on {:.3f} ms, host to host {:+.1f}% on {:.3f} ms; the margin is {}%",
                is_slower(report) ? "SLOWER" : "ok", percent_over(report.gpu_ms, before->gpu_ms), before->gpu_ms,
                percent_over(report.host_ms, before->host_ms), before->host_ms, before->margin_percent)});
  }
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
    json["kernel_totals"] = to_json(subtotals(report.profile, &Dispatch::kernel), "kernel");
    json["slowest_layers"] = to_json(slowest_layers(report.profile), "layer");
  }
  if (const std::optional<Baseline>& before = report.baseline) {
    json["baseline"] = {{"status", is_slower(report) ? "fail" : "pass"},
                        {"margin_percent", before->margin_percent},
                        {"gpu_ms", before->gpu_ms},
                        {"host_ms", before->host_ms}};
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
