#include "app/output/report.h"

#include <cmath>

#include "core/base/text.h"
#include "tasks/files/json.h"

namespace runner {
namespace {

constexpr int kRecordVersion = 1;

using Rows = std::vector<std::vector<std::string>>;

/// Each class in a mask, with its share of the picture, largest first.
std::vector<Prediction> shares(const Mask& mask) {
  std::map<Index, Index> pixels;
  for (auto run = mask.classes.begin(); run != mask.classes.end();) {
    const auto end = std::find_if(run, mask.classes.end(), [&](std::int32_t index) { return index != *run; });
    if (*run != Mask::kNone) pixels[*run] += end - run;
    run = end;
  }
  std::vector<Prediction> result;
  result.reserve(pixels.size());
  for (const auto& [index, count] : pixels) result.push_back({index, static_cast<float>(count) / mask.classes.size()});
  std::ranges::stable_sort(result, std::greater{}, &Prediction::score);
  return result;
}

Json class_json(const Report& report, Index index, const char* measure, float value) {
  const Json label = index < std::ssize(report.labels) ? Json(report.labels[index]) : Json();
  return {{"index", index}, {"label", label}, {measure, json_number(value)}};
}

std::string class_text(const Report& report, Index index) {
  return index < std::ssize(report.labels) ? format("{} ({})", report.labels[index], index) : format("class {}", index);
}

std::vector<std::string> summary_row(const NamedTensor& output) {
  const Tensor& tensor = output.tensor;
  std::vector<std::string> row{output.name, to_string(tensor.shape()), std::string(to_string(tensor.dtype()))};
  if (tensor.size() == 0) return row;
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
    for (const NamedTensor& output : report.outputs) rows.push_back(summary_row(output));
  }
  const Answer& answer = report.answer;
  if (answer.top) {
    Rows& rows = tables.emplace_back();
    for (const auto& [index, score] : *answer.top) rows.push_back({format("{:.4f}", score), class_text(report, index)});
  }
  if (answer.detections) {
    Rows& rows = tables.emplace_back();
    for (const Detection& found : *answer.detections) {
      const auto [left, top, right, bottom] = found.box;
      rows.push_back({format("{:.4f}", found.score), class_text(report, found.index),
                      format("{:.0f},{:.0f} to {:.0f},{:.0f}", left, top, right, bottom)});
    }
    if (rows.empty()) rows.push_back({"nothing detected"});
  } else if (answer.mask) {
    Rows& rows = tables.emplace_back();
    for (const auto& [index, share] : shares(*answer.mask))
      rows.push_back({format("{:5.1f}%", 100 * share), class_text(report, index)});
  }
  return tables;
}

}  // namespace

std::string to_json_line(const Report& report) {
  Json record{{"version", kRecordVersion}, {"input", report.input}, {"status", report.error.empty() ? "ok" : "error"}};
  if (!report.error.empty()) record["error"] = report.error;
  for (const auto& [name, tensor] : report.outputs) {
    record["outputs"].push_back({{"name", name}, {"shape", tensor.shape()}, {"dtype", to_string(tensor.dtype())}});
  }
  const Answer& answer = report.answer;
  if (answer.top) {
    for (const auto& [index, score] : *answer.top) record["top"].push_back(class_json(report, index, "score", score));
  }
  if (answer.detections) {
    Json& list = record["detections"] = Json::array();
    for (const Detection& detection : *answer.detections) {
      Json& entry = list.emplace_back(class_json(report, detection.index, "score", detection.score));
      for (const float edge : detection.box) entry["box"].push_back(json_number(std::round(edge * 100) / 100));
    }
  }
  if (answer.mask) {
    Json& list = record["segments"] = Json::array();
    for (const auto& [index, share] : shares(*answer.mask)) list.push_back(class_json(report, index, "share", share));
  }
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
