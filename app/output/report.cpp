#include "app/output/report.h"

#include <cmath>

#include "core/base/text.h"
#include "tasks/files/json.h"
#include "tasks/heads/describe.h"

namespace runner {
namespace {

constexpr int kRecordVersion = 1;

using Rows = std::vector<std::vector<std::string>>;

std::vector<std::string> summary_row(const Report& report, std::size_t output) {
  const OutputType& type = report.types[output];
  std::vector<std::string> row{type.name, to_string(type.type.shape), std::string(to_string(type.declared))};
  if (report.outputs.empty() || report.outputs[output].tensor.size() == 0) return row;
  const Tensor& tensor = report.outputs[output].tensor;
  double least = INFINITY, most = -INFINITY, total = 0;
  for (Index i = 0; i < tensor.size(); ++i) {
    const double value = tensor.number(i);
    least = std::min(least, value);
    most = std::max(most, value);
    total += value;
  }
  const int digits = is_integer(tensor.dtype()) ? 10 : 6;
  row.insert(row.end(), {format("min {:.{}g}", least, digits), format("max {:.{}g}", most, digits),
                         format("mean {:.6g}", total / tensor.size())});
  return row;
}

std::vector<Rows> text_tables(const Report& report) {
  std::vector<Rows> tables;
  if (report.summarise) {
    Rows& rows = tables.emplace_back();
    for (std::size_t output = 0; output < report.types.size(); ++output) rows.push_back(summary_row(report, output));
  }
  if (Rows rows = answer_rows(report.answer, report.labels); !rows.empty()) tables.push_back(std::move(rows));
  return tables;
}

}  // namespace

std::string to_json_line(const Report& report) {
  Json record{{"version", kRecordVersion}, {"input", report.input}, {"status", report.error.empty() ? "ok" : "error"}};
  if (!report.error.empty()) record["error"] = report.error;
  for (const OutputType& output : report.types) {
    record["outputs"].push_back(
        {{"name", output.name}, {"shape", output.type.shape}, {"dtype", to_string(output.declared)}});
  }
  record.update(answer_json(report.answer, report.labels));
  if (!report.file.empty()) record["file"] = report.file;
  if (report.resumed) record["resumed"] = true;
  return json_line(record);
}

std::string to_text_line(const Report& report) {
  std::vector<std::string> parts;
  if (!report.error.empty()) parts.push_back("error: " + report.error);
  for (const Rows& rows : text_tables(report)) {
    for (const auto& row : rows) parts.push_back(join(row, " "));
  }
  if (parts.empty()) parts.push_back(report.file.empty() ? "ok" : report.file);
  return printable(report.input) + '\t' + printable(join(parts, "; ")) + '\n';
}

std::string to_text_tables(const Report& report) {
  std::vector<std::string> tables;
  for (const Rows& rows : text_tables(report)) tables.push_back(table(rows));
  return join(tables, "\n");
}

std::string resumed_json_line(std::string_view line, const std::string& input, Answer& answer) {
  Json record = parse_json(line);
  try {
    require(record.at("version") == kRecordVersion, "it has another version");
    if (record.contains("top")) answer.top.emplace();
    for (const Json& entry : record.value("top", Json::array())) {
      answer.top->push_back({entry.at("index").get<std::uint32_t>(), entry.at("score").get<float>()});
    }
  } catch (const Json::exception&) {
    fail(Fault::BadInput, "not a record");
  }
  record["input"] = input;
  record["resumed"] = true;
  return json_line(record);
}

}  // namespace runner
