// From protobuf to a `Document`. The numbers of the fields are those of ONNX's onnx.proto.
#include <algorithm>
#include <protozero/pbf_reader.hpp>

#include "core/base/arithmetic.h"
#include "core/base/error.h"
#include "core/base/text.h"
#include "core/builder/idioms.h"
#include "core/model/limits.h"
#include "formats/onnx/document.h"
#include "formats/onnx/tensors.h"

namespace runner::from_onnx {
namespace {

using Message = protozero::pbf_reader;
using Wire = protozero::pbf_wire_type;

// A field is known by its number and its encoding. One in any other encoding is skipped, as protobuf prescribes.
constexpr std::uint32_t varint(int field) {
  return protozero::tag_and_type(field, Wire::varint);
}
constexpr std::uint32_t fixed32(int field) {
  return protozero::tag_and_type(field, Wire::fixed32);
}
constexpr std::uint32_t fixed64(int field) {
  return protozero::tag_and_type(field, Wire::fixed64);
}
constexpr std::uint32_t sized(int field) {
  return protozero::tag_and_type(field, Wire::length_delimited);
}

std::string_view view_of(Message& message) {
  const protozero::data_view view = message.get_view();
  return {view.data(), view.size()};
}

/// A repeated field comes value by value, or packed.
template <typename Add>
void each_integer(Message& message, const Add& add) {
  if (message.wire_type() == Wire::varint) return add(message.get_int64());
  for (const Index value : message.get_packed_int64()) add(value);
}

std::string_view own_domain_as_empty(std::string_view domain) {
  return domain == "ai.onnx" ? "" : domain;
}

/// The values that a tensor lists one by one, as its raw data would have them. Those of under 8 bits are listed packed.
Bytes listed_values(Message message, const StoredTensor& stored) {
  const std::optional<ElementType> type = find_type(stored.type_code);
  if (!type) return {};
  const Index width = divide_up(bits_of(*type), 8), size = raw_size(stored);
  const auto bytes = std::make_shared<std::vector<std::byte>>();
  const auto add = [&](Index value) {
    if (std::ssize(*bytes) >= size)
      fail(Fault::BadInput, "a tensor has too many values for shape {}", to_string(stored.shape));
    const auto* first = reinterpret_cast<const std::byte*>(&value);
    bytes->insert(bytes->end(), first, first + width);
  };
  while (message.next()) {
    switch (message.tag_and_type()) {
      case fixed32(4): add(message.get_fixed32()); break;
      case fixed64(10): add(message.get_sfixed64()); break;
      case varint(5):
      case sized(5):
      case varint(7):
      case sized(7):
      case varint(11):
      case sized(11): each_integer(message, add); break;
      default: message.skip();
    }
  }
  return {bytes, *bytes};
}

/// Counts something against its limit.
struct Tally {
  std::string_view what;
  Index limit = 0, count = 0;

  void add(Index more = 1) { require((count += more) <= limit, "the model is past the limit of {} {}", limit, what); }
};

class Parser {
 public:
  explicit Parser(const Bytes& file) : file_(file) {}

  Document model() && {
    const std::string_view bytes = as_text(file_.view);
    for (Message message(bytes.data(), bytes.size()); next(message);) {
      switch (message.tag_and_type()) {
        case sized(2): document_.producer = text(message); break;
        case sized(3): document_.producer_version = text(message); break;
        case sized(4): document_.domain = text(message); break;
        case varint(5): document_.version = message.get_int64(); break;
        case sized(6): document_.description = text(message); break;
        case sized(7): document_.main = graph(message.get_message(), 0); break;
        case sized(8): opset(message.get_message(), document_.opsets); break;
        case sized(14): document_.metadata.insert(entry(message.get_message())); break;
        case sized(25): document_.functions.push_back(function(message.get_message())); break;
        default: message.skip();
      }
    }
    require(document_.main != nullptr, "the model is truncated or corrupt: it has no graph");
    return std::move(document_);
  }

 private:
  bool next(Message& message) {
    parts_.add();
    return message.next();
  }

  std::string_view text(Message& message) {
    const std::string_view value = view_of(message);
    name_bytes_.add(std::ssize(value));
    return value;
  }

  Name name(Message& message) {
    const auto [entry, is_new] = document_.name_ids.try_emplace(text(message), document_.names.size());
    if (is_new) {
      names_.add();
      document_.names.push_back(entry->first);
    }
    return entry->second;
  }

  std::pair<std::string_view, std::string_view> entry(Message message) {
    entries_.add();
    std::string_view key, value;
    while (next(message)) {
      switch (message.tag_and_type()) {
        case sized(1): key = text(message); break;
        case sized(2): value = text(message); break;
        default: message.skip();
      }
    }
    return {key, value};
  }

