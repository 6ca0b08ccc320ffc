#pragma once

#include <map>
#include <optional>
#include <unordered_map>

#include "core/base/bytes.h"
#include "core/graph/tensor.h"

// What an .onnx file holds. Text and tensors' values stay where the file has them.
namespace runner::from_onnx {

/// Stands for a tensor's name, throughout a file.
using Name = int;
/// The empty name, which marks an input or an output that is left out.
inline constexpr Name kOmitted = 0;

struct StoredTensor {
  Name name = kOmitted;
  Index type_code = 0;
  Shape shape;
  Bytes bytes;  ///< Little-endian, whichever field held the values.
  struct Place {
    std::string_view file;
    Index offset = 0;
    std::optional<Index> length;
  };
  std::optional<Place> external;
};

/// A graph's input or output.
struct Port {
  Name name = kOmitted;
  Index type_code = 0;  ///< 0 if it isn't stated.
  std::optional<Shape> shape;
  std::vector<std::string_view> axis_names;
};

struct Scope;

/// A single value is a list of one.
struct Attribute {
  std::string_view name;
  std::string_view reference;  ///< In a function: the attribute of the call that gives the value.
  std::vector<Index> integers;
  std::vector<float> numbers;
  std::vector<std::string_view> texts;
  const StoredTensor* tensor = nullptr;
  Scope* graph = nullptr;
};

/// Null if there is none of that name.
const Attribute* find_attribute(const std::vector<Attribute>& sorted, std::string_view name);

struct Operator;

struct FileNode {
  std::string_view name, type, domain, overload;
  std::vector<Name> inputs, outputs;
  std::vector<Attribute> attributes;  ///< Sorted by name.

  // Set by `link`.
  Index opset = 0;  ///< Of its domain.
  const Operator* row = nullptr;
  const Scope* function = nullptr;
  std::vector<Name> reads;  ///< Its inputs, and what its subgraphs take from outside.

  /// The type, after the domain unless that is ONNX's own.
  std::string full_type() const;
  const Attribute* find(std::string_view attribute) const;
  bool has_integer_other_than(std::string_view attribute, Index usual) const;
};

/// The nodes that some results need, in an order in which they can run.
struct Schedule {
  struct Entry {
    const FileNode* node = nullptr;
    std::vector<Name> last_read;  ///< What nothing needs once it has run.
  };
  std::vector<Entry> entries;
  std::vector<Name> results;
  std::vector<Name> outer;  ///< What it reads of enclosing graphs.
};

using Opsets = std::map<std::string_view, Index>;

/// A graph, or a function's body.
struct Scope {
  std::string_view name, description;
  std::vector<FileNode> nodes;
  std::vector<Port> inputs, outputs;
  std::unordered_map<Name, const StoredTensor*> initializers;

  // Only of a function.
  std::string_view domain, overload;
  std::vector<Attribute> defaults;
  Opsets opsets;

  Schedule schedule;  ///< For its outputs. Set by `link`.
};

struct Document {
  std::vector<std::string_view> names{""};  ///< By `Name`.
  std::unordered_map<std::string_view, Name> name_ids{{"", kOmitted}};
  std::vector<std::unique_ptr<StoredTensor>> tensors;
  std::vector<std::unique_ptr<Scope>> scopes;

  Scope* main = nullptr;
  std::vector<Scope*> functions;
  Opsets opsets;
  std::string_view producer, producer_version, description, domain;
  std::int64_t version = 0;
  std::map<std::string, std::string> metadata;

  /// For messages. Many nodes have no name but that of their result.
  std::string_view name_of(const FileNode& node) const;
};

/// The document refers to the file's bytes. Fails if they are corrupt or past a limit.
Document parse(const Bytes& file);

/// Finds each node's op or function, and schedules every scope.
void link(Document& document);
Schedule schedule_for(const Document& document, const Scope& scope, std::vector<Name> results);

}  // namespace runner::from_onnx
