// Mutates an .onnx file field by field. Changing its bytes at random mostly breaks the lengths of the messages.
#include <algorithm>
#include <cstring>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>
#include <vector>

#include "tests/fuzz/mutation.h"

namespace runner::fuzzing::protobuf {
namespace {

using Wire = protozero::pbf_wire_type;

/// No schema is needed: bytes that parse as a message count as one.
struct Field {
  std::uint32_t tag = 0;
  Wire wire = Wire::length_delimited;
  std::uint64_t path = 0;  ///< Stands for the tags that lead to it. Fields of one path are of one kind.
  std::int64_t number = 0;
  std::string bytes;
  std::vector<Field> fields;
};

constexpr int kDeepest = 16;

void parse_bytes(Field& parent, int depth) {
  try {
    for (protozero::pbf_reader message(parent.bytes); depth < kDeepest && message.next();) {
      Field& field =
          parent.fields.emplace_back(Field{message.tag(), message.wire_type(), parent.path * 31 + message.tag()});
      switch (field.wire) {
        case Wire::varint: field.number = message.get_int64(); break;
        case Wire::fixed32: field.number = message.get_sfixed32(); break;
        case Wire::fixed64: field.number = message.get_sfixed64(); break;
        default: field.bytes = message.get_bytes(); parse_bytes(field, depth + 1);
      }
    }
  } catch (const protozero::exception&) {
    parent.fields.clear();
  }
}

Field parsed(const std::uint8_t* data, std::size_t size) {
  Field root{.bytes = {data, data + size}};
  parse_bytes(root, 0);
  return root;
}

std::string written(const Field& parent) {
  if (parent.fields.empty()) return parent.bytes;
  std::string bytes;
  protozero::pbf_writer message(bytes);
  for (const Field& field : parent.fields) {
    switch (field.wire) {
      case Wire::varint: message.add_int64(field.tag, field.number); break;
      case Wire::fixed32: message.add_sfixed32(field.tag, static_cast<std::int32_t>(field.number)); break;
      case Wire::fixed64: message.add_sfixed64(field.tag, field.number); break;
      default: message.add_bytes(field.tag, written(field));
    }
  }
  return bytes;
}

struct Place {
  std::vector<Field>* list;
  std::vector<Field>::iterator field;
};

void collect(Field& parent, std::vector<Place>& places) {
  for (auto field = parent.fields.begin(); field != parent.fields.end(); ++field) {
    places.push_back({&parent.fields, field});
    collect(*field, places);
  }
}

std::vector<Place> places_in(Field& root) {
  std::vector<Place> places;
  collect(root, places);
  return places;
}

/// A name, a packed list, or a tensor's raw data.
void mutate_content(Dice& dice, std::string& bytes) {
  if (bytes.empty() || bytes.size() % 4 != 0 || dice.one_in(6)) return mutate_bytes(bytes, 8);
  const std::size_t size = bytes.size() % 8 == 0 && !dice.one_in(3) ? 8 : 4;
  char* item = &bytes[dice.below(bytes.size() / size) * size];
  std::int32_t old = 0;
  std::memcpy(&old, item, sizeof old);
  const std::int64_t number = size == 4 && dice.one_in(2) ? telling_float_bits(dice) : telling_integer(dice, old, 63);
  std::memcpy(item, &number, size);
}

/// Puts a like field of the donor in place of this one, or beside it: another op's type, operand or attribute.
void graft(Dice& dice, const Place& place, Field& donor) {
  std::vector<Place> givers = places_in(donor);
  std::erase_if(givers, [&](const Place& giver) { return giver.field->path != place.field->path; });
  if (givers.empty()) return;
  Field copy = *dice.any_in(givers).field;
  if (dice.one_in(3)) {
    place.list->insert(place.field, std::move(copy));
  } else {
    *place.field = std::move(copy);
  }
}

void mutate(Dice& dice, const Place& place, Field& root) {
  Field& field = *place.field;
  if (dice.one_in(8)) {
    place.list->erase(place.field);
  } else if (dice.one_in(4) || (field.bytes.size() > 8 && !field.fields.empty())) {
    graft(dice, place, root);
  } else if (field.wire == Wire::length_delimited) {
    field.fields.clear();
    mutate_content(dice, field.bytes);
  } else {
    const auto old = static_cast<std::int32_t>(field.number);
    field.number = field.wire == Wire::fixed32 ? telling_float_bits(dice) : telling_integer(dice, old, 63);
  }
}

}  // namespace
}  // namespace runner::fuzzing::protobuf

extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size, std::size_t max_size,
                                               unsigned seed) {
  using namespace runner::fuzzing::protobuf;
  runner::fuzzing::Dice dice(seed);
  Field root = parsed(data, size);
  if (root.fields.empty() || dice.one_in(20)) return LLVMFuzzerMutate(data, size, max_size);
  std::vector<Place> places = places_in(root);
  mutate(dice, dice.any_in(places), root);
  return runner::fuzzing::deliver(written(root), data, max_size);
}

extern "C" std::size_t LLVMFuzzerCustomCrossOver(const std::uint8_t* first, std::size_t first_size,
                                                 const std::uint8_t* second, std::size_t second_size,
                                                 std::uint8_t* data, std::size_t max_size, unsigned seed) {
  using namespace runner::fuzzing::protobuf;
  runner::fuzzing::Dice dice(seed);
  Field root = parsed(first, first_size), donor = parsed(second, second_size);
  if (root.fields.empty()) return 0;
  std::vector<Place> places = places_in(root);
  graft(dice, dice.any_in(places), donor);
  return runner::fuzzing::deliver(written(root), data, max_size);
}