  void opset(Message message, Opsets& opsets) {
    entries_.add();
    std::string_view domain;
    Index version = 0;
    while (next(message)) {
      switch (message.tag_and_type()) {
        case sized(1): domain = own_domain_as_empty(text(message)); break;
        case varint(2): version = message.get_int64(); break;
        default: message.skip();
      }
    }
    opsets[domain] = std::max(opsets[domain], version);
  }

  StoredTensor& new_tensor() {
    tensors_.add();
    return *document_.tensors.emplace_back(std::make_unique<StoredTensor>());
  }

  const StoredTensor* tensor(Message message) {
    StoredTensor& stored = new_tensor();
    StoredTensor::Place place;
    bool is_external = false;
    const Message whole = message;
    while (message.next()) {
      switch (message.tag_and_type()) {
        case varint(1):
        case sized(1):
          each_integer(message, [&](Index extent) {
            stored.shape.push_back(extent);
            checked_rank(std::ssize(stored.shape));
          });
          break;
        case varint(2): stored.type_code = message.get_int32(); break;
        case sized(8): stored.name = name(message); break;
        // Packed floats and doubles are laid out as raw data is.
        case sized(4):
        case sized(9):
        case sized(10): stored.bytes = {file_.owner, as_bytes(view_of(message))}; break;
        case sized(13): external_entry(message.get_message(), place); break;
        case varint(14): is_external = message.get_int32() == 1; break;
        default: message.skip();
      }
    }
    if (is_external) stored.external = place;
    if (stored.bytes.empty()) stored.bytes = listed_values(whole, stored);
    return &stored;
  }

  void external_entry(Message message, StoredTensor::Place& place) {
    const auto [key, value] = entry(message);
    if (key == "location") place.file = value;
    if (key == "offset") place.offset = parse_integer(value).value_or(-1);
    if (key == "length") place.length = parse_integer(value).value_or(-1);
  }

  /// Only its name is read, for the refusal.
  const StoredTensor* sparse_tensor(Message message) {
    StoredTensor& stored = new_tensor();
    stored.type_code = kSparseCode;
    if (message.next(1, Wire::length_delimited)) {
      Message values = message.get_message();
      if (values.next(8, Wire::length_delimited)) stored.name = name(values);
    }
    return &stored;
  }

  void dimension(Message message, Port& port) {
    Index& extent = port.shape->emplace_back(-1);
    std::string_view& axis_name = port.axis_names.emplace_back();
    checked_rank(std::ssize(*port.shape));
    while (next(message)) {
      switch (message.tag_and_type()) {
        case varint(1): extent = std::max<Index>(message.get_int64(), -1); break;
        case sized(2): axis_name = text(message); break;
        default: message.skip();
      }
    }
  }

  void tensor_type(Message message, Port& port) {
    while (next(message)) {
      switch (message.tag_and_type()) {
        case varint(1): port.type_code = message.get_int32(); break;
        case sized(2):
          port.shape.emplace();
          port.axis_names.clear();
          for (Message shape = message.get_message(); shape.next(1, Wire::length_delimited);) {
            parts_.add();
            dimension(shape.get_message(), port);
          }
          break;
        default: message.skip();
      }
    }
  }

  /// An optional tensor counts as one that is present.
  void type(Message message, Port& port, bool may_be_optional) {
    while (next(message)) {
      if (message.wire_type() != Wire::length_delimited) {
        message.skip();
        continue;
      }
      const auto field = message.tag();
      Message content = message.get_message();
      if (field == 1) {
        tensor_type(content, port);
      } else if (field == 9 && may_be_optional && content.next(1, Wire::length_delimited)) {
        type(content.get_message(), port, false);
      } else if (field != 6) {  // The denotation.
        port.type_code = field == 8 ? kSparseCode : kCollectionCode;
      }
    }
  }

  Port port(Message message) {
    ports_.add();
    Port result;
    while (next(message)) {
      switch (message.tag_and_type()) {
        case sized(1): result.name = name(message); break;
        case sized(2): type(message.get_message(), result, true); break;
        default: message.skip();
      }
    }
    return result;
  }

