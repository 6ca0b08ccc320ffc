#include "formats/mnn/expansion.h"

#include <flatbuffers/minireflect.h>

#include "core/model/limits.h"

namespace runner::from_mnn {
namespace {

using flatbuffers::Table;
using flatbuffers::TypeCode;
using flatbuffers::TypeTable;

/// Follows every offset that the schema declares. It checks what it reads, since the verifier comes after it.
class Walk {
 public:
  explicit Walk(std::span<const std::byte> file)
      : start_(reinterpret_cast<const std::uint8_t*>(file.data())),
        verifier_(start_, file.size(), {.max_tables = kMaxParts + 1}),
        most_bytes_(most_used_bytes(std::ssize(file))) {}

  Index bytes() const { return bytes_; }

  bool root() { return verifier_.VerifyOffset(0) != 0 && table(target_of(start_), *mnn::NetTypeTable()); }

  bool table(const std::uint8_t* place, const TypeTable& type) {
    count(0);
    if (!verifier_.VerifyTableStart(place)) return false;
    const auto& fields = *reinterpret_cast<const Table*>(place);
    for (std::size_t index = 0; index < type.num_elems; ++index) {
      if (!field(fields, type, static_cast<flatbuffers::voffset_t>(index))) return false;
    }
    return verifier_.EndTable();
  }

 private:
  static const std::uint8_t* target_of(const std::uint8_t* offset) {
    return offset + flatbuffers::ReadScalar<flatbuffers::uoffset_t>(offset);
  }

  void count(Index more_bytes) {
    bytes_ += more_bytes;
    require(++parts_ <= kMaxParts, "the model is past the limit of {} tables, lists and strings", kMaxParts);
    require(bytes_ <= most_bytes_, "the model uses the same lists or strings many times, past the limit of {} bytes",
            most_bytes_);
  }

  bool field(const Table& fields, const TypeTable& owner, flatbuffers::voffset_t index) {
    const TypeCode code = owner.type_codes[index];
    const auto kind = static_cast<flatbuffers::ElementaryType>(code.base_type);
    if (code.is_repeating == 0 && kind < flatbuffers::ET_STRING) return true;
    const flatbuffers::voffset_t slot = flatbuffers::FieldIndexToOffset(index);
    if (!fields.VerifyOffset(verifier_, slot)) return false;
    const auto* target = fields.GetPointer<const std::uint8_t*>(slot);
    if (target == nullptr) return true;

    const TypeTable* type = kind == flatbuffers::ET_SEQUENCE ? owner.type_refs[code.sequence_ref]() : nullptr;
    if (type != nullptr && type->st == flatbuffers::ST_UNION) return member(fields, index, *type, target);
    if (code.is_repeating == 0) return object(target, type);
    if (!list(target, flatbuffers::InlineSize(kind, type))) return false;
    if (kind < flatbuffers::ET_STRING) return true;
    const auto& offsets = *reinterpret_cast<const List<flatbuffers::uoffset_t>*>(target);
    for (flatbuffers::uoffset_t i = 0; i < offsets.size(); ++i) {
      if (!object(target_of(offsets.Data() + i * sizeof i), type)) return false;
    }
    return true;
  }

  /// A union's tag is in the field before it.
  bool member(const Table& fields, flatbuffers::voffset_t index, const TypeTable& choices, const std::uint8_t* target) {
    const flatbuffers::voffset_t slot = flatbuffers::FieldIndexToOffset(index - 1);
    if (!fields.VerifyField<std::uint8_t>(verifier_, slot, 1)) return false;
    const auto choice =
        flatbuffers::LookupEnum(fields.GetField<std::uint8_t>(slot, 0), choices.values, choices.num_elems);
    return choice <= 0 || table(target, *choices.type_refs[choices.type_codes[choice].sequence_ref]());
  }

  /// A string has no type.
  bool object(const std::uint8_t* place, const TypeTable* type) {
    return type != nullptr ? table(place, *type) : list(place, 1);
  }

  bool list(const std::uint8_t* place, std::size_t item_bytes) {
    if (!verifier_.VerifyVectorOrString(place, item_bytes)) return false;
    count(static_cast<Index>(item_bytes * flatbuffers::ReadScalar<flatbuffers::uoffset_t>(place)));
    return true;
  }

  const std::uint8_t* start_;
  flatbuffers::Verifier verifier_;
  Index most_bytes_, bytes_ = 0, parts_ = 0;
};

}  // namespace

bool check_expansion(std::span<const std::byte> file) {
  return Walk(file).root();
}

Index expanded_bytes(std::span<const std::byte> file, const mnn::Op& op) {
  Walk walk(file);
  walk.table(reinterpret_cast<const std::uint8_t*>(&op), *mnn::OpTypeTable());
  return walk.bytes();
}

}  // namespace runner::from_mnn
