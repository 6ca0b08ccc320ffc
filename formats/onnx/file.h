#pragma once

#include "core/model/model.h"
#include "formats/common/storage.h"
#include "formats/onnx/document.h"

namespace runner::from_onnx {

/// A parsed and checked file. Several threads may use it.
struct File {
  File(Bytes content, const std::filesystem::path& path, const LoadOptions& load_options);

  /// The size of the file and of its external data.
  Index stored_bytes() const { return bytes.size() + side_files.bytes(); }
  const Digest& digest() const;

  Bytes bytes;
  LoadOptions options;
  SideFiles side_files;
  ConstantCache constants;
  Document document;
  ModelSummary summary;

 private:
  mutable std::once_flag digested_once_;
  mutable Digest digest_;
};

ModelSummary summarise(const Document& document, const LoadOptions& options);

}  // namespace runner::from_onnx