  Attribute attribute(Message message, int depth) {
    attributes_.add();
    Attribute result;
    while (next(message)) {
      switch (message.tag_and_type()) {
        case sized(1): result.name = text(message); break;
        case sized(21): result.reference = text(message); break;
        case fixed32(2):
        case fixed32(7): result.numbers.push_back(message.get_float()); break;
        case sized(7):
          for (const float number : message.get_packed_float()) {
            parts_.add();
            result.numbers.push_back(number);
          }
          break;
        case varint(3):
        case varint(8):
        case sized(8):
          // Integers are held in 32 bits, so that sums and products of two can't overflow.
          each_integer(message, [&](Index value) {
            parts_.add();
            result.integers.push_back(std::clamp<Index>(value, INT32_MIN, INT32_MAX));
          });
          break;
        case sized(4):
        case sized(9): result.texts.push_back(text(message)); break;
        case sized(5): result.tensor = tensor(message.get_message()); break;
        case sized(22): result.tensor = sparse_tensor(message.get_message()); break;
        case sized(6): result.graph = graph(message.get_message(), depth + 1); break;
        default: message.skip();
      }
    }
    return result;
  }

  FileNode node(Message message, int depth) {
    nodes_.add();
    FileNode result;
    while (next(message)) {
      switch (message.tag_and_type()) {
        case sized(1): result.inputs.push_back(name(message)); break;
        case sized(2): result.outputs.push_back(name(message)); break;
        case sized(3): result.name = text(message); break;
        case sized(4): result.type = text(message); break;
        case sized(5): result.attributes.push_back(attribute(message.get_message(), depth)); break;
        case sized(7): result.domain = own_domain_as_empty(text(message)); break;
        case sized(8): result.overload = text(message); break;
        default: message.skip();
      }
    }
    operands_.add(std::ssize(result.inputs) + std::ssize(result.outputs));
    std::ranges::stable_sort(result.attributes, {}, &Attribute::name);
    return result;
  }

  Scope& new_scope() {
    scopes_.add();
    return *document_.scopes.emplace_back(std::make_unique<Scope>());
  }

  Scope* graph(Message message, int depth) {
    require(depth <= kMaxNesting, "subgraphs are nested past the limit of {}", kMaxNesting);
    Scope& scope = new_scope();
    const auto initialise = [&](const StoredTensor* stored) { scope.initializers[stored->name] = stored; };
    while (next(message)) {
      switch (message.tag_and_type()) {
        case sized(1): scope.nodes.push_back(node(message.get_message(), depth)); break;
        case sized(2): scope.name = text(message); break;
        case sized(5): initialise(tensor(message.get_message())); break;
        case sized(10): scope.description = text(message); break;
        case sized(15): initialise(sparse_tensor(message.get_message())); break;
        case sized(11): scope.inputs.push_back(port(message.get_message())); break;
        case sized(12): scope.outputs.push_back(port(message.get_message())); break;
        default: message.skip();
      }
    }
    // Older exporters list every weight as an input too.
    if (depth == 0)
      std::erase_if(scope.inputs, [&](const Port& input) { return scope.initializers.contains(input.name); });
    return &scope;
  }

  Scope* function(Message message) {
    Scope& scope = new_scope();
    const auto untyped = [&] {
      ports_.add();
      return Port{.name = name(message)};
    };
    while (next(message)) {
      switch (message.tag_and_type()) {
        case sized(1): scope.name = text(message); break;
        case sized(4): scope.inputs.push_back(untyped()); break;
        case sized(5): scope.outputs.push_back(untyped()); break;
        case sized(7): scope.nodes.push_back(node(message.get_message(), 0)); break;
        case sized(9): opset(message.get_message(), scope.opsets); break;
        case sized(10): scope.domain = own_domain_as_empty(text(message)); break;
        case sized(11): scope.defaults.push_back(attribute(message.get_message(), 0)); break;
        case sized(13): scope.overload = text(message); break;
        default: message.skip();
      }
    }
    std::ranges::stable_sort(scope.defaults, {}, &Attribute::name);
    return &scope;
  }

  const Bytes& file_;
  Document document_;
  Tally nodes_{"ops", kMaxOps}, scopes_{"graphs", kMaxOps}, operands_{"inputs and outputs of ops", kMaxOperands};
  Tally names_{"tensors", kMaxTensors}, tensors_{"stored tensors", kMaxTensors};
  Tally ports_{"inputs and outputs of graphs", kMaxTensors}, attributes_{"attributes", kMaxTensors};
  Tally entries_{"properties", kMaxTensors}, name_bytes_{"bytes of names", kMaxNameBytes}, parts_{"fields", kMaxParts};
};

}  // namespace

Document parse(const Bytes& file) {
  try {
    return Parser(file).model();
  } catch (const protozero::exception&) {
    fail(Fault::BadInput, "the model is truncated or corrupt: its structure doesn't fit its {} bytes", file.size());
  }
}

}  // namespace runner::from_onnx
