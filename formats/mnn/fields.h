#pragma once

#include <string_view>
#include <vector>

#include "core/base/error.h"
#include "core/graph/tensor.h"
#include "schema/mnn_generated.h"

// Readers for a FlatBuffer's fields. The verifier proves that a field lies in the file, but any field may be absent.
namespace runner::from_mnn {

using mnn::Layout;
using mnn::OpType;

template <typename T>
using List = flatbuffers::Vector<T>;

template <typename T>
int size_of(const List<T>* list) {
  return list != nullptr ? static_cast<int>(list->size()) : 0;
}

template <typename T>
auto item(const List<T>* list, Index position, std::string_view what) {
  require(position >= 0 && position < size_of(list), "{} has {} entries, and needs more", what, size_of(list));
  return list->Get(static_cast<flatbuffers::uoffset_t>(position));
}

/// For range-based loops. An absent list is empty.
template <typename T>
const List<T>& each(const List<T>* list) {
  static constexpr flatbuffers::uoffset_t kNoItems[2] = {};
  return list != nullptr ? *list : *reinterpret_cast<const List<T>*>(kNoItems);
}

inline std::vector<Index> integers(const List<std::int32_t>* list) {
  return {each(list).begin(), each(list).end()};
}

inline std::string_view text(const flatbuffers::String* string) {
  return string != nullptr ? string->string_view() : std::string_view();
}

template <typename Table>
const Table& present(const Table* table, std::string_view what) {
  require(table != nullptr, "{} is missing", what);
  return *table;
}

/// An absent table reads as one with every field at its default.
template <typename Table>
const Table& or_defaults(const Table* table) {
  // A vtable with no fields, then a table that points back to it.
  alignas(8) static constexpr std::uint8_t kNoFields[8] = {4, 0, 4, 0, 4, 0, 0, 0};
  return table != nullptr ? *table : *reinterpret_cast<const Table*>(kNoFields + 4);
}

/// The type that holds a file's element type on our side.
DType dtype_of(mnn::ElementType type);
/// MNN's name for the op's type, or its number.
std::string type_name(const mnn::Op& op);

}  // namespace runner::from_mnn
