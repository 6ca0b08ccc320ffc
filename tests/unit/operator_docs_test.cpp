#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <set>
#include <sstream>
#include <utility>

#include "formats/mnn/operators.h"
#include "formats/onnx/operators.h"

namespace runner::from_mnn {
namespace {

constexpr std::string_view kMarker = "<!-- The rest is generated from the code's tables. -->\n";

std::string mnn_tables() {
  std::string page;
  for (const Family& family : all_families()) {
    page += format("\n### {}\n\n| Op | Notes |\n|---|---|\n", family.title);
    for (const Operator& row : family.operators)
      page += format("| {} | {} |\n", mnn::EnumNameOpType(row.type), row.notes);
  }
  page += "\n### Not supported\n\n";
  std::string line;
  for (const OpType type : mnn::EnumValuesOpType()) {
    if (find_operator(type) != nullptr) continue;
    const std::string_view name = mnn::EnumNameOpType(type);
    if (line.size() + name.size() > 117) page += std::exchange(line, "") + "\n";
    line += format("{}{},", line.empty() ? "" : " ", name);
  }
  line.back() = '.';
  return page + line + "\n";
}

std::string onnx_tables() {
  std::string page =
      format("\n## ONNX ops\n\nOpsets up to {}. [ONNX files](onnx.md) tells the rest.\n", from_onnx::kNewestOpset);
  for (const from_onnx::Family& family : from_onnx::all_families()) {
    page += format("\n### ONNX: {}\n\n| Op | Notes |\n|---|---|\n", family.title);
    for (const from_onnx::Operator& row : family.operators) page += format("| {} | {} |\n", row.type, row.notes);
  }
  return page;
}

TEST(Operators, EachTypeHasOneRow) {
  for (const from_onnx::Family& family : from_onnx::all_families()) {
    for (const from_onnx::Operator& row : family.operators)
      EXPECT_EQ(from_onnx::find_operator(row.type), &row) << row.type;
  }
  std::set<OpType> seen;
  for (const Family& family : all_families()) {
    for (const Operator& row : family.operators)
      EXPECT_TRUE(seen.insert(row.type).second) << mnn::EnumNameOpType(row.type);
  }
}

TEST(Operators, PageIsCurrent) {
  const std::filesystem::path path = "docs/operators.md";
  std::filesystem::path root = std::filesystem::current_path();
  while (!std::filesystem::exists(root / path) && root.has_relative_path()) root = root.parent_path();
  std::ostringstream content;
  content << std::ifstream(root / path).rdbuf();
  const std::string page = content.str();
  ASSERT_NE(page.find(kMarker), std::string::npos) << "Run this from inside the repository.";

  const std::string current = page.substr(0, page.find(kMarker) + kMarker.size()) + mnn_tables() + onnx_tables();
  if (std::getenv("UPDATE_DOCS") != nullptr) {
    ASSERT_TRUE(std::ofstream(root / path) << current);
  } else {
    EXPECT_EQ(page, current) << "To update it: UPDATE_DOCS=1 build/runner_tests --gtest_filter='Operators.*'";
  }
}

}  // namespace
}  // namespace runner::from_mnn
