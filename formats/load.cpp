#include "formats/load.h"

#include "core/base/error.h"
#include "formats/mnn/model.h"
#include "formats/onnx/model.h"

namespace runner {
namespace {

ModelPtr read_any_format(Bytes content, const std::filesystem::path& path, const LoadOptions& options) {
  const auto read = from_onnx::starts_like_onnx(content.view) ? from_onnx::read_model : from_mnn::read_model;
  return read(std::move(content), path, options);
}

}  // namespace

ModelPtr load_model(const std::filesystem::path& path, const LoadOptions& options) {
  return naming_errors(path.string(), [&] { return read_any_format(map_file(path), path, options); });
}

ModelPtr model_from_bytes(std::vector<std::byte> bytes, const LoadOptions& options) {
  const auto owner = std::make_shared<const std::vector<std::byte>>(std::move(bytes));
  return read_any_format({owner, *owner}, {}, options);
}

}  // namespace runner
