#include "tasks/verify/verdict.h"

#include <algorithm>

#include "core/base/format.h"
#include "core/base/text.h"
#include "tasks/verify/verdict_json.h"

namespace runner {
namespace {

std::ptrdiff_t failures_in(const Verdict& verdict) {
  return std::ranges::count(verdict.findings, false, &Finding::passed);
}

/// XML can't hold control characters, U+FFFE, U+FFFF or broken UTF-8, even escaped.
std::string xml_text(const std::string& text) {
  std::string valid = valid_utf8(printable(text));
  for (const char* forbidden : {"\uFFFE", "\uFFFF"}) {
    for (std::size_t at = 0; (at = valid.find(forbidden, at)) != std::string::npos;) valid.replace(at, 3, "\uFFFD");
  }
  std::string escaped;
  for (const char letter : valid) {
    if (std::string_view("&<>\"").find(letter) == std::string_view::npos) {
      escaped += letter;
    } else {
      escaped += format("&#{};", static_cast<int>(letter));
    }
  }
  return escaped;
}

}  // namespace

bool Verdict::passed() const {
  return error.empty() && !findings.empty() && failures_in(*this) == 0;
}

std::string to_text(const Verdict& verdict) {
  std::vector<std::vector<std::string>> rows;
  rows.reserve(verdict.findings.size());
  for (const Finding& finding : verdict.findings)
    rows.push_back({finding.passed ? "ok" : "FAILED", finding.name, finding.detail});
  const std::string summary = format("{}: {} on {}, {}, against {}", verdict.passed() ? "PASS" : "FAIL",
                                     verdict.subject, verdict.device, verdict.precision, verdict.reference);
  return table(rows) + printable(summary) + '\n';
}

Json to_json(const Verdict& verdict) {
  Json json{{"version", 1},
            {"status", verdict.passed()        ? "pass"
                       : verdict.error.empty() ? "fail"
                                               : "error"},
            {"subject", verdict.subject},
            {"device", verdict.device},
            {"precision", verdict.precision},
            {"reference", verdict.reference},
            {"checks", Json::array()}};
  for (const Finding& finding : verdict.findings) {
    Json check{{"name", finding.name}, {"passed", finding.passed}, {"detail", finding.detail}};
    if (finding.relative_error) check["relative_error"] = json_number(static_cast<float>(*finding.relative_error));
    json["checks"].push_back(check);
  }
  if (!verdict.fp32_layers.empty()) json["fp32_layers"] = verdict.fp32_layers;
  if (!verdict.first_divergence.empty()) json["first_divergence"] = verdict.first_divergence;
  if (!verdict.error.empty()) json["error"] = verdict.error;
  return json;
}

std::string to_json_line(const Verdict& verdict) {
  return json_line(to_json(verdict));
}

std::string to_junit(const Verdict& verdict, double seconds) {
  const std::string subject = xml_text(verdict.subject);
  const auto test_case = [&](const std::string& name, std::string_view problem, const std::string& detail) {
    const std::string body = problem.empty() ? format("<system-out>{}</system-out>", xml_text(detail))
                                             : format("<{} message=\"{}\"/>", problem, xml_text(detail));
    return format("    <testcase classname=\"{}\" name=\"{}\">{}</testcase>\n", subject, xml_text(name), body);
  };
  std::string cases;
  for (const Finding& finding : verdict.findings)
    cases += test_case(finding.name, finding.passed ? "" : "failure", finding.detail);
  const int errors = verdict.error.empty() ? 0 : 1;
  if (errors > 0) cases += test_case("check", "error", verdict.error);
  return format(R"(<?xml version="1.0" encoding="UTF-8"?>
<testsuites>
  <testsuite name="{}" tests="{}" failures="{}" errors="{}" time="{:.3f}">
    <properties>
      <property name="version" value="1"/>
      <property name="device" value="{}"/>
      <property name="precision" value="{}"/>
    </properties>
{}  </testsuite>
</testsuites>
)",
                subject, verdict.findings.size() + errors, failures_in(verdict), errors, seconds,
                xml_text(verdict.device), verdict.precision, cases);
}

}  // namespace runner
