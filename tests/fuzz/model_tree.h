#pragma once

#include <flatbuffers/flatbuffers.h>

#include <optional>
#include <span>
#include <string>
#include <vector>

// A .mnn file as a tree that can be changed freely, and is written as a sound FlatBuffer again.
namespace runner::fuzzing {

/// A table, a list, a string or a number. The schema says which.
struct Part {
  bool present = false;
  const flatbuffers::TypeTable* table = nullptr;  ///< Set for a table, whose children are its fields.
  std::string bytes;                              ///< Of a number, a string, or a list of numbers.
  std::vector<Part> children;
};

/// What the schema says of a field.
struct Field {
  Field(const flatbuffers::TypeTable& owner, std::size_t index);

  bool holds_numbers() const { return kind < flatbuffers::ET_STRING; }
  bool is_union() const { return kind == flatbuffers::ET_SEQUENCE && type->st == flatbuffers::ST_UNION; }
  std::size_t item_bytes() const;

  flatbuffers::ElementaryType kind;
  bool is_list;
  const flatbuffers::TypeTable* type;  ///< A table, a union or an enumeration. Otherwise null.
};

/// With no field present. A null type gives an empty string.
Part empty_object(const flatbuffers::TypeTable* type);
/// The table that a union's tag stands for, or null.
const flatbuffers::TypeTable* member_type(const flatbuffers::TypeTable& choices, const Part& tag);

/// Nothing if the file doesn't verify.
std::optional<Part> read_tree(std::span<const std::uint8_t> file);
std::string write_tree(const Part& root);

}  // namespace runner::fuzzing
