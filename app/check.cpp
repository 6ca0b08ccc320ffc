#include "tasks/verify/check.h"

#include <array>
#include <fstream>

#include "app/commands.h"
#include "app/inputs.h"
#include "app/log.h"
#include "app/output/input_guard.h"
#include "app/setup.h"
#include "app/spelling.h"
#include "core/base/stopwatch.h"
#include "tasks/files/file.h"

namespace runner {
namespace {

CheckSettings check_settings(const Options& options) {
  const CheckFlags& flags = options.check;
  CheckSettings settings{
      .wanted = options.tensors.wanted, .allow_nonfinite = options.results.allow_nonfinite, .layers = flags.layers};
  if (flags.absolute_tolerance || flags.relative_tolerance) {
    settings.tolerance =
        Tolerance{.absolute = flags.absolute_tolerance.value_or(0), .relative = flags.relative_tolerance.value_or(0)};
  }
  return settings;
}

TestCase load_test_case(const Model& model, const Options& options, const SampleReader& reader, Engine& engine) {
  const std::string path = options.inputs.empty() ? "" : options.inputs.front();
  TestCase test;
  std::error_code ignored;
  if (std::filesystem::is_directory(path, ignored)) {
    test = read_case_folder(path, model, reader, options.tensors.wanted);
  } else if (!path.empty() || !options.tensors.files.empty()) {
    test.feeds = read_sample(reader, path).feeds;
  } else {
    for (const Tensor& input : given_or_seeded_inputs(model, options, path, engine)) test.feeds.emplace_back(input);
  }
  if (options.check.expect.empty()) return test;
  test.source = options.check.expect;
  if (const std::string extension = extension_of(test.source); extension == "onnx" || extension == "mnn") {
    Options other = options;
    other.model = test.source;
    test.original = load_runnable_model(other);
  } else {
    test.expectations = read_expected_file(test.source, model, options.tensors.wanted);
  }
  return test;
}

void check(const Options& options, Verdict& verdict) {
  OpeningDevice device(device_options(options.device));
  const ModelPtr model = load_runnable_model(options);
  Engine engine(device.get(), engine_options(options.engine));
  announce(engine);
  verdict.device = engine.device().info().name;
  const SampleReader reader(*model, input_settings(*model, options), gather_notes(*model, options));
  check_model(model, engine, load_test_case(*model, options, reader, engine), check_settings(options), verdict);
}

/// Otherwise CI could find an earlier run's report, and believe it. A mistyped command may name any file, so only one
/// that looks like a report is replaced.
void supersede_report(const std::string& path, const Verdict& verdict) {
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(path, ignored)) return;
  std::array<char, 5> start{};
  std::ifstream(path, std::ios::binary).read(start.data(), start.size());
  if (extension_of(path) == "xml" || std::string_view(start.data(), start.size()) == "<?xml")
    write_file(path, to_junit(verdict, 0));
}

}  // namespace

void report_usage_error(std::span<const std::string> arguments, const std::exception& error) {
  constexpr std::string_view kJoined = "--junit=";
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const Verdict verdict{.subject = "runner check", .error = explain(error)};
    if (arguments[i].starts_with(kJoined)) supersede_report(arguments[i].substr(kJoined.size()), verdict);
    if (arguments[i] == "--junit" && i + 1 < arguments.size()) supersede_report(arguments[i + 1], verdict);
  }
}

int check_command(const Options& options) {
  const Stopwatch clock;
  InputGuard(options).refuse(options.check.junit);
  supersede_report(options.check.junit, {.subject = options.model, .error = "the check was stopped before its end"});
  Verdict verdict{.subject = options.model};
  const auto write_reports = [&] {
    if (!options.check.junit.empty()) write_file(options.check.junit, to_junit(verdict, clock.seconds()));
    if (options.json) print(to_json_line(verdict));
  };
  try {
    check(options, verdict);
  } catch (const std::exception& error) {
    verdict.error = explain(error);
    write_reports();
    throw;
  }
  if (!options.json) print(to_text(verdict));
  write_reports();
  return verdict.passed() ? 0 : static_cast<int>(Fault::Mismatch);
}

}  // namespace runner
