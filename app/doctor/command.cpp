#include "app/commands.h"
#include "app/devices.h"
#include "app/doctor/diagnosis.h"
#include "app/log.h"
#include "app/setup.h"
#include "app/spelling.h"
#include "core/base/error.h"
#include "core/base/parallel.h"
#include "core/base/text.h"
#include "tasks/verify/probes.h"
#include "tasks/verify/verdict_json.h"

namespace runner {
namespace {

std::string to_text(const Diagnosis& diagnosis) {
  std::vector<std::vector<std::string>> drivers;
  drivers.reserve(diagnosis.drivers.size());
  for (const auto& [manifest, library, problem] : diagnosis.drivers) {
    drivers.push_back({manifest, problem.empty() ? "loads" : problem});
  }
  std::string text = printable(diagnosis.summary) + '\n';
  if (!diagnosis.cure.empty()) text += format("Cure: {}\n", diagnosis.cure);
  if (!drivers.empty()) text += format("\nDrivers\n{}", table(drivers, "   "));
  if (!diagnosis.devices.empty()) text += format("\nDevices\n{}", describe_devices(diagnosis.devices));
  return text;
}

Json to_json(const Diagnosis& diagnosis) {
  Json drivers = Json::array();
  for (const auto& [manifest, library, problem] : diagnosis.drivers) {
    drivers.push_back({{"manifest", manifest}, {"library", library}, {"problem", problem}});
  }
  return {{"diagnosis", to_string(diagnosis.kind)},
          {"summary", diagnosis.summary},
          {"cure", diagnosis.cure},
          {"drivers", drivers}};
}

std::vector<std::vector<Finding>> verify_each(std::span<const Precision> precisions, Device& device,
                                              const DeviceOptions& options) {
  std::vector<std::vector<Finding>> findings(precisions.size());
  if (!device.info().capabilities.software) {
    for (std::size_t i = 0; i < precisions.size(); ++i) findings[i] = verify_kernels(device, precisions[i]);
    return findings;
  }
  // Lavapipe compiles a kernel when it first runs it, on its queue's one thread. Each device has its own queue.
  parallel_for(precisions.size(), [&](std::size_t i) {
    std::optional<Device> another;
    findings[i] = verify_kernels(i == 0 ? device : another.emplace(options), precisions[i]);
  });
  return findings;
}

Verdict verify_device(const DeviceOptions& options) {
  Device device(options);
  const Capabilities& offers = device.info().capabilities;
  std::vector<Precision> precisions{Precision::Fp32};
  if (offers.narrow_storage) precisions.push_back(Precision::Fp16);
  if (offers.bfloat) precisions.push_back(Precision::Bf16);

  Verdict verdict{.subject = "every kernel family", .device = device.info().name, .reference = "the host reference"};
  std::vector<std::vector<Finding>> findings = verify_each(precisions, device, options);
  for (std::size_t i = 0; i < precisions.size(); ++i) {
    const Precision precision = precisions[i];
    verdict.precision += format("{}{}", verdict.precision.empty() ? "" : " and ", to_string(precision));
    for (Finding& finding : findings[i]) {
      finding.name = format("{} {}", to_string(precision), finding.name);
      verdict.findings.push_back(std::move(finding));
    }
  }
  return verdict;
}

std::vector<DeviceOptions> devices_to_verify(const DeviceOptions& options, std::span<const DeviceInfo> devices) {
  std::vector<DeviceOptions> chosen;
  for (const DeviceInfo& device : devices) {
    const bool acceptable =
        device.unusable.empty() && !(options.require_gpu && device.kind == DeviceInfo::Kind::Software);
    if (options.selector == "all" && acceptable) chosen.emplace_back(options).selector = std::to_string(device.index);
  }
  if (chosen.empty()) chosen.emplace_back(options).selector = options.selector == "all" ? "" : options.selector;
  return chosen;
}

}  // namespace

int doctor_command(const Options& options) {
  const DeviceOptions settings = device_options(options.device);
  const Diagnosis diagnosis = diagnose(settings.overrides);
  if (!options.json) print(to_text(diagnosis));

  Json report{{"version", 1}, {"status", "pass"}};
  report.update(to_json(diagnosis));
  report["verdicts"] = Json::array();
  try {
    if (diagnosis.devices.empty()) fail(Fault::NoDevice, "there is no device to verify");
    for (const DeviceOptions& one : devices_to_verify(settings, diagnosis.devices)) {
      const Verdict verdict = verify_device(one);
      if (!options.json) print("\nKernels\n" + to_text(verdict));
      if (!verdict.passed()) report["status"] = "fail";
      report["verdicts"].push_back(to_json(verdict));
    }
  } catch (const Error& error) {
    report.update({{"status", "error"}, {"error", explain(error)}});
    if (options.json) print(json_line(report));
    throw;
  }
  if (options.json) print(json_line(report));
  return report["status"] == "pass" ? 0 : static_cast<int>(Fault::Mismatch);
}

}  // namespace runner
