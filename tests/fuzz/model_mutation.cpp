// Mutates a model field by field. Changing its bytes at random mostly gives a file that the verifier refuses.
#include <algorithm>
#include <cstring>

#include "tests/fuzz/model_tree.h"
#include "tests/fuzz/mutation.h"

namespace runner::fuzzing {
namespace {

void collect_tables(Part& part, std::vector<Part*>& tables) {
  if (part.table != nullptr) tables.push_back(&part);
  for (Part& child : part.children) collect_tables(child, tables);
}

std::vector<Part*> tables_of(Part& root) {
  std::vector<Part*> tables;
  collect_tables(root, tables);
  return tables;
}

std::int64_t another_number(Dice& dice, const Field& field, std::int64_t old) {
  if (field.type != nullptr && !dice.one_in(16)) {
    const std::size_t choice = dice.below(field.type->num_elems);
    return field.type->values != nullptr ? field.type->values[choice] : static_cast<std::int64_t>(choice);
  }
  return field.kind == flatbuffers::ET_FLOAT ? telling_float_bits(dice) : telling_integer(dice, old, 32);
}

void mutate_number(Dice& dice, const Field& field, char* place) {
  std::int32_t old = 0;
  std::memcpy(&old, place, std::min(field.item_bytes(), sizeof old));
  const std::int64_t number = another_number(dice, field, old);
  std::memcpy(place, &number, field.item_bytes());
}

void mutate_numbers(Dice& dice, const Field& field, std::string& bytes) {
  const std::size_t size = field.item_bytes();
  if (size == 1 && !dice.one_in(4)) return mutate_bytes(bytes, 16);
  if (bytes.empty() || dice.one_in(6)) bytes.insert(dice.below(bytes.size() / size + 1) * size, size, '\0');
  const std::size_t start = dice.below(bytes.size() / size) * size;
  if (dice.one_in(6)) {
    bytes.erase(start, size);
  } else {
    mutate_number(dice, field, &bytes[start]);
  }
}

void mutate_objects(Dice& dice, const Field& field, std::vector<Part>& items) {
  if (items.empty() || dice.one_in(4)) return items.push_back(empty_object(field.type));
  const auto position = items.begin() + static_cast<std::ptrdiff_t>(dice.below(items.size()));
  if (dice.one_in(2)) {
    items.insert(position, Part(dice.any_in(items)));
  } else {
    items.erase(position);
  }
}

void mutate_field(Dice& dice, Part& table) {
  std::size_t index = dice.below(table.children.size());
  if (Field(*table.table, index).is_union()) --index;  // Its tag.
  const Field field(*table.table, index);
  Part& part = table.children[index];
  if (part.present && dice.one_in(12)) {
    part = {};
  } else if (field.is_list) {
    part.present = true;
    field.holds_numbers() ? mutate_numbers(dice, field, part.bytes) : mutate_objects(dice, field, part.children);
  } else if (field.holds_numbers()) {
    part.present = true;
    part.bytes.resize(field.item_bytes());
    mutate_number(dice, field, part.bytes.data());
  } else if (part.present && field.type == nullptr) {
    mutate_bytes(part.bytes, 4);
  } else {
    part = empty_object(field.type);
  }
  if (field.kind == flatbuffers::ET_UTYPE) {
    const flatbuffers::TypeTable* member = member_type(*field.type, part);
    table.children[index + 1] = member != nullptr ? empty_object(member) : Part();
  }
}

/// Takes about half of the fields of a like table: so one op may get another's type and parameters.
void graft(Dice& dice, Part& root, Part& donor) {
  std::vector<Part*> tables = tables_of(root), givers = tables_of(donor);
  Part& table = *dice.any_in(tables);
  std::erase_if(givers, [&](const Part* giver) { return giver->table != table.table; });
  if (givers.empty()) return;
  const Part& giver = *dice.any_in(givers);
  bool takes = false;
  for (std::size_t index = 0; index < table.children.size(); ++index) {
    if (!Field(*table.table, index).is_union()) takes = dice.one_in(2);
    if (takes) table.children[index] = giver.children[index];
  }
}

}  // namespace
}  // namespace runner::fuzzing

using namespace runner::fuzzing;

extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size, std::size_t max_size,
                                               unsigned seed) {
  Dice dice(seed);
  std::optional<Part> root = dice.one_in(20) ? std::nullopt : read_tree({data, size});
  if (!root) return LLVMFuzzerMutate(data, size, max_size);
  std::vector<Part*> tables = tables_of(*root);
  mutate_field(dice, *dice.any_in(tables));
  return deliver(write_tree(*root), data, max_size);
}

extern "C" std::size_t LLVMFuzzerCustomCrossOver(const std::uint8_t* first, std::size_t first_size,
                                                 const std::uint8_t* second, std::size_t second_size,
                                                 std::uint8_t* data, std::size_t max_size, unsigned seed) {
  Dice dice(seed);
  std::optional<Part> root = read_tree({first, first_size}), donor = read_tree({second, second_size});
  if (!root || !donor) return 0;
  graft(dice, *root, *donor);
  return deliver(write_tree(*root), data, max_size);
}
