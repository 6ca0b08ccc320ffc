#include <algorithm>
#include <unordered_set>

#include "core/model/limits.h"
#include "formats/mnn/container.h"
#include "formats/mnn/file.h"
#include "formats/mnn/operators.h"
#include "formats/mnn/weights.h"

namespace runner::from_mnn {
namespace {

ModelInput describe_input(const File& file, const mnn::Op& op) {
  const auto& declared = or_defaults(op.parameters_as_Input());
  require(size_of(declared.shape()) <= kMaxRank, "rank {} is past the limit of {}", size_of(declared.shape()),
          kMaxRank);
  ModelInput input{.name = std::string(file.main.tensor_names[op.outputs()->Get(0)]),
                   .dtype = dtype_of(declared.element_type()),
                   .shape = integers(declared.shape()),
                   .order = declared.layout() == Layout::Nhwc ? AxisOrder::Nhwc : AxisOrder::Nchw};
  std::ranges::replace_if(input.shape, [](Index extent) { return extent <= 0; }, -1);
  // The converter writes an open first axis as 1.
  input.may_have_rows = !file.options.trust_shapes && !input.shape.empty() && input.shape.front() == 1;
  return input;
}

void describe_layers(const File& file, const Scope& scope, ModelSummary& summary) {
  const std::unordered_set<const mnn::Op*> needed(scope.schedule.ops.begin(), scope.schedule.ops.end());
  for (const mnn::Op* op : scope.ops) {
    ModelLayer layer{.name = std::string(scope.name_of(*op)),
                     .type = type_name(*op),
                     .in_subgraph = &scope != &file.main,
                     .is_needed = needed.contains(op)};
    naming_errors(format("{} '{}'", layer.type, layer.name), [&] {
      if (op->type() == OpType::Input && &scope == &file.main) summary.inputs.push_back(describe_input(file, *op));
      WeightSummary weights = summarise_weights(file, *op);
      layer.encoding = std::move(weights.encoding);
      layer.weight_count = weights.count;
      layer.weight_bytes = weights.bytes;
      summary.weightless |= weights.missing;
    });
    for (const int tensor : each(op->outputs())) layer.outputs.emplace_back(scope.tensor_names[tensor]);
    summary.layers.push_back(std::move(layer));
  }
}

std::vector<std::string> list_unsupported(const File& file) {
  struct Uses {
    std::string_view first;
    int count = 0;
  };
  std::map<std::string, Uses> kinds;
  const auto survey = [&](const Scope& scope) {
    for (const mnn::Op* op : scope.schedule.ops) {
      if (const std::string kind = unsupported_kind(*op); !kind.empty()) {
        ++kinds.try_emplace(kind, Uses{scope.name_of(*op)}).first->second.count;
      }
    }
  };
  survey(file.main);
  for (const auto& [name, scope] : file.subgraphs) survey(scope);

  std::vector<std::string> lines;
  lines.reserve(kinds.size());
  for (const auto& [kind, uses] : kinds) {
    lines.push_back(
        format("{}: '{}'{}", kind, uses.first, uses.count > 1 ? format(" and {} more", uses.count - 1) : ""));
  }
  return lines;
}

std::map<std::string, std::string> read_metadata(const mnn::Net& net) {
  std::map<std::string, std::string> metadata;
  Index bytes = 0;
  for (const mnn::Attribute* entry : each(or_defaults(verified_metadata(net)).entries())) {
    bytes += Index{size_of(entry->name())} + size_of(entry->text());
    require(bytes <= kMaxNameBytes, "the metadata is past the limit of {} bytes", kMaxNameBytes);
    metadata.emplace(text(entry->name()), text(entry->text()));
  }
  return metadata;
}

/// A decoder's first axes count tokens, which are not independent rows. The converter wrote them as 1.
void note_attention_caches(const File& file, ModelSummary& summary) {
  summary.caches_attention = std::ranges::any_of(file.main.schedule.ops, [](const mnn::Op* op) {
    return op->type() == OpType::Attention && or_defaults(op->parameters_as_Attention()).cached();
  });
  if (!summary.caches_attention) return;
  for (ModelInput& input : summary.inputs) {
    input.may_have_rows = false;
    if (input.shape.size() > 1 && input.shape.front() == 1) input.shape.front() = -1;
  }
}

}  // namespace

ModelSummary summarise(const File& file) {
  ModelSummary summary{
      .path = file.path,
      .unsupported = list_unsupported(file),
      .source_framework = mnn::EnumNameFramework(file.net.framework()),
      .converter_version = std::string(text(or_defaults(file.net.provenance()).converter_version())),
      .biz_code = std::string(text(file.net.biz_code())),
      .metadata = read_metadata(file.net),
  };
  for (const int tensor : file.main.outputs) summary.outputs.emplace_back(file.main.tensor_names[tensor]);
  describe_layers(file, file.main, summary);
  for (const auto& [name, scope] : file.subgraphs) describe_layers(file, scope, summary);
  note_attention_caches(file, summary);
  return summary;
}

}  // namespace runner::from_mnn
