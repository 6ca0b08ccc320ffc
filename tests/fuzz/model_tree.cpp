#include "tests/fuzz/model_tree.h"

#include <flatbuffers/minireflect.h>

#include <cstring>

#include "schema/mnn_generated.h"

namespace runner::fuzzing {
namespace {

using flatbuffers::ReadScalar;
using flatbuffers::TypeTable;
using flatbuffers::uoffset_t;

flatbuffers::voffset_t slot_of(std::size_t index) {
  return flatbuffers::FieldIndexToOffset(static_cast<flatbuffers::voffset_t>(index));
}

const std::uint8_t* target_of(const std::uint8_t* offset) {
  return offset + ReadScalar<uoffset_t>(offset);
}

Part read_bytes(const std::uint8_t* start, std::size_t size) {
  return {.present = true, .bytes = {start, start + size}};
}

/// The verifier skips the fields that the schema skips, so they may lie past `end`.
Part read_object(const std::uint8_t* place, const TypeTable* type, const std::uint8_t* end) {
  if (type == nullptr) return read_bytes(place + sizeof(uoffset_t), ReadScalar<uoffset_t>(place));
  Part table = empty_object(type);
  for (std::size_t index = 0; index < type->num_elems; ++index) {
    const Field field(*type, index);
    const std::uint8_t* value = reinterpret_cast<const flatbuffers::Table*>(place)->GetAddressOf(slot_of(index));
    Part& part = table.children[index];
    if (value == nullptr) continue;
    if (field.is_list) {
      const std::uint8_t* items = target_of(value) + sizeof(uoffset_t);
      const std::size_t count = ReadScalar<uoffset_t>(target_of(value));
      part = read_bytes(items, field.holds_numbers() ? count * field.item_bytes() : 0);
      for (std::size_t i = 0; i < count && !field.holds_numbers(); ++i) {
        part.children.push_back(read_object(target_of(items + i * sizeof(uoffset_t)), field.type, end));
      }
    } else if (field.holds_numbers()) {
      if (value + field.item_bytes() <= end) part = read_bytes(value, field.item_bytes());
    } else if (!field.is_union()) {
      part = read_object(target_of(value), field.type, end);
    } else if (const TypeTable* member = member_type(*field.type, table.children[index - 1])) {
      part = read_object(target_of(value), member, end);
    }
  }
  return table;
}

using Offset = flatbuffers::Offset<void>;

Offset write_object(flatbuffers::FlatBufferBuilder& file, const Part& object);

Offset write_list(flatbuffers::FlatBufferBuilder& file, const Part& list, const Field& field) {
  if (field.holds_numbers()) {
    std::uint8_t* items = nullptr;
    const std::size_t size = field.item_bytes(), count = list.bytes.size() / size;
    const uoffset_t offset = file.CreateUninitializedVector(count, size, size, &items);
    list.bytes.copy(reinterpret_cast<char*>(items), count * size);
    return offset;
  }
  std::vector<Offset> items;
  items.reserve(list.children.size());
  for (const Part& item : list.children) items.push_back(write_object(file, item));
  return file.CreateVector(items).Union();
}

template <typename Number>
void write_number(flatbuffers::FlatBufferBuilder& file, std::size_t index, const std::string& bytes) {
  Number number = 0;
  std::memcpy(&number, bytes.data(), sizeof number);
  file.AddElement(slot_of(index), number);
}

Offset write_object(flatbuffers::FlatBufferBuilder& file, const Part& object) {
  if (object.table == nullptr) return file.CreateString(object.bytes).Union();
  std::vector<Offset> offsets(object.children.size());
  for (std::size_t index = 0; index < offsets.size(); ++index) {
    const Field field(*object.table, index);
    const Part& part = object.children[index];
    if (!part.present || (field.holds_numbers() && !field.is_list)) continue;
    offsets[index] = field.is_list ? write_list(file, part, field) : write_object(file, part);
  }
  const uoffset_t start = file.StartTable();
  for (std::size_t index = 0; index < offsets.size(); ++index) {
    const Part& part = object.children[index];
    if (!offsets[index].IsNull()) {
      file.AddOffset(slot_of(index), offsets[index]);
    } else if (part.present) {
      // The schema has no other sizes of numbers outside lists.
      (part.bytes.size() == 1 ? write_number<std::uint8_t> : write_number<std::uint32_t>)(file, index, part.bytes);
    }
  }
  return file.EndTable(start);
}

}  // namespace

Field::Field(const TypeTable& owner, std::size_t index) {
  const flatbuffers::TypeCode code = owner.type_codes[index];
  kind = static_cast<flatbuffers::ElementaryType>(code.base_type);
  is_list = code.is_repeating != 0;
  type = code.sequence_ref >= 0 ? owner.type_refs[code.sequence_ref]() : nullptr;
}

std::size_t Field::item_bytes() const {
  return flatbuffers::InlineSize(kind, type);
}

Part empty_object(const TypeTable* type) {
  return {.present = true, .table = type, .children = std::vector<Part>(type != nullptr ? type->num_elems : 0)};
}

const TypeTable* member_type(const TypeTable& choices, const Part& tag) {
  if (!tag.present) return nullptr;
  const auto choice =
      flatbuffers::LookupEnum(static_cast<std::uint8_t>(tag.bytes[0]), choices.values, choices.num_elems);
  return choice > 0 ? Field(choices, choice).type : nullptr;
}

std::optional<Part> read_tree(std::span<const std::uint8_t> file) {
  flatbuffers::Verifier verifier(file.data(), file.size(), {.max_tables = 2000});
  if (!mnn::VerifyNetBuffer(verifier)) return std::nullopt;
  return read_object(target_of(file.data()), mnn::NetTypeTable(), file.data() + file.size());
}

std::string write_tree(const Part& root) {
  flatbuffers::FlatBufferBuilder file;
  file.Finish(write_object(file, root));
  return {file.GetBufferPointer(), file.GetBufferPointer() + file.GetSize()};
}

}  // namespace runner::fuzzing
