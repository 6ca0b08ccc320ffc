#include "formats/onnx/file.h"

#include <algorithm>

#include "core/base/error.h"
#include "formats/onnx/tensors.h"

namespace runner::from_onnx {
namespace {

Bytes external_bytes(const StoredTensor& stored, const SideFiles& side_files) {
  const StoredTensor::Place& place = *stored.external;
  const Index length = place.length.value_or(raw_size(stored));
  require(!place.file.empty() && place.offset >= 0 && length >= 0, "the place of its external data makes no sense");
  const Bytes& side = side_files.open(place.file);
  if (place.offset > side.size() || length > side.size() - place.offset) {
    fail(Fault::BadInput, "weight file {} is too short: it ends after {} bytes, before this tensor does",
         side_files.path_of(place.file).string(), side.size());
  }
  return {side.owner, side.view.subspan(place.offset, length)};
}

/// Afterwards every tensor of a supported type has exactly its bytes.
void attach_data(File& file) {
  Index external = 0;
  for (const std::unique_ptr<StoredTensor>& stored : file.document.tensors) {
    try {
      if (stored->external) {
        stored->bytes = external_bytes(*stored, file.side_files);
        external += stored->bytes.size();
      }
      if (find_type(stored->type_code) && stored->bytes.size() != raw_size(*stored)) {
        fail(Fault::BadInput, "it has {} bytes, but {} {} takes {}", stored->bytes.size(),
             name_of_type(stored->type_code), to_string(stored->shape), raw_size(*stored));
      }
    } catch (const Error& error) {
      throw error.about(format("tensor '{}'", file.document.names[stored->name]));
    }
  }
  const Index most = most_used_bytes(file.stored_bytes());
  require(external <= most, "its tensors use the same weights many times, past the limit of {} bytes", most);
}

}  // namespace

File::File(Bytes content, const std::filesystem::path& path, const LoadOptions& load_options)
    : bytes(std::move(content)), options(load_options), side_files(path) {
  require(bytes.size() <= kMaxModelBytes,
          "the file has {} bytes, past the limit of {}; larger models use external data", bytes.size(), kMaxModelBytes);
  document = parse(bytes);
  link(document);
  attach_data(*this);
  summary = summarise(document, options);
  summary.path = path;
  summary.side_files = side_files.paths();
  const auto is_double = [](const Port& input) { return find_type(input.type_code) == ElementType::Float64; };
  if (options.warn && std::ranges::any_of(document.main->inputs, is_double))
    options.warn("the model takes float64, which is rounded to float32 and computed in that");
}

const Digest& File::digest() const {
  std::call_once(digested_once_, [this] {
    Hasher hasher;
    hasher.add(digest_of(bytes.view), options.seed);
    side_files.add_to(hasher);
    digest_ = hasher.finish();
  });
  return digest_;
}

}  // namespace runner::from_onnx
