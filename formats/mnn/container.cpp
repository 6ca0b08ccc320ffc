#include "formats/mnn/container.h"

#include <algorithm>
#include <cstring>

#include "core/model/limits.h"
#include "formats/mnn/expansion.h"

namespace runner::from_mnn {
namespace {

flatbuffers::Verifier verifier_of(const void* bytes, std::size_t size) {
  flatbuffers::Verifier::Options options;
  options.max_tables = kMaxParts;
  return flatbuffers::Verifier(static_cast<const std::uint8_t*>(bytes), size, options);
}

bool is_text(std::string_view head) {
  return std::ranges::all_of(head, [](unsigned char c) { return c >= ' ' || c == '\n' || c == '\r' || c == '\t'; });
}

/// A .mnn file has no signature, so this recognises what people most often have in its place.
std::string_view other_format(std::string_view head) {
  if (head.starts_with("version https://git-lfs")) {
    return "a Git LFS pointer, not the model itself; fetch it with `git lfs pull`";
  }
  if (is_text(head)) {
    const std::size_t first = head.find_first_not_of(" \t\r\n\xEF\xBB\xBF");
    if (first != std::string_view::npos && head[first] == '<') {
      return "an HTML page, not a model; download the raw file instead of the page that shows it";
    }
    return "a text file, not an MNN model";
  }
  if (head.size() >= 8 && head.substr(4, 4) == "TFL3") return "a TFLite model; convert it with `MNNConvert -f TFLITE`";
  if (head.starts_with("PK\3\4")) return "a zip archive (such as a .npz or a PyTorch file), not an MNN model";
  if (head.starts_with("\x1f\x8b")) return "a gzip archive, not an MNN model; unpack it first";
  if (head.starts_with("\x89PNG") || head.starts_with("\xff\xd8\xff")) return "an image, not an MNN model";
  if (head.starts_with("\x93NUMPY")) return "a NumPy array, not an MNN model";
  return {};
}

/// Writers put the root table first, after a short vtable.
bool starts_like_a_model(std::string_view head) {
  std::uint32_t root = 0;
  std::memcpy(&root, head.data(), std::min(head.size(), sizeof root));
  return root >= 4 && root <= 256 && root % 4 == 0;
}

}  // namespace

const mnn::Net& verified_net(std::span<const std::byte> bytes) {
  require(!bytes.empty(), "the file is empty");
  require(std::ssize(bytes) <= kMaxModelBytes,
          "the file has {} bytes, past the limit of {}; larger models keep their weights in a .weight file",
          bytes.size(), kMaxModelBytes);

  flatbuffers::Verifier verifier = verifier_of(bytes.data(), bytes.size());
  const bool sound = check_expansion(bytes) && mnn::VerifyNetBuffer(verifier);
  const mnn::Net* net = sound ? mnn::GetNet(bytes.data()) : nullptr;
  if (net != nullptr && net->ops() != nullptr && net->tensor_names() != nullptr) return *net;

  const std::string_view head(reinterpret_cast<const char*>(bytes.data()), std::min<std::size_t>(bytes.size(), 256));
  const std::string_view other = other_format(head);
  require(other.empty(), "the file is {}", other);
  require(!sound, "not an MNN model: it has no list of ops or of tensors");
  require(starts_like_a_model(head), "not an MNN model");
  fail(Fault::BadInput, "the model is truncated or corrupt: its structure doesn't fit its {} bytes", bytes.size());
}

const mnn::Attributes* verified_metadata(const mnn::Net& net) {
  const auto* bytes = or_defaults(net.provenance()).metadata();
  if (size_of(bytes) == 0) return nullptr;
  const bool sound = verifier_of(bytes->data(), bytes->size()).VerifyBuffer<mnn::Attributes>();
  return sound ? flatbuffers::GetRoot<mnn::Attributes>(bytes->data()) : nullptr;
}

}  // namespace runner::from_mnn
