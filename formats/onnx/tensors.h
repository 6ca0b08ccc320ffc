#pragma once

#include "core/graph/constant.h"
#include "formats/onnx/document.h"

// Element types, and the values of stored tensors.
namespace runner::from_onnx {

// Beside ONNX's own codes for element types.
inline constexpr Index kSparseCode = -1, kCollectionCode = -2;

/// None for a type that we don't support.
std::optional<ElementType> find_type(Index code);
/// Fails for a type that we don't support.
ElementType type_of(Index code);
std::string name_of_type(Index code);

int bits_of(ElementType type);
bool is_unsigned(ElementType type);
/// Its values may not fit the int32 that holds them. Those that don't saturate: they are held as the nearest that does.
bool is_wide(ElementType type);
/// The integers of a type that has at most 32 bits.
std::pair<Index, Index> range_of(ElementType type);

/// What the raw data must come to. 0 for a type that we don't support.
Index raw_size(const StoredTensor& stored);

/// Element `index` of integers of this width, which are packed from each byte's lowest bit up.
Index unpacked(std::span<const std::byte> bytes, Index index, int bits, bool is_signed);
/// Of a tensor of integers. Beyond int64 they saturate.
Index integer_at(const StoredTensor& stored, ElementType type, Index index);

/// Floats of 16 and 32 bits stay in the file. Integers saturate at 32 bits.
ConstantPtr decode(const StoredTensor& stored);
/// A matrix of floats with that many rows, transposed as it is read.
ConstantPtr transposed_matrix(const ConstantPtr& matrix, Index rows);

}  // namespace runner::from_onnx
