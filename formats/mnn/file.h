#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <mutex>

#include "core/base/bytes.h"
#include "core/builder/builder.h"
#include "core/model/model.h"
#include "formats/common/storage.h"
#include "formats/mnn/scope.h"

namespace runner::from_mnn {

/// A verified file with its side files, and the constants that have been made of them.
struct File {
  /// `path` is empty for a model in memory.
  File(Bytes content, std::filesystem::path location, const LoadOptions& load_options);

  /// Where a list lies in the file.
  template <typename T>
  Bytes stored(const List<T>* list) const {
    return {bytes.owner, {reinterpret_cast<const std::byte*>(each(list).Data()), size_of(list) * sizeof(T)}};
  }
  /// The list if it has values. Otherwise the piece of the side file that `external` describes, which may be empty.
  template <typename T>
  Bytes stored(const List<T>* list, const mnn::Op& op, const List<std::int64_t>* external, int piece) const {
    return size_of(list) > 0 ? stored(list) : external_piece(op, external, piece);
  }

  /// The constant that `source`, a place in the file, gives in the role `variant`. Safe from several threads.
  ConstantPtr constant(const void* source, Index variant, const std::function<ConstantPtr()>& make) const {
    return constants_.find_or_make(source, variant, make);
  }

  const Scope& subgraph(std::string_view name) const;
  const Digest& digest() const;
  /// The size of the file and of its side files.
  Index stored_bytes() const { return bytes.size() + side_files_.bytes(); }
  /// True from converter 2.0.0 on.
  bool names_converter() const { return !summary.converter_version.empty(); }

  Bytes bytes;
  std::filesystem::path path;
  LoadOptions options;
  const mnn::Net& net;
  Scope main;
  std::map<std::string_view, Scope> subgraphs;
  ModelSummary summary;
  mutable std::atomic<Index> random_weight_count = 0;

 private:
  Bytes external_piece(const mnn::Op& op, const List<std::int64_t>* external, int piece) const;

  SideFiles side_files_{path};
  ConstantCache constants_;
  mutable std::once_flag digested_once_;
  mutable Digest digest_;
};

/// Describes the file. This touches every op's weights, so it is also where a missing or short side file is found.
ModelSummary summarise(const File& file);

}  // namespace runner::from_mnn
