#include "formats/load.h"

#include "core/base/error.h"
#include "formats/mnn/model.h"

namespace runner {

ModelPtr load_model(const std::filesystem::path& path, const LoadOptions& options) {
  return naming_errors(path.string(), [&] { return from_mnn::read_model(map_file(path), path, options); });
}

ModelPtr model_from_bytes(std::vector<std::byte> bytes, const LoadOptions& options) {
  const auto owner = std::make_shared<const std::vector<std::byte>>(std::move(bytes));
  return from_mnn::read_model({owner, *owner}, {}, options);
}

}  // namespace runner
